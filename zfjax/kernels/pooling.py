"""PointNet's core: the same ReLU network on every point, then the maximum of each channel.

A maximum passes gradient to one point per channel, so the dense backward pass is nearly all zeros.
Here the winners are found without gradients, and only they are differentiated.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from zfjax.kernels import device
from zfjax.kernels.dense import training_product
from zfjax.kernels.packed_maxima import maxima_and_rows

# A kernel and its bias. A kernel with a leading axis differs from cloud to cloud.
Layer = tuple[Float[Array, "..."], Float[Array, " _"]]
Implementation = Literal["by_cloud", "narrow", "int8", "hopper", "xla"]
# A CPU searches this many channels at a time, so that their scores stay in its cache.
_CACHED_CHANNELS = 256
# With fewer points or features, rounding to int8 takes longer than it saves.
_INT8_POINTS, _INT8_DEPTH = 2048, 128
# So few features leave a CPU's vectors half empty, and one cloud's layers take less time than their launches.
_NARROW_DEPTH = 32


def pooled_mlp(
    layers: Sequence[Layer],
    points: Float[Array, "clouds points inputs"],
    implementation: Implementation | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "clouds channels"]:
    """`relu(... relu(points @ k0 + b0) ... @ kn + bn).max(axis=1)`, in the device's fastest form.

    `dtype` is the format in which winners are sought. The last kernel is shared by all clouds.
    """
    dtype = dtype or device.fast_dtype()
    *mlp, (kernel, bias) = layers
    implementation = implementation or _fastest_implementation(layers, points.shape[1], dtype)
    return jax.nn.relu(_maxima(implementation, dtype, mlp, kernel, points) + bias[None])


def _fastest_implementation(layers: Sequence[Layer], points: int, dtype: DTypeLike) -> Implementation:
    *inputs, depth = (kernel.shape[-2] for kernel, _ in layers)
    if device.on_cpu() and depth <= _NARROW_DEPTH:
        return "narrow"
    if device.on_cpu():
        return "int8" if device.fast_int8() and points >= _INT8_POINTS and depth >= _INT8_DEPTH else "by_cloud"
    as_in_paper = inputs[:1] == [3] and set(inputs[1:]) == {64} and depth == 128 and len(layers[-1][1]) % 128 == 0
    return "hopper" if device.cuda_generation() == 9 and dtype == jnp.bfloat16 and as_in_paper else "xla"


def _hidden(layers: Sequence[Layer], x: Array, dtype: DTypeLike) -> Array:
    for kernel, bias in layers:
        # Coordinates keep their precision: a layer with three inputs costs next to nothing.
        product = device.matmul(x, kernel, dtype if x.shape[-1] > 3 else jnp.float32)
        x = jax.nn.relu(product + jnp.broadcast_to(bias, product.shape)).astype(dtype)
    return x


def _cloud_hidden(layers: Sequence[Layer], x: Float[Array, "points 3"], dtype: DTypeLike) -> Array:
    """As `_hidden`, with the gradient that a CPU takes fastest."""
    for kernel, bias in layers:
        rounded = dtype == jnp.bfloat16 and x.shape[-1] > 3
        x = jax.nn.relu((training_product(x, kernel) if rounded else x @ kernel) + bias[None])
    return x


def _narrow_hidden(layers: Sequence[Layer], points: Array) -> Float[Array, "clouds depth points"]:
    """As `_hidden` in float32, with the points along the vectors."""
    x = points.mT
    for kernel, bias in layers:
        own = jnp.broadcast_to(kernel, (len(x), *kernel.shape[-2:]))
        product = sum(own[:, n, :, None] * x[:, n, None] for n in range(3)) if x.shape[1] == 3 else own.mT @ x
        x = jax.nn.relu(product + bias[None, :, None])
    return x


def _narrow_forward(dtype: DTypeLike, mlp: Sequence[Layer], kernel: Array, points: Array) -> tuple[Array, Callable]:
    hidden, rounded = _narrow_hidden(mlp, points).mT.astype(dtype), kernel.astype(dtype)
    maxima, winners = jax.lax.map(lambda own: maxima_and_rows(device.matmul(own, rounded, dtype)), hidden)
    at_winners, back = jax.vjp(lambda mlp, points: _narrow_hidden(mlp, _rows(points, winners)), mlp, points)

    def pull_back(at_winners: Array, back: Callable, kernel: Array, cotangent: Array) -> tuple:
        for_mlp, for_points = back(cotangent[:, None] * kernel[None])
        return for_mlp, jnp.einsum("ndc,nc->dc", at_winners, cotangent), for_points

    return maxima, jax.tree_util.Partial(pull_back, at_winners, back, kernel)


def _rows(values: Float[Array, "*clouds points features"], rows: Int[Array, "*clouds rows"]) -> Array:
    return jnp.take_along_axis(values, rows[..., None], axis=-2, mode="promise_in_bounds")


def _by_cloud(work: Callable[[list[Layer], Array], Any], mlp: Sequence[Layer], clouds: int) -> Any:
    """`work(its layers, its number)` for one cloud at a time, which stays in a CPU's cache."""
    return jax.lax.map(lambda n: work([(k[n] if k.ndim == 3 else k, b) for k, b in mlp], n), jnp.arange(clouds))


