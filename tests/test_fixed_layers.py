import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import correlate

from zfjax.kernels import device
from zfjax.kernels.fixed_layers import convolution, dense, fixed_layer
from zfjax.models.finding import find_model
from zfjax.models.views import Variables
from zfjax.training.model_task import first_variables


@pytest.fixture(params=[False, True], ids=["floating", "int8"], autouse=True)
def either_format(request, monkeypatch):
    monkeypatch.setattr(device, "fast_int8", lambda: request.param)


def close(found, wanted):
    return np.abs(found - wanted).max() < 0.06 * wanted.std()


@pytest.mark.parametrize("few_rows", [False, True])
def test_dense_rows_keep_their_own_scale_and_have_gradients(rng, few_rows):
    kernel, bias = rng.standard_normal((64, 24), np.float32), np.zeros(24, np.float32)
    x = rng.uniform(-0.2, 1, (3, 64)).astype(np.float32) * np.float32([[1], [1e3], [0]])

    layer = fixed_layer(kernel, bias, few_rows)

    def run(x):
        return dense(x, layer, x.min(1, keepdims=True), x.max(1, keepdims=True), few_rows)

    found = np.asarray(jax.jit(run)(x))
    assert close(found[0], x[0] @ kernel) and close(found[1], x[1] @ kernel) and np.abs(found[2]).max() < 1e-9
    assert close(np.asarray(jax.grad(lambda x: run(x).sum())(jnp.asarray(x)))[0], kernel.sum(1))


@pytest.mark.parametrize(
    ("side", "size", "inputs", "stride"), [(6, 3, 8, 1), (7, 3, 8, 2), (12, 7, 3, 2), (9, 7, 3, 2)]
)
@pytest.mark.parametrize("wide", [4, 512])
def test_convolution_agrees_with_scipy_up_to_the_edges(rng, monkeypatch, wide, side, size, inputs, stride):
    monkeypatch.setattr("zfjax.kernels.fixed_layers._WIDE", wide)
    kernel, bias = rng.standard_normal((size, size, inputs, 4), np.float32), rng.standard_normal(4, np.float32)
    x = rng.uniform(0, 3, (2, side, side, inputs)).astype(np.float32)
    padded = np.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    wanted = np.concatenate([correlate(padded, kernel[None, ..., n], "valid") for n in range(4)], -1) + bias
    found = jax.jit(lambda x: convolution(x, fixed_layer(kernel, bias), stride, 0.0, 3.0))(x)
    assert close(np.asarray(found), wanted[:, ::stride, ::stride])


@pytest.mark.parametrize("name", ["vgg-simple", "resnet18"])
def test_a_cnn_predicts_with_fixed_layers_what_its_own_give(rng, name):
    model = find_model(name, "stager").configured("quick", weights="none", image_px=32, samples=1)
    params, state = first_variables(model, jax.random.key(0), {}, {})
    kernel = params["head"]["output"]["kernel"]
    params["head"]["output"]["kernel"] = jnp.asarray(rng.normal(size=kernel.shape), jnp.float32)
    variables, views = Variables(params, state | {"frozen": {}}), model.pipeline
    images = [np.uint8(rng.uniform(0, top, (32, 32))) for top in np.linspace(20, 255, 6)]
    own, fixed = views.predict(variables, images), views.predict(views.for_prediction(variables), images)
    assert np.abs(fixed - own).max() < 0.1 * np.ptp(own) and (fixed != own).any() >= device.fast_int8()
