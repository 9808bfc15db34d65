"""A cloud's density on a grid, so that any other cloud is scored against it in a time linear in its size."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial import cKDTree

from zfjax.ops.clouds import rms_radius
from zfjax.ops.even_rows import some_rows

VOXELS = 64
# About this share of a cloud's points may lie anywhere: debris, or parts that the other embryo lacks.
STRAY = 0.05
# How far nuclei are spread along a sheet, in RMS radii, and into how many points in all.
SHEET_WIDTH, SHEET_POINTS = 0.12, 80_000


class Density(NamedTuple):
    """The logarithm of a density over that of stray points. It is 0 on the grid's faces, and beyond them."""

    log: Any  # side, side, side
    corner: Any  # 3
    voxel: Any  # 3


def spread_along_sheet(cloud: Float[np.ndarray, "points 3"], rng: np.random.Generator) -> Float[np.ndarray, "copies 3"]:
    """Copies of each nucleus, scattered within the sheet of cells about it.

    Where a nucleus lies within a blastoderm is chance, but the blastoderm's thickness tells dorsal from ventral. An
    even blur that hides the first would hide the second too.
    """
    some = cloud[rng.permutation(len(cloud))[:4096]]
    anchors = some[:256]
    near = some[cKDTree(some).query(anchors, min(len(some), max(12, len(some) // 25)))[1].reshape(len(anchors), -1)]
    near = near - near.mean(1, keepdims=True)
    normals = np.linalg.eigh(near.mT @ near)[1][:, :, 0].astype(np.float32)[cKDTree(anchors).query(cloud)[1]]
    copies = min(64, -(-SHEET_POINTS // len(cloud)))
    steps = rng.standard_normal((copies, *cloud.shape), np.float32) * np.float32(SHEET_WIDTH * rms_radius(cloud))
    return (np.float32(cloud) + steps - np.einsum("cpd,pd->cp", steps, normals)[..., None] * normals).reshape(-1, 3)


def grid_density(cloud: Float[np.ndarray, "points 3"], blur: Float[np.ndarray, "3"]) -> Density:
    """A Gaussian about every point of a whitened cloud, `blur` wide along each axis."""
    some = cloud[some_rows(len(cloud), 20_000)]
    low, high = np.quantile(some, [0.001, 0.999], axis=0) + 3 * np.stack([-blur, blur])
    voxel, fine = (high - low) / (VOXELS - 1), 2 * VOXELS
    # Points are binned at half a voxel. One product then blurs and samples an axis, and moves it to the end.
    bins = np.round(2 * (cloud - low) / voxel).astype(int)
    values = np.zeros((fine, fine, fine), np.float32)
    np.add.at(values, tuple(bins[((bins >= 0) & (bins < fine)).all(1)].T), np.float32(4**3 / STRAY / len(cloud)))
    apart = np.arange(fine)[:, None] / 2 - np.arange(VOXELS)
    for width, step in zip(blur, voxel, strict=True):
        kernel = np.exp(-0.5 * np.minimum((apart * step / width) ** 2, 40)) / (width * np.sqrt(2 * np.pi))
        values = (values.reshape(fine, -1).T @ kernel.astype(np.float32)).reshape(*values.shape[1:], VOXELS)
    return Density(np.pad(np.log1p(values[1:-1, 1:-1, 1:-1]), 1), low.astype(np.float32), voxel.astype(np.float32))


def log_density(density: Density, xyz: Float[Array, "3 points"], rough: bool = False) -> Float[Array, " points"]:
    """By linear interpolation or, if `rough`, at the nearest voxel. `map_coordinates` would check bounds."""
    position = jnp.clip((xyz - density.corner[:, None]) / density.voxel[:, None], 0, VOXELS - 1.001)
    below = (position + 0.5 * rough).astype(jnp.int32)
    first, flat = (below[0] * VOXELS + below[1]) * VOXELS + below[2], jnp.ravel(density.log)

    def between(offset: int, axis: int) -> Array:
        if axis == 3:
            return flat.at[first + offset].get(mode="promise_in_bounds", wrap_negative_indices=False)
        low, high = between(offset, axis + 1), between(offset + VOXELS ** (2 - axis), axis + 1)
        return low + (position[axis] - below[axis]) * (high - low)

    return between(0, 3 if rough else 0)
