"""Layers whose weights never change, in int8 where that is fastest and else in the device's fast floating format.

The caller states the range of each input. It depends on one image alone, so no answer depends on the batch.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from zfjax.kernels import device
from zfjax.kernels.convolution import Maps, convolve, kernel_dtype

Layer = dict[str, Any]
Rows = Float[Array, "_ _"]
Product = Callable[[Array, Array, DTypeLike], Array]
_LEVELS = 127
# With so many outputs, a matrix product is faster than XLA's convolution.
_WIDE = 512
# Adding this to a float32 leaves the nearest integer in its lowest bits, which is faster than rounding.
_ROUNDER = np.float32(1.5 * 2**23)


def fixed_layer(
    kernel: Float[np.ndarray, "*inputs outputs"], bias: Float[np.ndarray, " outputs"], few_rows: bool = False
) -> Layer:
    """The weights as `dense` or `convolution` takes them on this device."""
    layer = {"bias": bias}
    if device.fast_int8():
        inputs = tuple(range(kernel.ndim - 1))
        step = np.maximum(kernel.max(inputs), -kernel.min(inputs)) / _LEVELS + np.float32(1e-20)
        levels = kernel / step[(None,) * len(inputs)]
        layer |= {"sum": np.rint(levels, out=levels).sum(inputs), "step": step}
        rounded = levels.astype(np.int8)
    else:
        rounded = kernel.astype(device.fast_dtype() if kernel.ndim == 2 else kernel_dtype(*kernel.shape[2:]))
    return jax.device_put(layer | {"kernel": jnp.asarray(rounded).T if few_rows else rounded})


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _in_int8(product: Product, x: Array, layer: Layer, low: ArrayLike, high: ArrayLike) -> Array:
    step, middle = jnp.maximum(jnp.subtract(high, low), 1e-12) / (2 * _LEVELS), jnp.add(high, low) / 2
    shifted = ((x - middle) * (1 / step)).clip(-_LEVELS, _LEVELS) + _ROUNDER
    sums = product(jax.lax.bitcast_convert_type(shifted, jnp.int32).astype(jnp.int8), layer["kernel"], jnp.int32)
    scale, bias, total = (layer[name][(None,) * (x.ndim - 1)] for name in ("step", "bias", "sum"))
    return sums.astype(jnp.float32) * (step * scale) + (middle * total * scale + bias)


@_in_int8.defjvp
def _through_rounding(product: Product, given: tuple, tangents: tuple) -> tuple[Array, Array]:
    change = product(tangents[0], given[1]["kernel"].astype(jnp.float32), jnp.float32)
    return _in_int8(product, *given), change * given[1]["step"][(None,) * (change.ndim - 1)]


def dense(x: Rows, layer: Layer, low: ArrayLike, high: ArrayLike, few_rows: bool = False) -> Rows:
    """`low` and `high` bound all of `x`, or each row. `few_rows` is as the layer was made."""

    def product(a: Array, b: Array, dtype: DTypeLike) -> Array:
        if not few_rows:
            return jnp.matmul(a, b, preferred_element_type=dtype)
        # XLA rearranges the right side at each call, and has no fast kernel for one column.
        columns = device.unfolded(jnp.pad(a, ((0, -len(a) % 4), (0, 0))).T)
        return device.unfolded(jnp.matmul(b, columns, preferred_element_type=dtype)).T[: len(a)]

    if "step" not in layer:
        return product(x.astype(layer["kernel"].dtype), layer["kernel"], jnp.float32) + layer["bias"][None]
    return _in_int8(product, x, layer, low, high)


def convolution(x: Maps, layer: Layer, stride: int, low: ArrayLike, high: ArrayLike) -> Maps:
    """As `convolve`, with a bias. `low` and `high` bound all of `x`, or each image."""
    if "step" not in layer:
        maps = convolve(x, layer["kernel"], stride)
        return maps + layer["bias"][None, None, None].astype(maps.dtype)

    def product(a: Array, b: Array, dtype: DTypeLike) -> Array:
        steps = stride
        if a.dtype == jnp.int8 and len(b) > 1 and b.shape[-1] >= _WIDE:
            return _by_windows(a, b, stride)
        if a.dtype == jnp.int8 and a.shape[-1] % 4:  # the instruction takes four channels at a time
            (a, b), steps = _in_blocks(a, b, stride), 1
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            a, b, (steps,) * 2, "VALID", None, None, layout, preferred_element_type=dtype
        )

    margin = (len(layer["kernel"]) // 2,) * 2  # padded first, since zero is not level 0
    return _in_int8(product, jnp.pad(x, ((0, 0), margin, margin, (0, 0))), layer, low, high)


def image_by_image(layers: Callable[[Maps], Maps], images: Maps) -> Maps:
    """`layers(images)`, for those whose maps would not stay in a CPU's cache for a whole batch."""
    return jax.lax.map(lambda image: layers(image[None])[0], images) if device.on_cpu() else layers(images)


def _by_windows(x: Array, kernel: Array, stride: int) -> Array:
    size = len(kernel)
    rows, columns = (side - size + 1 for side in x.shape[1:3])
    shifts = [x[:, y : y + rows : stride, n : n + columns : stride] for y in range(size) for n in range(size)]
    windows, matrix = jnp.concatenate(shifts, -1), kernel.reshape(-1, kernel.shape[-1])
    sums = jnp.matmul(windows.reshape(-1, len(matrix)), matrix, preferred_element_type=jnp.int32)
    return sums.reshape(*windows.shape[:3], -1)


def _in_blocks(x: Array, kernel: Array, stride: int) -> tuple[Array, Array]:
    """For the same convolution with no stride or padding: each `stride` × `stride` pixels as the channels of one."""

    def blocks(maps: Array, axis: int, counts: list[int]) -> Array:
        before, after = maps.shape[:axis], maps.shape[axis + 3 :]
        edges = [(0, 0, 0)] * maps.ndim
        edges[axis : axis + 2] = [(0, n * stride - maps.shape[axis + k], 0) for k, n in enumerate(counts)]
        whole = jax.lax.pad(maps, jnp.zeros((), maps.dtype), edges).reshape(*before, counts[0], stride, counts[1], -1)
        return whole.swapaxes(axis + 1, axis + 2).reshape(*before, *counts, -1, *after)

    size = -(-len(kernel) // stride)
    counts = [(side - len(kernel)) // stride + size for side in x.shape[1:3]]
    return blocks(x, 1, counts), blocks(kernel, 0, [size, size])
