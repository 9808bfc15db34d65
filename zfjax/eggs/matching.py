"""Pairing found circles with known ones."""

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

Circles = Float[np.ndarray, "_ 3"]


def match_circles(found: Circles, known: Circles) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """Rows of each that are the same egg: centres within half a radius, and radii within a quarter."""
    distance = cdist(found[:, :2], known[:, :2]) / known[:, 2]
    cost = np.where((distance < 0.5) & (np.abs(found[:, 2:] / known[:, 2] - 1) < 0.25), distance, 1e6)
    rows, columns = linear_sum_assignment(cost)
    paired = cost[rows, columns] < 1
    return rows[paired], columns[paired]


def detection_f1(found: list[Circles], known: list[Circles]) -> float:
    """Over all images together."""
    pairs = sum(len(match_circles(*both)[0]) for both in zip(found, known, strict=True))
    return 2 * pairs / max(1, sum(map(len, found)) + sum(map(len, known)))
