"""Turning, flipping, scaling and shifting square images on the device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real

from zfjax.ops.projection import SATURATED_PERCENT

PAPER_SHIFT = 5 / 224  # of the image's side


def warp(
    image: Real[Array, "px px"],
    degrees: ArrayLike,
    flip: ArrayLike,
    scale: ArrayLike = 1.0,
    shift: tuple[ArrayLike, ArrayLike] = (0.0, 0.0),
) -> Float[Array, "px px"]:
    """Grey values from 0 to 1: flipped top to bottom if asked, then turned anticlockwise, scaled and shifted (y, x)."""
    centre = (len(image) - 1) / 2
    y, x = (
        (grid - centre - moved) / scale
        for grid, moved in zip(jnp.indices(image.shape, jnp.float32), shift, strict=True)
    )
    cos, sin = jnp.cos(jnp.deg2rad(degrees)), jnp.sin(jnp.deg2rad(degrees))
    source = [centre + jnp.where(flip, -1, 1) * (cos * y + sin * x), centre + cos * x - sin * y]
    return jax.scipy.ndimage.map_coordinates(image.astype(jnp.float32), source, order=1, mode="nearest") / 255


def augment(key: PRNGKeyArray, image: Real[Array, "px px"], kind: str) -> Float[Array, "px px"]:
    """`paper`: reflection, scale 0.9 to 1, up to 180°, ±5 px in 224. `any`: all rotations, and changes of light."""
    if kind == "none":
        return image / jnp.float32(255)
    turn, flip, scale, y, x, gamma, gain, slope_y, slope_x = jax.random.uniform(key, (9,))
    shift = PAPER_SHIFT * len(image) * (2 * jnp.stack([y, x]) - 1)
    if kind == "paper":
        return warp(image, 180 * turn, flip < 0.5, 0.9 + 0.1 * scale, (shift[0], shift[1]))
    grey = warp(image, 360 * turn, flip < 0.5, 0.92 + 0.16 * scale, (shift[0], shift[1]))
    down, across = jnp.indices(image.shape) / len(image) - 0.5
    light = 1.1 - 0.35 * gain + 1.2 * ((slope_y - 0.5) * down + (slope_x - 0.5) * across)
    return in_disc((grey + 1.4 * (gamma - 0.5) * grey * (1 - grey)) * light)


def in_disc(grey: Float[Array, "px px"]) -> Float[Array, "px px"]:
    """Without the corners, which turning smears and in which a network would learn an embryo's neighbours."""
    down, across = jnp.indices(grey.shape) - (len(grey) - 1) / 2
    return jnp.where(jnp.hypot(down, across) < len(grey) / 2, grey, 0.45)


def turns(image: Real[Array, "px px"], count: int, span_degrees: float = 360.0) -> Float[Array, "count px px"]:
    """The image at evenly spaced angles, every other one flipped, for a prediction to average."""
    return jax.vmap(lambda n: warp(image, n * span_degrees / count, n % 2 == 1))(jnp.arange(count))


def stretched(image: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`projection.stretch_contrast` as a pure function with a gradient."""
    low, high = jnp.percentile(image, jnp.array([SATURATED_PERCENT, 100 - SATURATED_PERCENT]))
    return 255 * jnp.clip((image - low) / jnp.where(high > low, high - low, 1), 0, 1)


def at_full_contrast(image: Real[Array, "y x *colour"], side_px: int) -> Float[Array, "px px"]:
    """`projection.network_image` as a pure function with a gradient. Grey values run from 0 to 255."""
    grey = image.astype(jnp.float32)
    grey = grey[..., 0] if grey.ndim == 3 and grey.shape[-1] < 3 else grey
    grey = (grey[..., :3] * jnp.array([[[0.299, 0.587, 0.114]]])).sum(-1) if grey.ndim == 3 else grey
    small = jax.image.resize(grey, [max(1, round(side * side_px / max(grey.shape))) for side in grey.shape], "linear")
    small = stretched(small)
    border = jnp.median(jnp.concatenate([small[0], small[-1], small[:, 0], small[:, -1]]))
    margins = [((side_px - side) // 2, (side_px - side + 1) // 2) for side in small.shape]
    return jnp.pad(small, margins, constant_values=border)
