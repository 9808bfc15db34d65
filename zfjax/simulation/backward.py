"""The staging paper's backward-in-time simulation of an embryo (section 2.3)."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy.spatial import cKDTree

from zfjax.cores import cpu_cores
from zfjax.errors import InputError
from zfjax.io.movie import Movie
from zfjax.kernels import device
from zfjax.kernels.launches import compute_together
from zfjax.kernels.pairing import pair_up
from zfjax.kernels.tile_counts import count_in_each
from zfjax.kernels.tile_nearest import nearest_in_tiles
from zfjax.kernels.tiles import Order, Tiles, make_tiles, tile_order
from zfjax.ops.neighbours import AnyArray, as_cloud
from zfjax.progress import log

FRACTION, RADIUS_UM, NEIGHBOURS = 0.75, 50.0, 3


class RealFrame(NamedTuple):
    """One padded frame of the real embryo."""

    xyz: Float[Array, "real 3"]
    valid: Bool[Array, " real"]
    linked: Bool[Array, " real"]
    backward: Float[Array, "real 3"]  # where each linked nucleus was one frame earlier, less where it is
    order: Order


class _Source(NamedTuple):
    """The real movie, flat, and the number of simulated objects in each frame."""

    xyz: Any
    parents: Any
    starts: Any
    frames: Any
    objects: Any


def _tiles(xyz: Array, valid: Array, order: Order) -> Tiles:
    return make_tiles(jax.lax.stop_gradient(xyz), valid, order)


def move_back(
    objects: Float[Array, "objects 3"], alive: Bool[Array, " objects"], order: Order, real: RealFrame, k: int
) -> Float[Array, "objects 3"]:
    """Equation 1, over the `k` nearest real nuclei that have a parent."""
    rows = nearest_in_tiles(_tiles(objects, alive, order), _tiles(real.xyz, real.linked, real.order), k)[1]
    rows = rows[: len(objects)].T
    found = (rows >= 0)[..., None]
    return objects + jnp.where(found, real.backward[rows], 0).sum(0) / jnp.maximum(found.sum(0), 1)


def density_difference(
    objects: Float[Array, "objects 3"], alive: Bool[Array, " objects"], order: Order, real: RealFrame, radius_um: Any
) -> Float[Array, " objects"]:
    """Equation 3; minus infinity for padding. An object is not its own neighbour."""
    own = _tiles(objects, alive, order)
    counts = count_in_each(own, [own, _tiles(real.xyz, real.valid, real.order)], jax.lax.stop_gradient(radius_um))
    simulated, observed = counts[:, : len(objects)]
    return jnp.where(alive, (simulated - 1) / alive.sum() - observed / real.valid.sum(), -jnp.inf)


def merge(
    objects: Float[Array, "objects 3"], excess: Float[Array, " objects"], count: Int[Array, ""], target: Int[Array, ""]
) -> tuple[Float[Array, "objects 3"], Int[Array, " objects"]]:
    """`target` objects from `count` (equation 2), and the row that each old object went to.

    In order of falling `excess`, each object that is still free fuses with its nearest free neighbour, at
    their midpoint. If halving is not enough, the last objects are dropped, and their children get row -1.
    """
    rows = jnp.arange(len(objects))
    partner = pair_up(*jax.lax.stop_gradient((objects, excess)), jnp.minimum(count - target, count // 2))
    survives = (rows < count) & (rows <= partner)
    new_row = (jnp.cumsum(survives) - 1)[jnp.minimum(rows, partner)]
    source = jnp.nonzero(survives, size=len(rows))[0]
    return (objects[source] + objects[partner[source]]) / 2, jnp.where(new_row < target, new_row, -1)


def _step(
    objects: Array, count: Array, real: RealFrame, earlier: RealFrame, target: Array, k: int, radius_um: Any
) -> tuple[Float[Array, "objects 3"], Int[Array, " objects"]]:
    alive = jnp.arange(len(objects)) < count
    order = tile_order(jax.lax.stop_gradient(objects), alive)
    moved = move_back(objects, alive, order, real, k)
    return merge(moved, density_difference(moved, alive, order, earlier, radius_um), count, target)


@jax.jit
def whole_frame(nuclei: Float[Array, "real 3"], backward: Float[Array, "real 3"]) -> RealFrame:
    """A frame with no padding. A displacement of NaN marks a nucleus with no parent."""
    valid, linked = jnp.ones(len(nuclei), bool), ~jnp.isnan(backward).any(1)
    order = tile_order(jax.lax.stop_gradient(nuclei), valid)
    return RealFrame(nuclei, valid, linked, jnp.where(linked[:, None], backward, 0), order)


def step_back(
    objects: AnyArray,
    nuclei: AnyArray,
    displacements: AnyArray,
    earlier_nuclei: AnyArray,
    target: int,
    *,
    radius_um: ArrayLike = RADIUS_UM,
    neighbours: int = NEIGHBOURS,
) -> tuple[Float[Array, "target 3"], Int[Array, " objects"]]:
    """One step of the backward simulation (equations 1 to 3), as a pure function for `jit`, `vmap` and `grad`.

    It returns the objects one frame earlier, and the row among them that each of `objects` came from.

    Args:
        objects: The simulated cloud, of shape (objects, 3), in µm.
        nuclei: The real nuclei of the same frame.
        displacements: For each of those, its parent's position less its own; NaN if it has no parent.
        earlier_nuclei: The real nuclei one frame earlier.
        target: How many objects to merge them into; static under `jit`. Beyond halving, objects get no parent (-1).
        radius_um: Within which density is counted.
        neighbours: How many real nuclei an object follows; static under `jit`.

    Example:
        >>> earlier, parents = zfjax.step_back(objects, now, before[links] - now, before, len(objects) - 10)
    """
    given = {"objects": objects, "nuclei": nuclei, "displacements": displacements, "earlier_nuclei": earlier_nuclei}
    own, now, backward, before = (as_cloud(name, points) for name, points in given.items())
    if len(now) != len(backward) or not 1 <= target <= len(own) or neighbours < 1:
        raise InputError(
            "Give one displacement for each nucleus, a target from 1 to the objects' number, and a neighbour."
        )
    real, earlier = whole_frame(now, backward), whole_frame(before, before)
    merged, rows = _compiled_step(own, jnp.int32(len(own)), real, earlier, jnp.int32(target), neighbours, radius_um)
    return merged[:target], rows


_compiled_step = jax.jit(_step, static_argnums=5)


def _first_objects(nuclei: np.ndarray, count: int, seeds: Sequence[int]) -> Iterator[Float[np.ndarray, "objects 3"]]:
    spacing = cKDTree(nuclei, balanced_tree=False).query(nuclei, [2], workers=cpu_cores())[0]
    # A nucleus that is alone, or detected twice, still moves a little, so that no two seeds agree.
    spacing = np.where((spacing > 0) & (spacing < np.inf), spacing, 0.1)
    for rng in map(np.random.default_rng, seeds):
        chosen, direction = rng.permutation(len(nuclei))[:count], rng.normal(size=(count, 3))
        length = rng.uniform(0, spacing[chosen] / 2)
        yield (nuclei[chosen] + direction / np.linalg.norm(direction, axis=1, keepdims=True) * length).astype("f4")


@functools.partial(device.compiled, static_argnames=("k", "real_capacity", "total"))
def _simulate(
    objects: Float[Array, "objects 3"],
    source: _Source,
    radius_um: float,
    steps: int,
    *,
    k: int,
    real_capacity: int,
    total: int,
) -> tuple[Array, Array]:
    """The whole movie in one loop. Positions and parents come out flat, and last frame first."""

    def real_frame(n: Array) -> RealFrame:
        rows = source.starts[n] + jnp.arange(real_capacity)
        valid, xyz, parent = rows < source.starts[n + 1], source.xyz[rows], source.parents[rows]
        # A link that skips frames gives its share of the way.
        parent_frame = source.frames[jnp.searchsorted(source.starts, parent, side="right", method="scan_unrolled") - 1]
        share = (source.frames[n] - source.frames[n - 1]) / jnp.maximum(source.frames[n] - parent_frame, 1)
        backward = (source.xyz[parent] - xyz) * share[:, None]
        return RealFrame(xyz, valid, valid & (parent >= 0), backward, tile_order(xyz, valid))

    def step(done: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        n, (objects, real, at, positions, parents) = last - done, carry
        count, earlier = source.objects[n], real_frame(n - 1)
        merged, row = _step(objects, count, real, earlier, source.objects[n - 1], k, radius_um)
        parents = jax.lax.dynamic_update_slice(parents, jnp.where(row >= 0, total - 1 - (at + count + row), -1), (at,))
        positions = jax.lax.dynamic_update_slice(positions, merged, (at + count, 0))
        return merged, earlier, at + count, positions, parents

    last, capacity = len(source.frames) - 1, len(objects)
    positions = jnp.zeros((total + capacity, 3)).at[:capacity].set(objects)
    first = (objects, real_frame(jnp.int32(last)), jnp.int32(0), positions, jnp.zeros(total + capacity, jnp.int32))
    *_, at, positions, parents = jax.lax.fori_loop(0, steps, step, first)
    return positions, jax.lax.dynamic_update_slice(parents, jnp.full(capacity, -1), (at,))


def simulate_movies(
    movie: Movie,
    seeds: Sequence[int],
    fraction: float = FRACTION,
    radius_um: float = RADIUS_UM,
    neighbours: int = NEIGHBOURS,
    name: str = "the movie",
) -> list[Movie]:
    """One simulation of a tracked movie for each seed, with its frame numbers and hpf."""
    if not (0 < fraction <= 1 and 0 < radius_um < np.inf and 1 <= neighbours <= 100 and min(seeds) >= 0):
        raise InputError(
            "Give `fraction` above 0 and up to 1, `radius_um` above 0, `neighbours` 1 to 100, and `seed` from 0."
        )
    if movie.parents is None or not (movie.parents >= 0).any():
        raise InputError(
            f"{name}: it has no links between frames, and the simulation moves along them. "
            "Export tracks, with id and parent_id columns or an edges table."
        )
    wanted = np.maximum(1, np.rint(fraction * movie.counts)).astype(int)
    objects = np.minimum.accumulate(wanted[::-1])[::-1]
    if (objects < 0.9 * wanted).any():
        log.warning(
            "%s: its count falls after frame %d. Objects only merge going back, so earlier frames get too few. "
            "Cut the movie there if tracking failed.",
            name,
            movie.frames[(objects / wanted).argmin()],
        )
    # float32 keeps its precision about the embryo's own centre.
    centre = movie.clouds[-1].mean(0, dtype=np.float64).astype(movie.xyz_um.dtype)
    centred = np.subtract(movie.xyz_um, centre, out=np.empty(movie.xyz_um.shape, np.float32))
    source = jax.device_put(_Source(centred, movie.parents, movie.starts, movie.frames - movie.frames[0], objects))
    first = list(_first_objects(centred[movie.starts[-2] :], objects[-1], seeds))
    del centred
    total = int(objects.sum())
    sizes = {"real_capacity": int(movie.counts.max()), "total": total}
    run = functools.partial(_simulate, source=source, radius_um=radius_um, k=neighbours, **sizes)
    whole, dry_run = (functools.partial(run, steps=steps) for steps in (len(movie.frames) - 1, 0))
    results = compute_together(whole, jax.device_put(first), "Simulating", dry_run)
    starts = np.concatenate([[0], np.cumsum(objects)])
    return [
        Movie(movie.frames, starts, positions[:total][::-1] + centre, movie.hpf, parents[:total][::-1])
        for positions, parents in results
    ]
