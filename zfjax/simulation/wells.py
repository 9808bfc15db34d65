"""Synthetic bright-field wells with zebrafish eggs at about 3 hpf."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage

from zfjax.ops.projection import resized

# The egg paper's data set.
WELLS, FERTILISED, UNFERTILISED = 211, 546, 92
Plane = Float[np.ndarray, "y x"]


class Well(NamedTuple):
    image: UInt8[np.ndarray, "y x"]
    circles: Float[np.ndarray, "eggs 3"]  # x, y, radius
    fertilised: Bool[np.ndarray, " eggs"]


def _grain(rng: np.random.Generator, shape: tuple[int, ...], size_px: float) -> Plane:
    return resized(rng.standard_normal([int(side / size_px) + 2 for side in shape], np.float32), *shape)


def _inside(distance: Plane, softness: float) -> Plane:
    return np.clip(0.5 - distance / softness, 0, 1)


def _line(distance: Plane, width: float) -> Plane:
    return np.exp(-np.minimum((distance / width) ** 2, 30))


def _egg_absorbance(rng: np.random.Generator, u: Plane, v: Plane, radius: float, fertilised: bool) -> Plane:
    """`u` and `v` are in chorion radii. Both classes have a cap on the yolk; only a fertilised cap has cells."""
    turn, oval = rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.035)
    u, v = u * np.cos(turn) + v * np.sin(turn), v * np.cos(turn) - u * np.sin(turn)
    chorion = np.hypot(u * (1 + oval), v * (1 - oval)) - 1
    absorbance = rng.uniform(0.2, 0.45) * _line(chorion + 0.012, max(0.016, 0.8 / radius))
    absorbance += _inside(chorion, 0.02) * (0.03 + 0.1 * np.exp(np.minimum(chorion, 0) * 7))

    u, v = u + rng.uniform(0.02, 0.14), v + rng.uniform(-0.08, 0.08)
    yolk_radius = rng.uniform(0.46, 0.53)
    yolk = np.hypot(u, v) - yolk_radius
    cap = np.hypot(u - rng.uniform(0.2, 0.3), v * rng.uniform(0.95, 1.1)) - 0.43
    in_yolk, in_cap = _inside(yolk, 0.03), _inside(cap, 0.03)
    absorbance += in_yolk * (rng.uniform(0.12, 0.28) + 0.035 * _grain(rng, u.shape, radius / 14))
    absorbance += _line(yolk + 0.015, 0.03) * (rng.uniform(0.3, 0.5) * (1 - in_cap) + 0.08 * in_cap)
    free_cap = in_cap * (1 - 0.7 * in_yolk)
    absorbance += free_cap * rng.uniform(0.1, 0.2) + 0.16 * _line(cap, 0.025) * (1 - in_yolk)
    if fertilised:
        walls = _line(_grain(rng, u.shape, radius / rng.uniform(7, 10)), 0.3)
        absorbance += free_cap * rng.uniform(0.14, 0.26) * (walls - 0.4)
        border = _line(u - yolk_radius * 0.35 + 0.5 * v * v, 0.07) * in_yolk
        absorbance += rng.uniform(0.14, 0.3) * border
    return absorbance


def _place(rng: np.random.Generator, count: int, side: int, radius: float) -> Float[np.ndarray, "eggs 3"]:
    """Half the eggs come to rest against another."""
    circles = np.zeros((0, 3))
    for _ in range(2000 * count):
        own = radius * rng.uniform(0.94, 1.06)
        centre = side / 2 + rng.uniform(-0.5, 0.5, 2) * side
        if len(circles) and rng.random() < 0.4:
            other, angle = circles[rng.integers(len(circles))], rng.uniform(0, 2 * np.pi)
            centre = other[:2] + (other[2] + own) * np.array([np.cos(angle), np.sin(angle)])
        apart = np.hypot(*(circles[:, :2] - centre).T) >= circles[:, 2] + own - 1e-6
        if apart.all() and np.hypot(*(centre - side / 2)) + own < 0.46 * side:
            circles = np.vstack([circles, [*centre, own]])
        if len(circles) == count:
            break
    if len(circles) < count:
        raise ValueError(f"{count} eggs of radius {radius} do not fit in a well of {side} px.")
    return circles


def render_well(
    rng: np.random.Generator, fertilised: Bool[np.ndarray, " eggs"], side_px: int = 512, radius_px: float = 66.0
) -> Well:
    """Uneven light, debris and noise always; a rim, a fibre and a bubble by chance."""
    circles, shape = _place(rng, len(fertilised), side_px, radius_px), (side_px, side_px)
    absorbance = np.zeros(shape, np.float32)

    def around(x: float, y: float, radius: float) -> tuple[tuple[slice, ...], Plane, Plane]:
        box = tuple(slice(max(0, int(c - 1.15 * radius) - 1), min(side_px, int(c + 1.15 * radius) + 2)) for c in (y, x))
        rows, columns = np.mgrid[box].astype(np.float32)
        return (box, (columns - np.float32(x)) / np.float32(radius), (rows - np.float32(y)) / np.float32(radius))

    for (x, y, radius), alive in zip(circles, fertilised, strict=True):
        box, u, v = around(x, y, radius)
        absorbance[box] += _egg_absorbance(rng, u, v, radius, alive)
    for _ in range(rng.poisson(8)):
        box, u, v = around(
            rng.uniform(0, side_px - 1), rng.uniform(0, side_px - 1), radius_px * rng.uniform(0.03, 0.14)
        )
        absorbance[box] += rng.uniform(0.1, 0.7) * _inside(np.hypot(u * rng.uniform(1, 2), v) - 0.7, 0.5)
    x, y, radius = *rng.uniform(0.2, 0.8, 2) * side_px, radius_px * rng.uniform(0.3, 1.1)
    if rng.random() < 0.35 and (np.hypot(*(circles[:, :2] - (x, y)).T) > circles[:, 2] + radius).all():
        box, u, v = around(x, y, radius)
        absorbance[box] += (
            1.8 * _inside(np.hypot(u, v) - 1, 0.03) * _inside(rng.uniform(0.4, 0.8) - np.hypot(u, v), 0.2)
        )
    if rng.random() < 0.4:
        heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.04, int(6 * radius_px)))
        path = rng.uniform(0, side_px, (2, 1)) + 0.7 * np.cumsum([np.sin(heading), np.cos(heading)], axis=1)
        fibre = np.histogram2d(path[0], path[1], bins=side_px, range=[(0, side_px)] * 2)[0].astype(np.float32)
        absorbance += rng.uniform(0.5, 1.5) * ndimage.gaussian_filter(fibre, 1.3)
    _, u, v = around(side_px / 2, side_px / 2, side_px / 2)
    absorbance += rng.uniform(0.05, 0.4) * (u * u + v * v) + 0.07 * _grain(rng, shape, side_px / 3)
    if rng.random() < 0.5:
        wall = np.hypot(u, v) - 0.95
        absorbance += rng.uniform(0.2, 1) * _inside(-wall, 0.02) + 0.4 * _line(wall, 0.008)
    light = ndimage.gaussian_filter(rng.uniform(170, 235) * np.exp(-absorbance), rng.uniform(0.5, 1))
    light += rng.uniform(1, 3) * rng.standard_normal(shape, np.float32)
    return Well(np.rint(light.clip(0, 255)).astype(np.uint8), circles, fertilised)


def render_screen(seed: int = 0) -> list[Well]:
    """211 wells with 638 eggs, three or four each, of which 92 are unfertilised."""
    rng = np.random.default_rng(seed)
    fertilised = rng.permutation(np.arange(FERTILISED + UNFERTILISED) < FERTILISED)
    return [render_well(rng, eggs) for eggs in np.array_split(fertilised, WELLS)]
