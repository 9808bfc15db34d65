"""Small pictures of embryos, for pages."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, UInt8

from zfjax.ops.even_rows import some_rows
from zfjax.reports.page import jpeg_url

# All pictures of a page share these pixels, so that a large plate's page still opens at once.
PAGE_PIXELS, SIDES_PX = 40_000_000, (96, 192)
DRAWN_NUCLEI = 6000


def _cloud_view(clouds: Sequence[np.ndarray]) -> tuple[list[int], float]:
    """The axes across, up and in depth, and the reach that holds every cloud. A flat embryo is seen from above."""
    extents = np.max([np.ptp(_box(clouds[n]), axis=0) for n in (0, len(clouds) // 2, -1)], axis=0)
    depth = int(np.argmin(extents * [1, 0.7, 1]))
    return [*(axis for axis in range(3) if axis != depth), depth], 0.58 * extents.max() or 1.0


def _box(cloud: np.ndarray) -> Float[np.ndarray, "2 3"]:
    """Its corners, less a few stray points."""
    some = np.sort(cloud[some_rows(len(cloud), 1000)], axis=0)
    return some[[len(some) // 200, -1 - len(some) // 200]].astype(float)


def cloud_picture(cloud: np.ndarray, axes: list[int], reach: float, side_px: int) -> UInt8[np.ndarray, "px px"]:
    """Nuclei as spots of light, the near ones brighter."""
    some = cloud[some_rows(len(cloud), DRAWN_NUCLEI)]
    across, up, depth = ((some - _box(cloud).mean(0))[:, axes] / reach).T
    column, row = (np.floor((1 + along) / 2 * side_px).astype(int) for along in (across, -up))
    inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < side_px)
    light = np.bincount((row * side_px + column)[inside], (1 - 0.7 * depth.clip(-1, 1))[inside], side_px**2)
    width_px = max(0.5, 0.11 * side_px / np.sqrt(max(len(some), 16)))
    blur = np.exp(-0.5 * np.minimum(((np.arange(side_px)[:, None] - np.arange(side_px)) / width_px) ** 2, 40))
    blur = blur.astype(np.float32)
    light = blur @ light.astype(np.float32).reshape(side_px, side_px) @ blur
    return (255 * (1 - np.exp(-light / max(0.7, 4 * light.mean())))).astype(np.uint8)


def thumbnail_urls(pictures: Mapping[int, np.ndarray], embryos: np.ndarray, are_clouds: bool) -> dict[int, str]:
    """JPEGs of images or clouds, by their rows in `embryos`. All clouds of one embryo have one scale and one view."""
    import PIL.Image

    side_px = int(np.clip(np.sqrt(PAGE_PIXELS / (4 if are_clouds else 1) / max(1, len(pictures))), *SIDES_PX))
    by_embryo: dict[str, list[int]] = {}
    for row in pictures:
        by_embryo.setdefault(embryos[row], []).append(row)
    urls = {}
    for rows in by_embryo.values():
        view = _cloud_view([pictures[row] for row in rows]) if are_clouds else None
        for row in rows:
            picture = cloud_picture(pictures[row], *view, side_px) if view else pictures[row]
            if len(picture) > side_px:
                picture = np.asarray(PIL.Image.fromarray(picture).resize((side_px, side_px)))
            urls[row] = jpeg_url(picture, 72)
    return urls
