"""Convolution as PyTorch defines it, in the form that each device runs fastest."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from zfjax.kernels import device

Maps = Float[Array, "_ _ _ _"]  # images, height, width, channels
# So many window values stay in a CPU's cache. A gradient's product reads them by column, and needs the nearer cache.
_CACHED_VALUES, _CACHED_FOR_GRADIENT = 2_000_000, 400_000


def convolve(x: Maps, kernel: Float[Array, "size size inputs outputs"], stride: int = 1) -> Maps:
    """Zero-padded by half the kernel on each side."""
    if device.on_cpu() and kernel_dtype(*kernel.shape[2:]) == jnp.bfloat16:
        return _by_product(x, kernel, stride)
    if x.shape[-1] == 1 and not device.on_cpu():  # tensor cores take no single channel
        whole = (0, 0)
        x, kernel = jnp.pad(x, (whole, whole, whole, (0, 7))), jnp.pad(kernel, (whole, whole, (0, 7), whole))
    return _by_xla(x, kernel, stride, device.activation_dtype())


def kernel_dtype(inputs: int, outputs: int) -> DTypeLike:
    """The format to which `convolve` rounds such a kernel."""
    return jnp.float32 if device.on_cpu() and (inputs % 2 or outputs % 2) else device.fast_dtype()


def _by_xla(x: Array, kernel: Array, stride: int, dtype: DTypeLike) -> Array:
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x.astype(dtype), kernel.astype(dtype), (stride,) * 2, padding, None, None, layout
    )


def _patches(
    x: Array, size: int, stride: int, per_part: int, fewest_parts: int = 1
) -> tuple[Array, Callable[[Array], Array]]:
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

    wanted = min(max(fewest_parts, n.size * size * size * x.shape[-1] // per_part), n.size)
    parts = next(count for count in range(wanted, n.size + 1) if n.size % count == 0)
    return ((n * height + y * stride) * width + left * stride).reshape(parts, -1), rows


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _by_product(x: Array, kernel: Array, stride: int) -> Array:
    """XLA's CPU convolution has no bfloat16 kernel, and its matrix product has."""
    matrix = kernel.reshape(-1, kernel.shape[-1]).astype(jnp.bfloat16)
    corners, rows = _patches(x, len(kernel), stride, _CACHED_VALUES)
    parts = jax.lax.map(lambda part: device.matmul(rows(part), matrix, jnp.bfloat16), corners)
    return parts.reshape(len(x), -(-x.shape[1] // stride), -1, kernel.shape[-1])


def _product_backward(stride: int, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """The kernel's gradient takes windows of either map. With no stride, the cotangent's give the input's too."""
    x, kernel = saved
    windowed, plain = (cotangent, x) if stride == 1 else (x, cotangent)
    per_part = max(_CACHED_FOR_GRADIENT, 4 * kernel.size)  # each part pays for a pass over the kernel
    # A transposed product has no bfloat16 kernel either, and only a loop keeps XLA from making one of this.
    corners, rows = _patches(windowed, len(kernel), stride, per_part, fewest_parts=2)
    by_channel = plain.reshape(*corners.shape, -1).mT.astype(jnp.bfloat16)
    flipped = kernel[::-1, ::-1].mT.reshape(-1, x.shape[-1]).astype(jnp.bfloat16)

    def add(total: Array, part: tuple[Array, Array]) -> tuple[Array, Array | None]:
        windows = rows(part[1])
        for_x = device.matmul(windows, flipped, jnp.bfloat16) if stride == 1 else None
        return total + device.matmul(part[0], windows, jnp.bfloat16), for_x

    total, for_x = jax.lax.scan(add, jnp.zeros_like(kernel).reshape(plain.shape[-1], -1), (by_channel, corners))
    total = total.reshape(len(total), *kernel.shape[:2], -1)
    if for_x is not None:
        return for_x.reshape(x.shape), jnp.moveaxis(total, 0, 2)[::-1, ::-1]
    (for_x,) = jax.vjp(lambda x: _by_xla(x, kernel, stride, jnp.float32), x)[1](cotangent)
    return for_x, jnp.moveaxis(total, 0, 3)


_by_product.defvjp(lambda x, kernel, stride: (_by_product(x, kernel, stride), (x, kernel)), _product_backward)
