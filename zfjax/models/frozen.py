"""Frozen networks from the Hub that describe an image by a few pooled numbers per channel.

Norms and scales are folded into the products when the weights are read, and products use the device's fast format.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
import safetensors.numpy
from jaxtyping import Array, Float, PyTree, Shaped

from zfjax.cores import cpu_cores
from zfjax.kernels import device
from zfjax.kernels.fixed_layers import Layer, convolution, dense, fixed_layer, image_by_image
from zfjax.kernels.max_pool import max_pool
from zfjax.models.pretrained import hub_file

Tensors = dict[str, np.ndarray]
Images = Float[Array, "images px px channels"]
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
PATCH_PX, WIDTH, HEADS = 14, 384, 6
# Early blocks tell texture and late ones shape. Together they carry over to other microscopes best.
POOLED_BLOCKS = (6, 9, 12)
# The ranges that int8 spans: a turned token's channels are about normal, and GELU has a floor.
MAX_NORMED, MIN_GELU = 4.0, -0.17
# A minimax fit of (Φ(x) - 1/2) / x from -4 to 4, in falling powers of x².
_GELU_TERMS = (2.2588783e-8, -1.5888589e-6, 4.7764569e-5, -8.1219465e-4, 8.7637287e-3, -6.4554502e-2, 0.39787034)


def _fold_dinov2(tensors: Tensors) -> PyTree:
    """Whatever is added to the tokens is centred here, so that a norm only scales.

    For int8 the tokens are also turned, by a cosine transform that is its own inverse. That spreads the few large
    channels over all, and the same levels then suit every token.
    """
    middles = np.arange(WIDTH) + 0.5
    turn = (np.cos(np.pi / WIDTH * np.outer(middles, middles)) * (2 / WIDTH) ** 0.5).astype(np.float32)

    def turned(x: np.ndarray) -> np.ndarray:
        return x @ turn if device.fast_int8() else x

    def added(x: np.ndarray) -> np.ndarray:
        return turned(x - x.mean(-1, keepdims=True))

    def block(n: int) -> PyTree:
        def part(name: str) -> tuple[np.ndarray, np.ndarray]:
            return tensors[f"encoder.layer.{n}.{name}.weight"], tensors[f"encoder.layer.{n}.{name}.bias"]

        def after_norm(norm: str, weight: np.ndarray, bias: np.ndarray) -> Layer:
            gain, shift = part(norm)
            return fixed_layer(turned(weight * gain).T, bias + weight @ shift)

        def before_scale(scale: str, weight: np.ndarray, bias: np.ndarray) -> Layer:
            gain = tensors[f"encoder.layer.{n}.{scale}.lambda1"]
            return fixed_layer(added(weight.T * gain), added(bias * gain))

        query, key, value = (part(f"attention.attention.{name}") for name in ("query", "key", "value"))
        query = tuple(array * (WIDTH // HEADS) ** -0.5 for array in query)
        return {
            "attend": after_norm("norm1", *map(np.concatenate, zip(query, key, value, strict=True))),
            "mix": before_scale("layer_scale1", *part("attention.output.dense")),
            "widen": after_norm("norm2", *part("mlp.fc1")),
            "narrow": before_scale("layer_scale2", *part("mlp.fc2")),
        }

    patch = tensors["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0) / IMAGENET_DEVIATION[:, None]
    bias = tensors["embeddings.patch_embeddings.projection.bias"] - (patch * IMAGENET_MEAN[:, None]).sum((0, 1, 2))
    places = tensors["embeddings.position_embeddings"][0]
    with ThreadPoolExecutor(cpu_cores()) as pool:
        blocks = {f"block{n}": one for n, one in enumerate(pool.map(block, range(max(POOLED_BLOCKS))), 1)}
    return {
        "patch": added(patch),
        "places": added(places[1:] + bias),
        "first_token": added(tensors["embeddings.cls_token"][0] + places[:1]),
        **({"turn": turn} if device.fast_int8() else {}),
        **blocks,
    }


def _for_channels(kernel: Array, images: Images) -> Array:
    """A grey image stands for three equal channels."""
    return kernel.sum(2, keepdims=True) if images.shape[-1] == 1 else kernel


def _normed(x: Array) -> Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def _gelu(x: Array) -> Array:
    """Within 2e-4, which is closer than the usual form with tanh, and cheaper."""
    near = x.clip(-4, 4)
    return x * (
        0.5
        + near
        * functools.reduce(lambda total, term: total * near**2 + term, _GELU_TERMS[1:], jnp.float32(_GELU_TERMS[0]))
    )


def _einsum(axes: str, a: Array, b: Array) -> Array:
    dtype = device.fast_dtype()
    return jnp.einsum(axes, a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


@functools.partial(jax.jit, static_argnums=2)  # traced once for all blocks
def _block(layers: PyTree, x: Float[Array, "tokens width"], images: int) -> Float[Array, "tokens width"]:
    heads = dense(_normed(x), layers["attend"], -MAX_NORMED, MAX_NORMED)
    query, key, value = (part.reshape(images, -1, HEADS, WIDTH // HEADS) for part in jnp.split(heads, 3, 1))
    match = _einsum("nqhd,nkhd->nhqk", query, key)
    attention = jnp.exp(match - match.max(-1, keepdims=True))
    attended = _einsum("nhqk,nkhd->nhqd", attention, value) / attention.sum(-1, keepdims=True)
    attended = attended.swapaxes(1, 2).reshape(x.shape)
    reach = jnp.abs(attended).max(1, keepdims=True)
    x = x + dense(attended, layers["mix"], -reach, reach)
    wide = dense(_normed(x), layers["widen"], -MAX_NORMED, MAX_NORMED)
    return x + dense(_gelu(wide), layers["narrow"], MIN_GELU, wide.max(1, keepdims=True, initial=0))


def _dinov2(weights: PyTree, images: Images) -> Float[Array, "images features"]:
    """DINOv2-small (Oquab et al. 2024), on the patches within the image's disc alone."""
    count, side = len(images), images.shape[1] // PATCH_PX
    in_disc = np.flatnonzero(np.hypot(*(np.indices((side, side)) - (side - 1) / 2)) < side / 2)
    stored = round(len(weights["places"]) ** 0.5)
    resize = np.asarray(
        PIL.Image.fromarray(np.eye(stored, dtype="f4")).resize((stored, side), PIL.Image.Resampling.BICUBIC)
    )
    places = resize @ (resize @ weights["places"].reshape(stored, -1)).reshape(side, stored, WIDTH)
    patches = images.reshape(count, side, PATCH_PX, side, -1).swapaxes(2, 3).reshape(count, side * side, -1)[:, in_disc]
    x = patches @ _for_channels(weights["patch"], images).reshape(-1, WIDTH) + places.reshape(1, -1, WIDTH)[:, in_disc]
    x = jnp.concatenate([jnp.tile(weights["first_token"][None], (count, 1, 1)), x], 1).reshape(-1, WIDTH)
    pooled = []
    for n in range(1, max(POOLED_BLOCKS) + 1):
        x = _block(weights[f"block{n}"], x, count)
        if n in POOLED_BLOCKS:
            tokens = _einsum("tv,vw->tw", _normed(x), weights["turn"]) if "turn" in weights else _normed(x)
            tokens = tokens.reshape(count, -1, WIDTH)[:, 1:]
            pooled += [tokens.mean(1), jnp.sqrt(tokens.var(1) + 1e-8)]
    return jnp.concatenate(pooled, 1)


