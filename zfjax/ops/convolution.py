"""Convolution and max-pooling as PyTorch defines them, in the form that each device runs fastest."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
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
    return _by_xla(x, kernel, stride, device.activation_dtype())


def _by_xla(x: Array, kernel: Array, stride: int, dtype: DTypeLike) -> Array:
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x.astype(dtype), kernel.astype(dtype), (stride,) * 2, padding, None, None, layout
    )


def _patches(x: Array, size: int, stride: int) -> Array:
    """Every window as a row of bfloat16. XLA's CPU back end copies that format fast only in pairs, as integers."""
    pairs = jax.lax.bitcast_convert_type(x.astype(jnp.bfloat16).reshape(*x.shape[:3], -1, 2), jnp.uint32)
    padded = jnp.pad(pairs, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    images, height, width, depth = padded.shape
    shape = (images, (height - size) // stride + 1, (width - size) // stride + 1, size, size)
    n, y, left, dy, dx = (jax.lax.broadcasted_iota(jnp.int32, shape, axis) for axis in range(5))
    pixels = ((n * height + y * stride + dy) * width + left * stride + dx).ravel()
    rows = padded.reshape(-1, depth).at[pixels].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jax.lax.bitcast_convert_type(rows, jnp.bfloat16).reshape(*shape[:3], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _by_product(x: Array, kernel: Array, stride: int) -> Array:
    """XLA's CPU convolution has no bfloat16 kernel, and its matrix product has."""
    matrix = kernel.reshape(-1, kernel.shape[-1]).astype(jnp.bfloat16)

    def product(images: Array) -> Array:
        patches = _patches(images, len(kernel), stride)
        return device.matmul(patches.reshape(-1, len(matrix)), matrix, jnp.bfloat16).reshape(*patches.shape[:3], -1)

    fitting = max(1, _CACHED_VALUES * stride**2 // (x.shape[1] * x.shape[2] * len(matrix)))
    together = max(n for n in range(1, min(fitting, len(x)) + 1) if len(x) % n == 0)
    if together == len(x):
        return product(x)
    parts = jax.lax.map(product, x.reshape(-1, together, *x.shape[1:]))
    return parts.reshape(-1, *parts.shape[2:])


def _product_backward(stride: int, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """The kernel's gradient needs a transposed product, for which there is no bfloat16 kernel either."""
    x, kernel = saved
    for_x, for_kernel = jax.vjp(lambda x, kernel: _by_xla(x, kernel, stride, jnp.float32), x, kernel)[1](cotangent)
    if stride == 1:
        for_x = _by_product(cotangent, kernel[::-1, ::-1].mT, 1)
    return for_x, for_kernel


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
    spread: Callable = jax.linear_transpose(lambda x: _windows(x, size, stride, before, after, 0.0), x)
    return spread([jnp.where(winner == n, cotangent, 0) for n in range(size * size)])


_max_pool.defvjp(_pool_forward, _pool_backward)