def _in_parts(kernel: Float[Array, "depth channels"]) -> Float[Array, "parts depth width"]:
    return kernel.reshape(len(kernel), -1, math.gcd(kernel.shape[1], _CACHED_CHANNELS)).swapaxes(0, 1)


def _search_by_cloud(
    reduce: Callable[[Array], Any], dtype: DTypeLike, mlp: Sequence[Layer], kernel: Array, points: Array
) -> Any:
    parts = _in_parts(kernel.astype(dtype))

    def search(own: list[Layer], n: Array) -> Any:
        hidden = _hidden(own, points[n], dtype)
        return jax.tree.map(jnp.ravel, jax.lax.map(lambda part: reduce(device.matmul(hidden, part, dtype)), parts))

    return _by_cloud(search, mlp, len(points))


def _winners_in_int8(
    dtype: DTypeLike, mlp: Sequence[Layer], kernel: Array, points: Array
) -> Int[Array, "clouds channels"]:
    """Scaling or shifting a channel's scores moves no winner, so each feature and channel can fill all 8 bits."""
    parts = _in_parts(kernel)

    def search(own: list[Layer], n: Array) -> Array:
        *before, (last, bias) = own
        product = device.matmul(_hidden(before, points[n], dtype), last, dtype)
        peak = jnp.maximum(product.max(0) + bias, 1e-20)[None]
        levels = jnp.round(jax.nn.relu(product + bias[None]) * (255 / peak) - 128).astype(jnp.int8)
        weights = parts * peak[..., None]
        weights = jnp.round(weights * (127 / jnp.maximum(abs(weights).max(1, keepdims=True), 1e-30))).astype(jnp.int8)
        scores = functools.partial(jnp.matmul, levels, preferred_element_type=jnp.int32)
        return jax.lax.map(lambda part: maxima_and_rows(scores(part))[1], weights).ravel()

    return _by_cloud(search, mlp, len(points))


