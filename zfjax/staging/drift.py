"""How one embryo drifts and turns during its own movie, from the nuclei that successive frames share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial import cKDTree

from zfjax.io.movie import Movie
from zfjax.ops.even_rows import some_rows

# A point that lies this many times farther out than most is debris.
DEBRIS_DISTANCE = 3.5
FOLLOWED_NUCLEI, MIN_FOLLOWED, ROUNDS = 400, 8, 6
# Nearest neighbours are the same nuclei if they end within this share of the nuclei's spacing.
SAME_NUCLEUS = 0.5

Cloud = Float[np.ndarray, "points 3"]


class Drift(NamedTuple):
    """`(cloud - centres[n]) @ turns[n]` is frame n as the embryo lay in the first frame."""

    centres: Float[np.ndarray, "frames 3"]
    turns: Float[np.ndarray, "frames 3 3"]

    def undone(self, cloud: Cloud, n: int) -> Cloud:
        return (cloud - self.centres[n]) @ self.turns[n]


def without_debris(cloud: Cloud) -> Cloud:
    offsets = cloud - np.median(cloud[some_rows(len(cloud), 1000)], axis=0)
    squared = np.einsum("pd,pd->p", offsets, offsets)
    near = squared <= DEBRIS_DISTANCE**2 * np.median(squared[some_rows(len(cloud), 1000)])
    return cloud if near.all() else cloud[near]


def search_tree(cloud: Cloud) -> cKDTree:
    """Quick to build, for few queries."""
    return cKDTree(cloud, leafsize=48, balanced_tree=False, compact_nodes=False)


def spacing(tree: cKDTree) -> float:
    """About how far apart nuclei lie: half the way to its sixth neighbour.

    The first neighbour would be a nucleus's sister, or its own copy in a faulty export.
    """
    return float(np.median(tree.query(tree.data[some_rows(tree.n, 300)], [min(7, tree.n)])[0])) / 2


def _kabsch(earlier: Cloud, later: Cloud) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "3"]]:
    """The rotation and shift that bring `later @ rotation + shift` nearest to `earlier`."""
    centre, later_centre = earlier.mean(0), later.mean(0)
    u, _, vt = np.linalg.svd((later - later_centre).T @ (earlier - centre))
    u[:, 2] *= np.linalg.det(u @ vt)
    return u @ vt, centre - later_centre @ u @ vt


def _turn_by_links(earlier: Cloud, later: Cloud) -> Float[np.ndarray, "3 3"]:
    turn, shift = _kabsch(earlier, later)
    error = np.linalg.norm(later @ turn + shift - earlier, axis=1)
    sound = error <= 4 * np.median(error)
    return _kabsch(earlier[sound], later[sound])[0]


def _turn_by_neighbours(earlier: Cloud, later: Cloud, guess: np.ndarray) -> Float[np.ndarray, "3 3"]:
    """Iterated closest points. No turn at all, if the nuclei have moved too far to be known again."""
    tree, later = search_tree(earlier), later[some_rows(len(later), FOLLOWED_NUCLEI)]
    turn, shift = guess, np.zeros(3)
    for _ in range(ROUNDS):
        distance, rows = tree.query(later @ turn + shift)
        near = distance <= 2 * np.median(distance)
        turn, shift = _kabsch(earlier[rows[near]], later[near])
    return turn if np.median(distance) < SAME_NUCLEUS * spacing(tree) else np.eye(3)


def follow_drift(movie: Movie) -> Drift:
    clouds = movie.clouds
    centres = np.array([np.einsum("pd->d", body, dtype=float) / len(body) for body in map(without_debris, clouds)])
    turns, step = [np.eye(3)], np.eye(3)
    for n in range(1, len(clouds)):
        parents = np.zeros(0, int) if movie.parents is None else movie.parents[movie.starts[n] : movie.starts[n + 1]]
        linked = np.flatnonzero(parents >= movie.starts[n - 1])
        if len(linked) >= max(MIN_FOLLOWED, len(clouds[n]) // 4):
            linked = linked[some_rows(len(linked), 5 * FOLLOWED_NUCLEI)]
            step = _turn_by_links(movie.xyz_um[parents[linked]].astype(float), clouds[n][linked].astype(float))
        elif min(len(clouds[n - 1]), len(clouds[n])) >= MIN_FOLLOWED:
            step = _turn_by_neighbours(clouds[n - 1] - centres[n - 1], clouds[n] - centres[n], step)
        else:
            step = np.eye(3)
        turns.append(step @ turns[-1])
    return Drift(centres, np.array(turns))
