"""The invariant features of random views of clouds: sampled, thinned, and for training also deformed.

Compiling outlasts most of this work. So it is cut into three programs, of which only one depends on a cloud's size.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from zfjax.kernels import device
from zfjax.kernels.launches import compute_each, views_per_launch
from zfjax.kernels.loops import map_first, search_sorted
from zfjax.ops.clouds import canonical, padded_size, random_stretch, rows_from_draws, store_on_device
from zfjax.ops.invariants import Surroundings, anchor_features, products, surroundings

ANCHORS = 64
# Views of fewer points draw this many numbers all the same, and so share one program.
_MIN_DRAWN = 2048


class _Draws(NamedTuple):
    """A view's random numbers. A smaller cloud takes the first of them."""

    rows: Array
    drops: Array
    anchors: Array
    # Bent and stretched, as one embryo is against another. A model then cannot tell embryos apart by their shape.
    bend: Array
    stretch: Array


def _draw_view(key: PRNGKeyArray, view: Array, stretch: Any, bend: Any, points: int, anchors: int) -> _Draws:
    keys = jax.random.split(jax.random.fold_in(key, view), 4)
    size = max(points, anchors, _MIN_DRAWN) + 1
    rows, drops, ranks = jax.vmap(lambda key: jax.random.uniform(key, (size,)))(keys[:3])
    quadratic = jax.random.normal(jax.random.fold_in(keys[3], 2), (9, 3)) * bend
    linear = jnp.where(stretch > 0, random_stretch(keys[3], stretch), jnp.eye(3))
    return _Draws(rows, drops, ranks[: anchors + 1], quadratic.T, linear.T)


@functools.partial(device.compiled, static_argnames=("points", "anchors"))
def _draw(
    seed: Array, cloud: Array, views: Int[Array, " views"], stretch: Array, bend: Array, *, points: int, anchors: int
) -> _Draws:
    """With a `cloud` of -1, the views that any cloud gets."""
    key = jax.random.key(seed)
    key = jnp.where(cloud < 0, key, jax.random.fold_in(key, cloud))
    return jax.vmap(lambda view: _draw_view(key, view, stretch, bend, points, anchors))(views)


def _view(cloud: Float[Array, "room 3"], count: Array, size: int, draws: _Draws, detected: Any) -> Surroundings:
    """It keeps a share `detected` of the nuclei, and at most `size`."""
    rows = rows_from_draws(draws.rows[: size + 1], count)
    # A small cloud comes with repeats, of which one copy counts. At least one nucleus stays.
    present = (rows != jnp.roll(rows, 1)) & (draws.drops[:size] < detected * jnp.maximum(count / size, 1))
    present = present.at[0].max(~present.any())
    chosen = search_sorted(jnp.cumsum(present), rows_from_draws(draws.anchors, present.sum()) + 1)
    xyz = cloud[rows].T
    with jax.default_matmul_precision("highest"):
        xyz = draws.stretch @ (xyz + draws.bend @ products(xyz) * jax.lax.rsqrt((xyz * xyz).sum() / size + 1e-30))
    return surroundings(xyz, present, chosen)


@functools.partial(device.compiled, static_argnames="size")
def _look(
    cloud: Float[Array, "room 3"], count: Array, draws: _Draws, detected: Float[Array, " views"], *, size: int
) -> Surroundings:
    """Views that keep no nuclei are padding."""
    return map_first(functools.partial(_view, cloud, count, size), (detected > 0).sum(), draws, detected)


_describe = device.compiled(jax.vmap(anchor_features))


def _view_size(count: int, points: int) -> int:
    return min(points, padded_size(count, 128))


def whole_views(
    key: PRNGKeyArray, cloud: Float[Array, "nuclei 3"], views: int, points: int
) -> Float[Array, "views anchors features"]:
    """As `cloud_views` with no nucleus dropped, as one pure function."""
    store = store_on_device(cloud[None])

    def features(view: Array) -> Array:
        draws = _draw_view(key, view, 0.0, 0.0, points, ANCHORS)
        return anchor_features(_view(store.points, store.count[0], _view_size(len(cloud), points), draws, 1.0))

    return jax.vmap(features)(jnp.arange(views))


def cloud_views(
    clouds: Sequence[np.ndarray],
    detected: Sequence[float],
    points: int,
    stretch: float = 0.0,
    seed: int | None = None,
    anchors: int = ANCHORS,
    bend: float = 0.0,
    few: bool = False,
) -> Iterator[Float[np.ndarray, "views anchors features"]]:
    """Each cloud's views. With no `seed` they depend on the cloud alone, and not on its place in the list."""
    together = views_per_launch(few)
    shares = np.pad(np.array(detected, np.float32), (0, -len(detected) % together)).reshape(-1, together)
    numbers = np.arange(shares.size, dtype=np.int32).reshape(shares.shape)

    def draw(cloud: int) -> list[_Draws]:
        sizes = {"points": max(points, _MIN_DRAWN), "anchors": anchors}
        return [_draw(seed or 0, cloud, some, float(stretch), float(bend), **sizes) for some in numbers]

    common = draw(-1) if seed is None else None

    def views(n: int) -> np.ndarray:
        count = len(clouds[n])
        cloud = np.zeros((padded_size(count, 1 << 15), 3), np.float32)
        cloud[:count] = canonical(clouds[n])
        look = functools.partial(_look, jax.device_put(cloud), count, size=_view_size(count, points))
        parts = [_describe(look(*some)) for some in zip(common or draw(n), shares, strict=True)]
        return np.concatenate(jax.device_get(parts))[: len(detected)]

    return compute_each(views, range(len(clouds)), "Describing clouds", threads_per_core=2)
