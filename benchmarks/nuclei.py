"""Nucleus detection on a rendered stack, beside scikit-image's `blob_log` at the same scales."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import cKDTree

from benchmarks.measuring import Bench, Figures, alone, timed
from zfjax.simulation.fluorescence import render_stack
from zfjax.simulation.gastrula import gastrula_movie

VOXEL_UM, DIAMETER_UM = (1.0, 1.0, 2.0), 8.0


def rendered_stack(shape: tuple[int, int, int], seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The animal pole of a synthetic blastula, less the nuclei that would overlap, and their true x, y, z."""
    size_um = np.array(shape[::-1]) * VOXEL_UM
    cloud = gastrula_movie(seed, frames=1, density=4).xyz_um * [1, 1, -1]
    cloud = cloud - [0, 0, cloud[:, 2].min()] + size_um * [0.5, 0.5, 0]
    cloud = cloud[((cloud > 2) & (cloud < size_um - 4)).all(1)]
    cloud = np.delete(cloud, cKDTree(cloud).query_pairs(1.1 * DIAMETER_UM, output_type="ndarray")[:, 1], axis=0)
    return render_stack(cloud, shape, VOXEL_UM, np.random.default_rng(seed), DIAMETER_UM), cloud


def centre_f1(found: np.ndarray, known: np.ndarray, reach: float) -> float:
    distance, nearest = cKDTree(known).query(found)
    return 2 * len(np.unique(nearest[distance < reach])) / (len(found) + len(known))


def _detection(side: str, shape: tuple[int, int, int]) -> Figures:
    from skimage.feature import blob_log

    from zfjax.ops.blobs import BlobShape, find_blobs

    (stack, truth), spacing, found = rendered_stack(shape), np.array(VOXEL_UM[::-1]), []

    def detect() -> np.ndarray:
        if side == "ours":
            return find_blobs(lambda *box: stack[box].astype(np.float32), shape, spacing, BlobShape(DIAMETER_UM))
        sigma = DIAMETER_UM / 2 / 3**0.5 / spacing
        return blob_log(stack / np.float32(stack.max()), sigma / 1.16, sigma * 1.16, 2, threshold=0.04)[:, :3] * spacing

    return timed(lambda: found.append(detect()), 2) | {"f1": centre_f1(found[-1][:, ::-1], truth, DIAMETER_UM / 2)}


def nuclei(bench: Bench) -> Iterator[Figures]:
    shape = (16, 96, 96) if bench.small else (64, 384, 384)
    ours, peer = (alone(_detection, side, shape) for side in ("ours", "peer"))
    yield bench.record("nuclei", f"a stack of {shape}", ours, {"scikit-image blob_log": peer})
