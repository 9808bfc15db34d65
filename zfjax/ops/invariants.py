"""Descriptions of a cloud that no rotation, mirroring, shift or change of scale alters.

A few anchor nuclei are each described by where they sit in the cloud's own moments, and by the
density, offset and flatness of their neighbourhood at several scales. Densities are shares of the
cloud, so they do not count nuclei.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from zfjax.kernels.loops import parts_for_pairs
from zfjax.ops.clouds import inverse_3x3

# Widths of the neighbourhoods, in RMS radii. Each is half the one before.
SCALES = (0.64, 0.32, 0.16, 0.08)
NEAREST = 4
FEATURES = 6 + 8 * len(SCALES) + NEAREST
# Keeps the gradient of a length finite for an anchor with no neighbour.
_TINY = 1e-20


class Surroundings(NamedTuple):
    """All that the features need of a cloud, about its centroid and in RMS radii. No shape depends on its size."""

    anchors: Array  # anchors, 3
    covariance: Array  # 3, 3
    skew: Array  # 3
    moments: Array  # scales, anchors, 13: of order 0 to 2, weighted about each anchor
    nearest: Array  # anchors, NEAREST: the least squared distances


def products(xyz: Float[Array, "3 points"]) -> Float[Array, "9 points"]:
    return (xyz[:, None] * xyz[None]).reshape(9, -1)


@jax.default_matmul_precision("highest")
def surroundings(
    xyz: Float[Array, "3 points"], present: Bool[Array, " points"], anchors: Int[Array, " anchors"]
) -> Surroundings:
    share = (present / present.sum())[None]
    x = xyz - (xyz * share).sum(1, keepdims=True)
    x = x * jax.lax.rsqrt((x * x * share).sum() + 1e-30)
    moments = jnp.vstack([share, x * share, products(x) * share])
    at = x.T[anchors]

    def of_part(part: tuple[Float[Array, "3 some"], Float[Array, "13 some"]]) -> tuple[Array, Array]:
        # Points run along the first axis, where a CPU reduces fastest.
        squared = sum((part[0][axis][:, None] - at[None, :, axis]) ** 2 for axis in range(3))
        # Without the barrier, XLA makes each power another exponential.
        kernels = [jax.lax.optimization_barrier(jnp.exp(squared * (-0.5 / SCALES[0] ** 2)))]
        for _ in SCALES[1:]:
            kernels.append(jnp.square(jnp.square(kernels[-1])))
        return jnp.stack([part[1] @ kernel for kernel in kernels]), _least(jnp.asarray(squared))

    count = parts_for_pairs(len(present), len(at))
    parts = (rows.reshape(len(rows), count, -1).swapaxes(0, 1) for rows in (jnp.where(present[None], x, 1e3), moments))
    sums, nearest = jax.lax.map(of_part, tuple(parts))
    return Surroundings(
        at,
        moments[4:].sum(1).reshape(3, 3),
        (x * (x * x * share).sum(0, keepdims=True)).sum(1),
        sums.sum(0).mT,
        (_least(nearest.reshape(-1, len(at))) if count > 1 else nearest[0]).T,
    )


def _least(squared: Float[Array, "points anchors"]) -> Float[Array, "nearest anchors"]:
    """The least values above 0. Those that are nearly equal count once."""
    least = [jnp.zeros(squared.shape[1])]
    for _ in range(NEAREST):
        least.append(jnp.where(squared > least[-1][None] * 1.0001 + 1e-12, squared, 16).min(0))
    return jnp.stack(least[1:])


@jax.default_matmul_precision("highest")
def anchor_features(around: Surroundings) -> Float[Array, "anchors features"]:
    a, covariance, skew, sums, nearest = around
    along_long_axis = a @ covariance
    along_short_axis = 0.3 * a @ inverse_3x3(covariance + 0.01 * jnp.eye(3))
    placed = [
        _dot(a, a),
        _dot(a, along_long_axis),
        _dot(along_long_axis, along_long_axis),
        _dot(a, along_short_axis),
        a @ skew,
        along_long_axis @ skew,
    ]

    def at_scale(scale: Array, sums: Array) -> Array:
        mean, second = sums[:, 1:4] / sums[:, :1], (sums[:, 4:] / sums[:, :1]).reshape(-1, 3, 3)
        offset, spread = (mean - a) / scale, (second - _outer(mean, mean)) / scale**2
        features = [
            jnp.log(sums[:, 0]),
            jnp.sqrt(_dot(offset, offset) + _TINY),
            _dot(offset, a),
            _dot(offset, along_long_axis),
            jnp.trace(spread, axis1=1, axis2=2),
            jnp.sqrt((spread * spread).sum((1, 2)) + _TINY),
            (spread * _outer(a, a)).sum((1, 2)),
            (spread * covariance[None]).sum((1, 2)),
        ]
        return jnp.stack(features, 1)

    local = jax.vmap(at_scale, out_axes=1)(jnp.array(SCALES), sums).reshape(len(a), -1)
    # Sisters lie close together for a while after each division.
    return jnp.hstack([jnp.stack(placed, 1), local, jnp.log(nearest + 1e-4)])


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1)


def _outer(a: Array, b: Array) -> Array:
    return a[:, :, None] * b[:, None, :]
