"""Descriptions of a cloud that no rotation, mirroring, shift or change of scale alters.

A few anchor nuclei are each described by where they sit in the cloud's own moments, and by the
density, offset and flatness of their neighbourhood at several scales. Densities are shares of the
cloud, so they do not count nuclei.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from zfjax.ops import device
from zfjax.ops.clouds import random_stretch, sample_rows

# Widths of the neighbourhoods, in RMS radii. Each is half the one before.
SCALES = (0.64, 0.32, 0.16, 0.08)
NEAREST = 4
FEATURES = 6 + 8 * len(SCALES) + NEAREST


def anchor_features(
    points: Float[Array, "points 3"], present: Bool[Array, " points"], anchors: Int[Array, " anchors"]
) -> Float[Array, "anchors features"]:
    with jax.default_matmul_precision("highest"):
        share = present / present.sum()
        x = points - (share @ points)[None]
        x = x * jax.lax.rsqrt(share @ (x * x).sum(1) + 1e-30)
        covariance = (x * share[:, None]).T @ x
        skew = (share * (x * x).sum(1)) @ x
        a = x[anchors]
        long_way = a @ covariance
        thin_way = 0.3 * a @ _inverse(covariance + 0.01 * jnp.eye(3))
        features = [
            _dot(a, a),
            _dot(a, long_way),
            _dot(long_way, long_way),
            _dot(a, thin_way),
            a @ skew,
            long_way @ skew,
        ]

        # Points run along the first axis, where a CPU reduces fastest.
        squared = sum((x[:, None, axis] - a[None, :, axis]) ** 2 for axis in range(3))
        squared = jnp.where(present[:, None], squared, 1e3)
        moments = jnp.hstack([share[:, None], x * share[:, None], _outer(x, x).reshape(-1, 9) * share[:, None]])
        kernel = jnp.exp(squared * (-0.5 / SCALES[0] ** 2))
        for scale in SCALES:
            sums = (moments.T @ kernel).T
            mean, second = sums[:, 1:4] / sums[:, :1], (sums[:, 4:] / sums[:, :1]).reshape(-1, 3, 3)
            offset, spread = (mean - a) / scale, (second - _outer(mean, mean)) / scale**2
            features += [
                jnp.log(sums[:, 0]),
                jnp.sqrt(_dot(offset, offset)),
                _dot(offset, a),
                _dot(offset, long_way),
                jnp.trace(spread, axis1=1, axis2=2),
                jnp.sqrt((spread * spread).sum((1, 2))),
                (spread * _outer(a, a)).sum((1, 2)),
                (spread * covariance[None]).sum((1, 2)),
            ]
            kernel = jnp.square(jnp.square(kernel))

        # Sisters lie close together for a while after each division.
        floor = jnp.zeros(len(anchors))
        for _ in range(NEAREST):
            floor = jnp.where(squared > floor[None] * 1.0001 + 1e-12, squared, 16).min(0)
            features.append(jnp.log(floor + 1e-4))
        return jnp.stack(features, 1)


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1)


def _outer(a: Array, b: Array) -> Array:
    return a[:, :, None] * b[:, None, :]


def _inverse(symmetric: Array) -> Array:
    cofactors = jnp.cross(jnp.roll(symmetric, -1, 0), jnp.roll(symmetric, -2, 0))
    return cofactors / _dot(symmetric[0], cofactors[0])


def _deformed(key: PRNGKeyArray, points: Float[Array, "points 3"], stretch: Array, bend: Array) -> Array:
    """Bent and stretched, as one embryo is against another. A model then cannot tell embryos apart by their shape."""
    quadratic = (
        jax.random.normal(jax.random.fold_in(key, 2), (9, 3))
        * bend
        * jax.lax.rsqrt(_dot(points, points).mean() + 1e-30)
    )
    with jax.default_matmul_precision("highest"):
        return (points + _outer(points, points).reshape(-1, 9) @ quadratic) @ random_stretch(key, stretch)


@functools.partial(device.compiled, static_argnames=("size", "anchors"))
def view_features(
    key: PRNGKeyArray,
    cloud: Float[Array, "room 3"],
    count: Int[Array, ""],
    views: Int[Array, " views"],
    detected: Float[Array, " views"],
    stretch: Float[Array, ""],
    bend: Float[Array, ""],
    *,
    size: int,
    anchors: int,
) -> Float[Array, "views anchors features"]:
    """Features of the numbered random views of a padded cloud.

    Each keeps a share `detected` of the nuclei, and at most `size`. Views at the end that keep none are padding.
    """

    def one(n: Array) -> Array:
        rows_key, drop_key, anchor_key, stretch_key = jax.random.split(jax.random.fold_in(key, views[n]), 4)
        rows = sample_rows(rows_key, count, size)
        kept = jax.random.uniform(drop_key, (size,)) < detected[n] * jnp.maximum(count / size, 1)
        # A small cloud comes with repeats, of which one copy counts. At least one nucleus stays.
        present = ((rows != jnp.roll(rows, 1)) & kept).at[0].max(~(kept & (rows != jnp.roll(rows, 1))).any())
        ranks = sample_rows(anchor_key, present.sum(), anchors) + 1
        chosen = jnp.searchsorted(jnp.cumsum(present), ranks, method="scan" if device.on_cpu() else "compare_all")
        points = jnp.where(stretch > 0, _deformed(stretch_key, cloud[rows], stretch, bend), cloud[rows])
        return anchor_features(points, present, chosen)

    if not device.on_cpu():
        return jax.vmap(one)(jnp.arange(len(views)))
    blank = jnp.zeros((len(views), anchors, FEATURES))
    return jax.lax.fori_loop(0, (detected > 0).sum(), lambda n, done: done.at[n].set(one(n)), blank)