def _fold_resnet(tensors: Tensors) -> PyTree:
    def layer(name: str) -> Layer:
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        kernel = tensors[f"{name}.weight"].transpose(2, 3, 1, 0) * gain
        return fixed_layer(kernel, tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * gain)

    return {name: layer(name) for name in (key.removesuffix(".weight") for key in tensors if tensors[key].ndim == 4)}


def _resnet18(weights: PyTree, images: Images) -> Float[Array, "images features"]:
    """The root of each channel's mean in the last three stages of ResNet-18 (He et al. 2016)."""

    def layer(name: str, x: Array, stride: int = 1) -> Array:
        return convolution(x, weights[name], stride, 0.0, x.max((1, 2, 3), keepdims=True))

    def stage(n: int, x: Array) -> Array:
        for block in (f"layer{n}.0", f"layer{n}.1"):
            stride = 2 if f"{block}.downsample.0" in weights else 1
            inner = layer(f"{block}.conv2", jax.nn.relu(layer(f"{block}.conv1", x, stride)))
            x = jax.nn.relu(inner + (layer(f"{block}.downsample.0", x[:, ::2, ::2]) if stride == 2 else x))
        return x

    def large_maps(images: Array) -> Array:
        x = (images - IMAGENET_MEAN[None, None, None]) / IMAGENET_DEVIATION[None, None, None]
        black, white = (-IMAGENET_MEAN / IMAGENET_DEVIATION).min(), ((1 - IMAGENET_MEAN) / IMAGENET_DEVIATION).max()
        return stage(1, jax.nn.relu(max_pool(convolution(x, weights["conv1"], 2, black, white), 3, 2, 1, 1)))

    x, pooled = image_by_image(large_maps, images), []
    for n in (2, 3, 4):
        x = stage(n, x)
        pooled.append(jnp.sqrt(x.astype(jnp.float32).mean((1, 2)) + 1e-8))
    return jnp.concatenate(pooled, 1)


_BACKBONES: dict[str, tuple[str, Callable[[Tensors], PyTree], Callable[[PyTree, Images], Array]]] = {
    "dinov2-small": ("facebook/dinov2-small", _fold_dinov2, _dinov2),
    "resnet18": ("timm/resnet18.tv_in1k", _fold_resnet, _resnet18),
}


@functools.partial(jax.jit, static_argnums=0)
def frozen_features(name: str, weights: PyTree, images: Shaped[Array, "images px px *colour"]) -> Array:
    """(images, features) of grey or RGB images, as uint8 or from 0 to 1. DINOv2 needs a multiple of 14 px."""
    scaled = images.astype(jnp.float32) / (255 if images.dtype == jnp.uint8 else 1)
    return _BACKBONES[name][2](weights, scaled.reshape(*images.shape[:3], -1))


@functools.cache
def backbone_weights(name: str) -> PyTree:
    """DINOv2-small gives 2,304 features and ResNet-18 896. Each is fetched from the Hub once."""
    hub_name, fold, _ = _BACKBONES[name]
    with jax.ensure_compile_time_eval():
        return jax.device_put(fold(safetensors.numpy.load_file(hub_file(hub_name))))
