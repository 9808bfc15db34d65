"""Square pictures of single eggs, scaled by each egg's own radius."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Shaped, UInt8

from zfjax.errors import InputError
from zfjax.io.images import open_image
from zfjax.io.options import Reading
from zfjax.ops.projection import resized, stretch_contrast

MARGIN = 1.1


def read_plane(path: Path, reading: Reading) -> Shaped[np.ndarray, "y x"]:
    with open_image(path, reading) as image:
        if image.size("T") * image.size("Z") > 1:
            raise InputError(f"{path}: it has several planes ({image.axes}, {image.shape}). Save one plane per file.")
        return image.read()[0]


def crop_egg(
    image: Shaped[np.ndarray, "y x"], circle: Sequence[float] | np.ndarray, side_px: int, margin: float = MARGIN
) -> UInt8[np.ndarray, "px px"]:
    """At full contrast, so that neither bit depth nor exposure matters. Beyond the image, its edge repeats."""
    x, y, radius = circle
    size = max(2, round(2 * margin * radius))
    rows, columns = (
        np.clip(round(c - (size - 1) / 2) + np.arange(size), 0, n - 1) for c, n in zip((y, x), image.shape, strict=True)
    )
    return stretch_contrast(resized(image[np.ix_(rows, columns)], side_px, side_px))


def crop_eggs(
    image: Shaped[np.ndarray, "y x"], circles: Float[np.ndarray, "eggs 3"], side_px: int
) -> UInt8[np.ndarray, "eggs px px"]:
    return np.array([crop_egg(image, circle, side_px) for circle in circles], np.uint8).reshape(-1, side_px, side_px)
