import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from zfjax.kernels import device
from zfjax.models import frozen

torch = pytest.importorskip("torch")
F = torch.nn.functional


def hub_tensors(name):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(path := try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been fetched")
    return {key: torch.tensor(value) for key, value in load_file(path).items()}


@pytest.fixture(params=[False, True], ids=["floating", "int8"])
def int8(request, monkeypatch):
    monkeypatch.setattr(device, "fast_int8", lambda: request.param)
    monkeypatch.setattr(frozen, "backbone_weights", frozen.backbone_weights.__wrapped__)
    return request.param


def normalised(images):
    return torch.tensor((images / np.float32(255) - frozen.IMAGENET_MEAN) / frozen.IMAGENET_DEVIATION).movedim(3, 1)


def test_dinov2_agrees_with_pytorch(rng, int8):
    w, images = hub_tensors("facebook/dinov2-small"), rng.integers(0, 256, (2, 70, 70, 3), np.uint8)

    def layer(name):
        return w[f"{name}.weight"], w[f"{name}.bias"]

    places = w["embeddings.position_embeddings"]
    grid = F.interpolate(places[:, 1:].mT.reshape(1, 384, 37, 37), 5, mode="bicubic", antialias=True)
    x = (F.conv2d(normalised(images), *layer("embeddings.patch_embeddings.projection"), 14) + grid).flatten(2).mT
    x = x[:, [n for n in range(25) if n not in (0, 4, 20, 24)]]
    x, pooled = torch.cat([(w["embeddings.cls_token"] + places[:, :1]).expand(2, 1, 384), x], 1), []
    for n in range(12):
        at = f"encoder.layer.{n}"
        y = F.layer_norm(x, (384,), *layer(f"{at}.norm1"), 1e-6)
        heads = [F.linear(y, *layer(f"{at}.attention.attention.{part}")) for part in ("query", "key", "value")]
        y = F.scaled_dot_product_attention(*(h.unflatten(2, (6, 64)).transpose(1, 2) for h in heads))
        y = F.linear(y.transpose(1, 2).flatten(2), *layer(f"{at}.attention.output.dense"))
        x = x + y * w[f"{at}.layer_scale1.lambda1"]
        y = F.gelu(F.linear(F.layer_norm(x, (384,), *layer(f"{at}.norm2"), 1e-6), *layer(f"{at}.mlp.fc1")))
        x = x + F.linear(y, *layer(f"{at}.mlp.fc2")) * w[f"{at}.layer_scale2.lambda1"]
        if n + 1 in frozen.POOLED_BLOCKS:
            tokens = F.layer_norm(x, (384,))[:, 1:]
            pooled += [tokens.mean(1), tokens.std(1, correction=0)]
    found = np.asarray(frozen.frozen_features("dinov2-small", frozen.backbone_weights("dinov2-small"), images))
    assert np.abs(found - torch.cat(pooled, 1).numpy()).mean() < (0.05 if int8 else 0.01) * found.std()


def test_resnet_agrees_with_pytorch_in_grey(rng, int8):
    w, images = hub_tensors("timm/resnet18.tv_in1k"), rng.integers(0, 256, (2, 64, 64), np.uint8)

    def layer(x, conv, norm, stride=1):
        x = F.conv2d(x, w[f"{conv}.weight"], None, stride, w[f"{conv}.weight"].shape[-1] // 2)
        return F.batch_norm(x, *(w[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")))

    x, pooled = F.max_pool2d(layer(normalised(images[..., None]), "conv1", "bn1", 2).relu(), 3, 2, 1), []
    for stage in range(1, 5):
        for at, stride in ((f"layer{stage}.0", min(stage, 2)), (f"layer{stage}.1", 1)):
            y = layer(layer(x, f"{at}.conv1", f"{at}.bn1", stride).relu(), f"{at}.conv2", f"{at}.bn2")
            x = (y + (layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if stride == 2 else x)).relu()
        pooled.append(x.mean((2, 3)).sqrt())
    found = np.asarray(frozen.frozen_features("resnet18", frozen.backbone_weights("resnet18"), images))
    assert np.abs(found - torch.cat(pooled[1:], 1).numpy()).mean() < (0.05 if int8 else 0.02) * found.std()


def test_int8_convolutions_all_have_a_fast_kernel():
    hub_tensors("timm/resnet18.tv_in1k")
    if not device.fast_int8():
        pytest.skip("this device has no fast int8")
    weights, images = frozen.backbone_weights("resnet18"), np.zeros((2, 56, 56), np.uint8)
    program = frozen.frozen_features.lower("resnet18", weights, images).compile().as_text()
    assert "s8[" in program and not re.search(r"wrapped_convolution\S* = s32", program)