def _at_winners(
    hidden: Callable[[Array], Array], winners: Int[Array, "*clouds channels"], by_channel: Array, points: Array
) -> Float[Array, "*clouds channels"]:
    few_points = points.shape[-2] < len(by_channel)
    rows = _rows(hidden(points), winners) if few_points else hidden(_rows(points, winners))
    return (rows.astype(jnp.float32) * jnp.broadcast_to(by_channel, rows.shape)).sum(-1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _maxima(
    implementation: Implementation, dtype: DTypeLike, mlp: Sequence[Layer], kernel: Array, points: Array
) -> Array:
    """With no gradient wanted, the search's own maxima are the answer, unless they are in int8."""
    if implementation == "xla":
        return device.matmul(_hidden(mlp, points, dtype), kernel, dtype).max(1)
    if implementation == "hopper":
        return _kernels().maxima_and_winners(mlp, kernel, points, with_winners=False)[0]
    if implementation == "int8":
        return _at_winners_by_cloud(dtype, _winners_in_int8(dtype, mlp, kernel, points), mlp, kernel, points)
    # Fused with its product, the maximum takes gigabytes when frames run side by side.
    return _search_by_cloud(lambda scores: jax.lax.optimization_barrier(scores).max(0), dtype, mlp, kernel, points)


def _maxima_forward(
    implementation: Implementation, dtype: DTypeLike, mlp: Sequence[Layer], kernel: Array, points: Array
) -> tuple[Array, Callable]:
    if implementation == "hopper":
        maxima, winners = _kernels().maxima_and_winners(mlp, kernel, points)
        return maxima, jax.tree_util.Partial(_back_on_hopper, mlp, kernel, points, winners)
    if implementation == "xla":
        winners = jnp.argmax(_hidden(mlp, points, dtype) @ kernel.astype(dtype), axis=1)

        def at_winners(mlp: Sequence[Layer], kernel: Array, points: Array) -> Array:
            return _at_winners(lambda x: _hidden(mlp, x, dtype), winners, kernel.T, points)

        return jax.vjp(at_winners, mlp, kernel, points)
    if implementation == "narrow":
        return _narrow_forward(dtype, mlp, kernel, points)
    if implementation == "int8":
        winners = _winners_in_int8(dtype, mlp, kernel, points)
        return jax.vjp(functools.partial(_at_winners_by_cloud, dtype, winners), mlp, kernel, points)
    maxima, winners = _search_by_cloud(maxima_and_rows, dtype, mlp, kernel, points)
    return maxima, jax.vjp(functools.partial(_at_winners_by_cloud, dtype, winners), mlp, kernel, points)[1]


def _at_winners_by_cloud(
    dtype: DTypeLike, winners: Int[Array, "clouds channels"], mlp: Sequence[Layer], kernel: Array, points: Array
) -> Float[Array, "clouds channels"]:
    """In its gradient each cloud recomputes what it needs, which is faster than fetching it."""
    by_channel = kernel.T

    def one(own: list[Layer], n: Array) -> Array:
        return _at_winners(lambda x: _cloud_hidden(own, x, dtype), winners[n], by_channel, points[n])

    return _by_cloud(jax.checkpoint(one, prevent_cse=False), mlp, len(points))


def _kernels() -> ModuleType:
    from zfjax.kernels import pooling_kernel  # Pallas is slow to import

    return pooling_kernel


def _back_on_hopper(mlp: Sequence[Layer], kernel: Array, points: Array, winners: Array, cotangent: Array) -> tuple:
    def first_layer(layer: Layer, points: Array) -> Array:
        """Before its ReLU, whose gradient the kernel takes."""
        xyz = jnp.take_along_axis(points.mT, winners[:, None], axis=2, mode="promise_in_bounds")
        weights = jnp.broadcast_to(layer[0], (len(points), *layer[0].shape[-2:]))
        # Written out, it fuses with its neighbours and keeps float32.
        product = sum(weights[:, axis, :, None] * xyz[:, axis, None] for axis in range(3))
        return (product + layer[1][None, :, None]).astype(jnp.bfloat16)

    inputs, through_first = jax.vjp(first_layer, mlp[0], points)
    for_middle, for_kernel, for_inputs = _kernels().pull_back(mlp[1:], kernel, jax.nn.relu(inputs), cotangent)
    for_first, for_points = through_first(for_inputs)
    return [for_first, *for_middle], for_kernel, for_points


_maxima.defvjp(_maxima_forward, lambda implementation, dtype, pull_back, cotangent: pull_back(cotangent))
