"""Convolution and max-pooling as PyTorch defines them, in the form that each device runs fastest."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from zfjax.ops import device

Maps = Float[Array, "_ _ _ _"]  # images, height, width, channels
# So many window values stay in a CPU's cache.
_CACHED_VALUES = 2_000_000


def convolve(x: Maps, kernel: Float[Array, "size size inputs outputs"], stride: int = 1) -> Maps:
    """Zero-padded by half the kernel on each side."""
    dtype = device.fast_dtype()
    if device.on_cpu() and dtype == jnp.bfloat16 and x.shape[-1] % 2 == kernel.shape[-1] % 2 == 0:
        return _by_product(x, kernel, stride)
    if x.shape[-1] == 1 and not device.on_cpu():  # tensor cores take no single channel
        whole = (0, 0)
        x, kernel = jnp.pad(x, (whole, whole, whole, (0, 7))), jnp.pad(kernel, (whole, whole, (0, 7), whole))
    return _by_xla(x, kernel, stride, device.activation_dtype())


def _by_xla(x: Array, kernel: Array, stride: int, dtype: DTypeLike) -> Array:
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x.astype(dtype), kernel.astype(dtype), (stride,) * 2, padding, None, None, layout
    )


def _patches(x: Array, size: int, stride: int, fewest_parts: int = 1) -> tuple[Array, Callable[[Array], Array]]:
    """Each window's corner, in parts that fit a CPU's cache, and a function from a part to its rows of bfloat16."""
    # XLA's CPU back end copies that format fast only in pairs, as integers.
    pairs = jax.lax.bitcast_convert_type(x.astype(jnp.bfloat16).reshape(*x.shape[:3], -1, 2), jnp.uint32)
    padded = jnp.pad(pairs, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    images, height, width, depth = padded.shape
    shape = (images, (height - size) // stride + 1, (width - size) // stride + 1)
    n, y, left = (jax.lax.broadcasted_iota(jnp.int32, shape, axis) for axis in range(3))
    within = (np.arange(size)[:, None] * width + np.arange(size)).reshape(1, -1)

    def rows(corners: Array) -> Array:
        pixels = (corners[:, None] + within).ravel()
        values = padded.reshape(-1, depth).at[pixels].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jax.lax.bitcast_convert_type(values, jnp.bfloat16).reshape(len(corners), -1)

    wanted = min(max(fewest_parts, n.size * size * size * x.shape[-1] // _CACHED_VALUES), n.size)
    parts = next(count for count in range(wanted, n.size + 1) if n.size % count == 0)
    return ((n * height + y * stride) * width + left * stride).reshape(parts, -1), rows


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _by_product(x: Array, kernel: Array, stride: int) -> Array:
    """XLA's CPU convolution has no bfloat16 kernel, and its matrix product has."""
    matrix = kernel.reshape(-1, kernel.shape[-1]).astype(jnp.bfloat16)
    corners, rows = _patches(x, len(kernel), stride)
    parts = jax.lax.map(lambda part: device.matmul(rows(part), matrix, jnp.bfloat16), corners)
    return parts.reshape(len(x), -(-x.shape[1] // stride), -1, kernel.shape[-1])


def _product_backward(stride: int, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = saved
    if stride == 1:
        for_x = _by_product(cotangent, kernel[::-1, ::-1].mT, 1)
    else:
        (for_x,) = jax.vjp(lambda x: _by_xla(x, kernel, stride, jnp.float32), x)[1](cotangent)
    # A transposed product has no bfloat16 kernel either, and only a loop keeps XLA from making one of this.
    corners, rows = _patches(x, len(kernel), stride, fewest_parts=2)
    by_channel = cotangent.reshape(*corners.shape, -1).mT.astype(jnp.bfloat16)

    def add(total: Array, part: tuple[Array, Array]) -> tuple[Array, None]:
        return total + device.matmul(part[0], rows(part[1]), jnp.bfloat16), None

    first = jnp.zeros_like(kernel).reshape(-1, kernel.shape[-1]).T
    return for_x, jax.lax.scan(add, first, (by_channel, corners))[0].T.reshape(kernel.shape)


_by_product.defvjp(lambda x, kernel, stride: (_by_product(x, kernel, stride), (x, kernel)), _product_backward)


def _shifts(x: Array, axis: int, size: int, stride: int) -> list[Array]:
    return [jax.lax.slice_in_dim(x, n, x.shape[axis] - size + n + 1, stride, axis) for n in range(size)]


def _windows(x: Array, size: int, stride: int, before: int, after: int, fill: float) -> list[Array]:
    padded = jax.lax.pad(x, jnp.array(fill, x.dtype), [(0, 0, 0), (before, after, 0), (before, after, 0), (0, 0, 0)])
    return [window for row in _shifts(padded, 1, size, stride) for window in _shifts(row, 2, size, stride)]


def max_pool(x: Maps, size: int, stride: int, before: int = 0, after: int = 0) -> Maps:
    """The maximum of each window, with `before` and `after` pixels of padding that never win."""
    return _max_pool(x, size, stride, before, after)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _max_pool(x: Array, size: int, stride: int, before: int, after: int) -> Array:
    return functools.reduce(jnp.maximum, _windows(x, size, stride, before, after, -jnp.inf))


def _pool_forward(x: Array, size: int, stride: int, before: int, after: int) -> tuple[Array, tuple[Array, Array]]:
    peak = _max_pool(x, size, stride, before, after)
    winner = jnp.zeros(peak.shape, jnp.int8)
    for n, window in reversed(list(enumerate(_windows(x, size, stride, before, after, -jnp.inf)))):
        winner = jnp.where(window == peak, n, winner)
    return peak, (x, winner)


def _pool_backward(
    size: int, stride: int, before: int, after: int, saved: tuple[Array, Array], cotangent: Array
) -> tuple[Array]:
    """Selects and sums, which fuse; XLA's own select-and-scatter is over ten times slower on a CPU."""
    x, winner = saved
    if size == stride and before == after == 0:  # windows that do not overlap need no sum
        place = np.arange(size * size, dtype=np.int8).reshape(1, 1, size, 1, size, 1)
        tiles = jnp.where(winner[:, :, None, :, None] == place, cotangent[:, :, None, :, None], 0)
        covered = tiles.reshape(len(x), size * winner.shape[1], -1, x.shape[-1])
        return (device.unfused(jnp.pad(covered, [(0, rest) for rest in np.subtract(x.shape, covered.shape)])),)
    spread: Callable = jax.linear_transpose(lambda x: _windows(x, size, stride, before, after, 0.0), x)
    return (device.unfused(spread([jnp.where(winner == n, cotangent, 0) for n in range(size * size)])[0]),)


_max_pool.defvjp(_pool_forward, _pool_backward)
