"""Clouds of any size in one flat array, and random samples of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray


class CloudStore(NamedTuple):
    """Cloud `n` is `points[start[n]:][:count[n]]`."""

    points: Any
    start: Any
    count: Any  # type: ignore[assignment]

    def take(self, clouds: Int[np.ndarray, " clouds"], axis: int = 0) -> "CloudStore":
        """Those clouds, on the host, in a store whose shape depends only on how many they are."""
        room = int(self.count.max())
        rows = np.minimum(self.start[clouds, None] + np.arange(room), len(self.points) - 1)
        return CloudStore(self.points.take(rows.ravel(), axis), np.arange(len(clouds)) * room, self.count[clouds])


def padded_size(size: int, least: int = 1) -> int:
    """The next power of two, so that inputs of many sizes share a few compiled programs."""
    return max(least, 1 << (size - 1).bit_length())


def centred(cloud: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "3 points"]:
    """About its centroid, in float64. NumPy is several times faster with the points along the rows."""
    xyz = cloud.T.astype(np.float64, "C")
    xyz -= xyz.mean(1, keepdims=True)
    return xyz


def canonical(cloud: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 3"]:
    """The cloud about its centroid, innermost point first: the same for any origin and order of rows."""
    xyz = centred(cloud)
    squared = np.einsum("dp,dp->p", xyz, xyz)
    # A slight tilt orders the points that symmetry leaves equally far out.
    tilt = np.array([1.0, np.e, np.pi]) * 1e-7 * np.sqrt(squared.mean()) @ xyz
    return xyz.astype(np.float32).take(np.argsort(squared + tilt), axis=1).T


def store_clouds(clouds: Sequence[np.ndarray], padded: bool = False) -> CloudStore:
    """Canonical forms of `clouds`. Stores that are `padded` come in only a few shapes."""
    total = sum(map(len, clouds))
    count = np.zeros(padded_size(len(clouds), 512) if padded else len(clouds), np.int32)
    count[: len(clouds)] = [len(cloud) for cloud in clouds]
    start = np.cumsum(count) - count
    points = np.zeros((padded_size(total, 1 << 15) if padded else total, 3), np.float32)
    for cloud, first in zip(clouds, start, strict=False):
        points[first : first + len(cloud)] = canonical(cloud)
    return CloudStore(points, start, count)


def pad_clouds(clouds: Sequence[np.ndarray], room: int) -> Float[np.ndarray, "clouds room 3"]:
    """The clouds, each about one of its points so that float32 keeps their precision.

    Padding is NaN, so the counts need no transfer of their own.
    """
    padded = np.empty((len(clouds), room, 3), np.float32)
    for rows, cloud in zip(padded, clouds, strict=True):
        rows[: len(cloud)], rows[len(cloud) :] = cloud if cloud.dtype == np.float32 else cloud - cloud[0], np.nan
    return padded


def store_on_device(padded: Float[Array, "clouds room 3"]) -> CloudStore:
    """As `store_clouds`, for an accelerator, which sorts a cloud faster than the host can."""
    clouds, room, _ = padded.shape
    real = ~jnp.isnan(padded[..., :1])
    count = real.sum((1, 2))
    near = jnp.where(real, padded - padded[:, :1], 0)
    near -= near.sum(1, keepdims=True) / count[:, None, None]
    order = jnp.argsort(jnp.where(real, near * near, jnp.inf).sum(2), axis=1)
    points = jnp.take_along_axis(near, order[..., None], axis=1, mode="promise_in_bounds")
    return CloudStore(points.reshape(-1, 3), jnp.arange(clouds) * room, count)


def rms_radius(cloud: Float[np.ndarray, "points 3"]) -> float:
    xyz = centred(cloud)
    return float(np.sqrt(np.vdot(xyz, xyz) / len(cloud)))


def rows_from_draws(draws: Float[Array, " size_and_one"], count: Int[Array, ""]) -> Int[Array, " size"]:
    """Distinct rows of `count`, each as likely as any other; all rows, repeated, if there are fewer.

    The first of the uniform `draws` shifts equal runs of rows, and each other picks from one run, which needs no sort.
    """
    slot, size = jnp.arange(len(draws)), len(draws) - 1
    edge = slot * (count // size) + slot * (count % size) // size
    within = (draws[1:] * jnp.diff(edge)).astype(jnp.int32)
    rows = edge[:-1] + within + (draws[0] * count).astype(jnp.int32)
    # Cheaper than a remainder, and kept apart, or a gather would compute them one by one.
    return jax.lax.optimization_barrier(jnp.where(rows < count, rows, jnp.minimum(rows - count, count - 1)))


def sample_rows(key: PRNGKeyArray, count: Int[Array, ""], size: int) -> Int[Array, " size"]:
    return rows_from_draws(jax.random.uniform(key, (size + 1,)), count)


def random_rotation(key: PRNGKeyArray) -> Float[Array, "3 3"]:
    """A rotation drawn evenly from all rotations, through a unit quaternion."""
    quaternion = jax.random.normal(key, (4,))
    w, x, y, z = quaternion / jnp.linalg.norm(quaternion)
    return 2 * jnp.array(
        [
            [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
            [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
            [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
        ]
    )


def random_stretch(key: PRNGKeyArray, amount: float | Array) -> Float[Array, "3 3"]:
    """A random rotation, after which each axis is scaled by up to `amount` either way."""
    rotation_key, scale_key = jax.random.split(key)
    return random_rotation(rotation_key) * jax.random.uniform(scale_key, (1, 3), minval=1 - amount, maxval=1 + amount)


def _times(points: Float[Array, "size 3"], matrix: Float[Array, "3 3"]) -> Float[Array, "size 3"]:
    """Written out, since a library's product is slow on three columns."""
    return points[:, :1] * matrix[:1] + points[:, 1:2] * matrix[1:2] + points[:, 2:] * matrix[2:]


def inverse_3x3(matrix: Float[Array, "3 3"]) -> Float[Array, "3 3"]:
    """By cofactors, which fuse, where a library's is a call of its own."""
    cofactors = jnp.cross(jnp.roll(matrix, -1, 0), jnp.roll(matrix, -2, 0))
    return cofactors.T / (matrix[0] * cofactors[0]).sum()


def sample_cloud(
    key: PRNGKeyArray, store: CloudStore, cloud: Int[Array, ""], size: int, stretch: float | Array = 0.0
) -> Float[Array, "size 3"]:
    """`size` random points of one cloud, at a random orientation."""
    rows_key, stretch_key, rotation_key = jax.random.split(key, 3)
    points = store.points[store.start[cloud] + sample_rows(rows_key, store.count[cloud], size)]
    transform = random_rotation(rotation_key)
    if isinstance(stretch, Array) or stretch:
        transform = _times(random_stretch(stretch_key, stretch), transform)
    return _times(points, transform)


def upright(points: Float[Array, "size 3"]) -> Float[Array, "size 3"]:
    """Turned onto their principal axes, which leaves a network only flips to learn to ignore."""
    return _times(points, jnp.linalg.eigh((points.T[:, None] * points.T[None]).sum(-1))[1])


def jitter(
    key: PRNGKeyArray, points: Float[Array, "size 3"], count: Int[Array, ""], deviation: float
) -> Float[Array, "size 3"]:
    """Noise on a sample of a cloud of `count` points. Copies of one point move together."""
    size = len(points)
    noise = jax.random.uniform(key, points.shape, minval=-1, maxval=1) * (deviation * 3**0.5)
    return points + noise[jnp.arange(size) * jnp.minimum(count, size) // size]
