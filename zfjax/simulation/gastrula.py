"""A synthetic zebrafish gastrula: tracked nuclei from late blastula to bud stage.

Cells wander and divide in a unit disc with depth. A map that changes with the stage wraps that disc
over the yolk. The animal pole is +z and the dorsal side +x. This is a kinematic caricature for
testing software, and is far easier to stage than a real embryo.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from zfjax.errors import InputError
from zfjax.io.movie import Movie

FIRST_HPF, LAST_HPF, FRAMES = 4.7, 10.0, 370
RADIUS_UM = 417.0

# Time courses as (hpf, value). Counts and extents follow the mean of the staging paper's four embryos,
# except for the textbook pause at 50 % epiboly.
COUNT = ((3.5, 4.7, 5.3, 5.9, 7.05, 8.2, 9.4, 10, 12), (1800, 5100, 8000, 10400, 14500, 17900, 20500, 21400, 24000))
EXTENT_UM = ((3.5, 4.7, 5.3, 5.8, 6.5, 7.65, 8.2, 8.8, 10, 12), (230, 335, 402, 415, 510, 690, 768, 820, 915, 960))
THICKNESS_UM = ((3.5, 4.7, 5.3, 6, 7, 8, 10), (190, 135, 92, 68, 48, 38, 30))
ELONGATION = ((7.8, 10, 12), (1, 1.1, 1.16))
GERM_RING = ((5.25, 5.75, 6.3, 8.5), (0, 1, 1, 0.2))
SHIELD = ((5.75, 6.2, 7.5, 9), (0, 1, 0.8, 0.2))
INVOLUTION = ((5.5, 6, 8, 10), (0, 0.15, 0.7, 1))
CONVERGENCE = ((6, 7.7, 10, 12), (0, 0.12, 1, 1.4))


@dataclass(frozen=True)
class Individual:
    """How one embryo differs from the mean: ratios, but for the last two."""

    size: float
    early_height: float
    early_count: float
    late_count: float
    convergence: float
    roundness: float
    margin_shift: float
    missed: float

    @classmethod
    def from_seed(cls, seed: int) -> "Individual":
        # Irrational steps spread any few neighbouring seeds over each trait's whole range.
        spread = 2 * ((seed + 1) * np.sqrt([2, 3, 5, 7, 11, 13, 19, 29]) % 1) - 1
        centre = np.array([1, 1, 1, 1, 1, 1, 0, 0.03])
        return cls(*(centre + spread * [0.06, 0.11, 0.33, 0.12, 0.08, 0.03, 0.04, 0.02]).tolist())


def _at(course: tuple[tuple[float, ...], tuple[float, ...]], hpf: float) -> float:
    return float(np.interp(hpf, *course))


def _place(cells: Float[np.ndarray, "3 cells"], hpf: float, embryo: Individual) -> Float[np.ndarray, "cells 3"]:
    """Positions in µm of cells given as disc coordinates and depth."""
    u, v, depth = cells
    area, azimuth = u * u + v * v, np.arctan2(v, u)  # area runs from 0 at the pole to 1 at the margin
    ring, shield = _at(GERM_RING, hpf), _at(SHIELD, hpf)
    converged = _at(CONVERGENCE, hpf) * embryo.convergence

    # Deep cells of the margin turn inwards and move back towards the pole.
    hypoblast = np.clip((depth - 0.5) * 3, 0, 1)
    area = area - 0.28 * _at(INVOLUTION, hpf) * hypoblast * area * area
    area = area + 0.3 * ring * area**3 * (1 - area)
    marginal = np.exp(-(((1 - area) / 0.16) ** 2))

    elongation = _at(ELONGATION, hpf)
    early = float(np.clip((10 - hpf) / 3.5, 0, 1))
    covered = min(_at(EXTENT_UM, hpf) / (RADIUS_UM * elongation) + embryo.margin_shift * early, 2)
    height = 1 - area * covered
    girth = np.sqrt(np.maximum(1 - height * height, 0))

    pull = 0.62 * converged * np.sqrt(girth) + 0.3 * shield * marginal * np.exp(-azimuth * azimuth)
    azimuth = azimuth - np.minimum(pull, 0.9) * np.sin(azimuth)
    dorsal = np.exp(-((azimuth * girth / 0.4) ** 2))
    thickness = _at(THICKNESS_UM, hpf) * (1 - 0.55 * area) + 12
    thickness += marginal * (38 * ring + 45 * shield * dorsal) + 55 * converged * dorsal * girth
    radius = embryo.size * (RADIUS_UM - thickness * depth)

    across = radius * girth / elongation**0.5
    along = radius * height * elongation * (1 + (embryo.early_height - 1) * early)
    return np.stack(
        [across * np.cos(azimuth) * embryo.roundness, across * np.sin(azimuth) / embryo.roundness, along], 1
    )


def _wander(cells: np.ndarray, velocity: np.ndarray, rng: np.random.Generator) -> None:
    velocity *= 0.7
    velocity += (rng.random(cells.shape, np.float32) - 0.5) * np.array([[0.002], [0.002], [0.012]], np.float32)
    cells += velocity
    reach = np.sqrt(cells[0] ** 2 + cells[1] ** 2)
    cells[:2] *= np.where(reach > 1, (2 - reach) / reach, 1)
    cells[2] = 1 - np.abs(1 - np.abs(cells[2]))


def gastrula_movie(
    seed: int = 0,
    *,
    frames: int = FRAMES,
    delay_h: float = 0.0,
    tempo: float = 1.0,
    density: float = 1.0,
    clock_hpf: Float[np.ndarray, " frames"] | None = None,
) -> Movie:
    """One synthetic embryo, with each frame labelled by its true stage.

    The movie covers 4.7 to 10 h on the clock, or the times in `clock_hpf`. The embryo starts `delay_h`
    behind that clock and develops `tempo` times as fast. `density` scales the number of nuclei.
    """
    if frames < 1 or tempo <= 0 or density <= 0 or seed < 0:
        raise InputError("A synthetic embryo needs frames, tempo and density above 0, and a seed from 0 up.")
    clock = np.linspace(FIRST_HPF, LAST_HPF, frames) if clock_hpf is None else np.asarray(clock_hpf, float)
    stages = FIRST_HPF - delay_h + tempo * (clock - FIRST_HPF)
    embryo, rng = Individual.from_seed(seed), np.random.default_rng(seed)
    share = np.interp(stages, (FIRST_HPF, 6, 9), (1, 0.6, 0))
    factor = share * embryo.early_count + (1 - share) * embryo.late_count
    alive = np.interp(stages, *COUNT) * factor * density / (1 - embryo.missed)
    counts = np.maximum.accumulate(np.ceil(alive)).astype(int)

    area, turn, depth = rng.random((3, counts[0]), np.float32)
    reach = np.sqrt(area)
    cells = np.stack([reach * np.cos(2 * np.pi * turn), reach * np.sin(2 * np.pi * turn), depth])
    velocity = np.zeros_like(cells)
    last_row = np.full(counts[0], -1, np.int32)
    clouds, parents, rows = [], [], 0
    for hpf, count in zip(stages, counts, strict=True):
        while (born := min(count - len(last_row), len(last_row))) > 0:
            mothers = rng.choice(len(last_row), born, replace=False)
            push = rng.standard_normal((3, born), np.float32) * np.array([[0.003], [0.003], [0.02]], np.float32)
            velocity[:, mothers] = push
            cells, velocity = np.hstack([cells, cells[:, mothers]]), np.hstack([velocity, -push])
            last_row = np.append(last_row, last_row[mothers])
        _wander(cells, velocity, rng)
        seen = np.flatnonzero(rng.random(count, np.float32) >= embryo.missed)
        clouds.append(_place(cells.take(seen, axis=1), float(hpf), embryo))
        parents.append(last_row[seen])
        last_row[:] = -1  # a missed detection breaks its track
        last_row[seen] = rows + np.arange(len(seen))
        rows += len(seen)
    return Movie.from_clouds(np.arange(len(stages)), clouds, stages, np.concatenate(parents))
