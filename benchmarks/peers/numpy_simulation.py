"""The backward simulation in vectorised NumPy, with SciPy's k-d tree on all cores."""

import numpy as np
from scipy.spatial import cKDTree

from zfjax.io.movie import Movie


def _tree(points: np.ndarray) -> cKDTree:
    return cKDTree(points, 32, balanced_tree=False)


def step_back(
    objects: np.ndarray, linked: cKDTree, backward: np.ndarray, earlier: cKDTree, target: int, k: int, radius: float
) -> np.ndarray:
    objects = objects + backward[linked.query(objects, range(1, k + 1), workers=-1)[1]].mean(1)
    merges = len(objects) - target
    if merges <= 0:
        return objects
    own = _tree(objects)
    simulated, real = (
        tree.query_ball_point(objects, radius, return_length=True, workers=-1) for tree in (own, earlier)
    )
    ranked = np.argsort(real / earlier.n - (simulated - 1) / len(objects), kind="stable")[: 2 * merges]
    free, kept = np.ones(len(objects), bool), np.ones(len(objects), bool)
    for chosen, near in zip(ranked, own.query(objects[ranked], min(16, len(objects)))[1], strict=True):
        if free[chosen] and merges:
            free[chosen] = False
            near = near if free[near].any() else own.query(objects[chosen], len(objects))[1]
            partner = near[free[near]][0]
            objects[chosen] = (objects[chosen] + objects[partner]) / 2
            free[partner], kept[partner], merges = False, False, merges - 1
    return objects[kept]


def simulate(movie: Movie, seeds: range, fraction: float, k: int, radius: float) -> list[list[np.ndarray]]:
    """The seeds share each real frame's trees."""
    assert movie.parents is not None
    clouds, runs = movie.clouds, []
    for rng in map(np.random.default_rng, seeds):
        chosen = rng.permutation(clouds[-1])[: round(fraction * len(clouds[-1]))]
        spacing, direction = (_tree(clouds[-1]).query(chosen, [2], workers=-1)[0], rng.normal(size=chosen.shape))
        runs.append(
            [chosen + direction / np.linalg.norm(direction, axis=1, keepdims=True) * rng.uniform(0, spacing / 2)]
        )
    for n in range(len(clouds) - 1, 0, -1):
        parents = movie.parents[movie.starts[n] : movie.starts[n + 1]]
        linked = clouds[n][parents >= 0]
        real = _tree(linked), movie.xyz_um[parents[parents >= 0]] - linked, _tree(clouds[n - 1])
        for run in runs:
            run.append(step_back(run[-1], *real, round(fraction * len(clouds[n - 1])), k, radius))
    return runs
