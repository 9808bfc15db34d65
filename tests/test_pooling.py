import jax
import jax.numpy as jnp
import numpy as np
import pytest

from zfjax.kernels import device
from zfjax.kernels.dense import training_product
from zfjax.kernels.packed_maxima import maxima_and_rows
from zfjax.kernels.pooling import pooled_mlp
from zfjax.models.pointnet import T_NET_GAIN, PointNet

on_hopper = pytest.mark.skipif(device.cuda_generation() != 9, reason="needs a Hopper GPU")


def dense(layers, x):
    for kernel, bias in layers:
        x = jax.nn.relu(jnp.matmul(x, kernel, precision="highest") + bias[None, None])
    return x.max(1)


def problem(points):
    rng = np.random.default_rng(points)
    shapes = [(3, 3, 64), (64, 64), (3, 64, 64), (64, 128), (128, 256)]  # two kernels differ by cloud
    layers = [(rng.normal(size=s) / s[-2] ** 0.5, 0.1 * rng.normal(size=s[-1])) for s in shapes]
    return jax.tree.map(jnp.float32, (layers, rng.normal(size=(3, points, 3))))


def error(ours, theirs):
    ours, theirs = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(t)]) for t in (ours, theirs))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("points", [5, 300])
@pytest.mark.parametrize(
    ("implementation", "dtype", "for_values", "for_gradients"),
    [
        ("by_cloud", jnp.float32, 1e-5, 1e-2),
        ("narrow", jnp.float32, 1e-5, 1e-2),
        ("narrow", jnp.bfloat16, 1e-2, 0.15),
        ("xla", jnp.float32, 1e-5, 1e-5),
        ("by_cloud", jnp.bfloat16, 1e-2, 0.15),
        ("int8", jnp.bfloat16, 1e-2, 0.25),
        pytest.param("hopper", jnp.bfloat16, 1e-2, 0.15, marks=on_hopper),
    ],
)
def test_values_and_gradients_match_the_dense_form(
    implementation, dtype, for_values, for_gradients, points, monkeypatch
):
    monkeypatch.setattr("zfjax.kernels.pooling._CACHED_CHANNELS", 64)
    monkeypatch.setattr("zfjax.kernels.dense._MIN_ROWS", 1)

    def gradient(pool):
        return jax.jit(jax.grad(lambda *inputs: (pool(*inputs) ** 2).sum(), (0, 1)))(*problem(points))

    def ours(layers, x):
        return pooled_mlp(layers, x, implementation, dtype)

    with jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default"):
        assert error(jax.jit(ours)(*problem(points)), dense(*problem(points))) < for_values
        assert max(jax.tree.leaves(jax.tree.map(error, gradient(ours), gradient(dense)))) < for_gradients


def test_winners_sought_in_int8_lose_no_more_than_bfloat16_rounds_away():
    layers, points = problem(2048)
    layers[-2] = (layers[-2][0].at[:, :9].set(0), layers[-2][1].at[:9].set(-1))  # features that never fire

    def in_training(implementation):
        return jax.jit(lambda x: jax.vjp(lambda x: pooled_mlp(layers, x, implementation, jnp.bfloat16), x)[0])(points)

    exact = dense(layers, points)
    assert error(in_training("int8"), exact) < error(in_training("by_cloud"), exact) < 1e-2


@pytest.mark.parametrize("rows", [1, 37, 96, 4096])
def test_packed_maxima_match_numpy(rng, rows):
    scores = rng.normal(size=(rows, 20)).astype(np.float32)
    scores[:, 0], scores[:, 1] = 0, -np.abs(scores[:, 1])
    maxima, winners = jax.jit(maxima_and_rows)(scores)
    np.testing.assert_allclose(maxima, scores.max(0), rtol=1e-4, atol=1e-20)
    np.testing.assert_allclose(scores[winners, np.arange(20)], scores.max(0), rtol=1e-4)


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="needs the interpreter of JAX 0.12")
def test_the_hopper_kernels_when_interpreted(monkeypatch):
    interpreter = pytest.importorskip("jax._src.pallas.mosaic_gpu.interpret.params")
    with interpreter.force_gpu_interpret_mode():
        test_values_and_gradients_match_the_dense_form("hopper", jnp.bfloat16, 1e-2, 0.15, 300, monkeypatch)


@pytest.mark.parametrize("points", [100, 4096])
def test_the_hopper_kernel_lowers_under_vmap_and_grad(points):
    def loss(layers, x):
        return pooled_mlp(layers, x, "hopper", jnp.bfloat16).sum()

    folds = jax.tree.map(lambda x: jnp.stack([x, x]), problem(points))
    for function in (loss, jax.grad(loss)):
        assert "mosaic_gpu" in jax.jit(jax.vmap(function)).trace(*folds).lower(lowering_platforms=("cuda",)).as_text()


def test_pointnet_matches_pytorch(rng, monkeypatch):
    torch = pytest.importorskip("torch")
    from benchmarks.peers import torch_pointnet

    monkeypatch.setattr(device, "fast_dtype", lambda: jnp.float32)
    torch.manual_seed(0)
    peer, points = torch_pointnet.PointNet(T_NET_GAIN), rng.normal(size=(2, 40, 3)).astype(np.float32)

    def linear(layers):
        return [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in layers[::2]]

    def point_layers(layers):
        return {
            f"{kind}_{n}": x
            for n, both in enumerate(linear(layers))
            for kind, x in zip(("kernel", "bias"), both, strict=True)
        }

    params = {"stem": point_layers(peer.stem)}
    for name in ("input_transform", "feature_transform", "trunk"):
        part = getattr(peer, name)
        params[f"{name}_points"] = point_layers(part.points)
        params[f"{name}_head"] = {f"Dense_{n}": {"kernel": k, "bias": b} for n, (k, b) in enumerate(linear(part.head))}
    with jax.default_matmul_precision("highest"):
        output, sown = jax.jit(
            lambda x: PointNet().apply({"params": jax.tree.map(jnp.asarray, params)}, x, mutable="losses")
        )(points)
    wanted, wanted_skew = peer(torch.from_numpy(points))
    np.testing.assert_allclose(output, wanted.detach()[:, 0], rtol=1e-4)
    np.testing.assert_allclose(sown["losses"]["orthogonality"], 1e-3 * wanted_skew.item(), rtol=1e-4)

    def gradients(winners_only):
        peer.winners_only = winners_only
        return torch.autograd.grad(sum(map(torch.sum, peer(torch.from_numpy(points)))), list(peer.parameters()))

    torch.testing.assert_close(gradients(True), gradients(False), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("inputs", "outputs"), [(42, 64), (5, 1)])
def test_a_training_products_gradients_match_numpy(rng, inputs, outputs):
    x, kernel, weights = (
        rng.standard_normal(s, np.float32) for s in ((515, inputs), (inputs, outputs), (515, outputs))
    )
    for_x, for_kernel = jax.jit(jax.grad(lambda *both: (training_product(*both) * weights).sum(), (0, 1)))(x, kernel)
    assert error(for_x, weights @ kernel.T) < 0.01 and error(for_kernel, x.T @ weights) < 0.01
