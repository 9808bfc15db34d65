"""The affine maps that lay one embryo on another at a few key frames, as one smooth course.

A map's score is how likely each cloud is under the other's density. Between whitened clouds an affine map is nearly a
rotation, so only three angles are searched, and all twelve numbers are then refined. Points are columns.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial.transform import Rotation

from zfjax.kernels import device
from zfjax.kernels.launches import compute_each, poses_at_once
from zfjax.ops.clouds import inverse_3x3
from zfjax.ops.density import Density, grid_density, log_density, spread_along_sheet

# The starts lie about 10° apart. All are scored on a few points, and the best on more.
STARTS, START_POINTS = 6144, 192
KEPT_STARTS, KEPT_POINTS, QUICK_POINTS = 384, 2048, 768
STEPS, BATCH_POINTS, LEARNING_RATE = 96, 1024, 0.035
# In units of the mean score: the price of changes in the rate of turning, and in the stretch.
JOLT_PRICE, STRETCH_PRICE = 0.02, 1.0
PROBE_DEGREES = (45, 90, 180, 270, 315)

Matrices = Float[np.ndarray, "keys 3 3"]


class Embryo(NamedTuple):
    """One embryo's key frames, each whitened on its own principal axes. Every field has the keys in front."""

    points: Any  # 3, room: in random order, and repeated to fill the room
    weights: Any  # room: 1 over the number of a point's copies
    density: Density
    axes: Any  # 3, 3: the rotation from the whitened axes to the embryo's
    sizes: Any  # 3: standard deviations along them


class Course(NamedTuple):
    """Between the centred clouds, at each key frame."""

    linear: Matrices
    shift: Float[np.ndarray, "keys 3"]
    whitened: Matrices  # `linear`, between the whitened clouds
    score: float


def describe_embryo(
    clouds: Sequence[np.ndarray], blurs: Sequence[float], as_sheet: bool, room: int, seed: int
) -> Embryo:
    """From centred clouds, and the width of a nucleus in each one's density."""

    def describe(key: int) -> Embryo:
        cloud, rng = clouds[key], np.random.default_rng([seed, key])
        variances, axes = np.linalg.eigh(cloud.T @ cloud / len(cloud))
        axes, sizes = axes * np.linalg.det(axes), np.sqrt(np.maximum(variances, 1e-4 * variances[-1]))
        rows, whiten = np.resize(rng.permutation(len(cloud)), room), np.float32(axes / sizes)
        density = grid_density((spread_along_sheet(cloud, rng) if as_sheet else cloud) @ whiten, blurs[key] / sizes)
        return Embryo((cloud[rows] @ whiten).T, 1 / np.bincount(rows)[rows], density, axes, sizes)

    described = compute_each(describe, range(len(clouds)), "Describing key frames")
    return jax.tree.map(lambda *parts: np.array(parts, np.float32), *described)


def _at_key(embryos: tuple[Embryo, Embryo], key: int) -> tuple[Embryo, Embryo]:
    return jax.tree.map(lambda part: part[key], embryos)


def _some_points(embryo: Embryo, first: Array | int, count: int) -> Embryo:
    room = embryo.weights.shape[-1]
    take = functools.partial(
        jax.lax.dynamic_slice_in_dim, start_index=first % room, slice_size=min(count, room), axis=-1
    )
    return embryo._replace(points=take(embryo.points), weights=take(embryo.weights))


def _times(matrix: Float[Array, "3 3"], xyz: Float[Array, "3 points"]) -> Float[Array, "3 points"]:
    """Written out, since a library's product is slow on three rows."""
    return matrix[:, :1] * xyz[:1] + matrix[:, 1:2] * xyz[1:2] + matrix[:, 2:] * xyz[2:]


def _rotation(vector: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """Cayley's formula: about `vector`, and for small angles by its length."""
    cross = jnp.cross(jnp.eye(3), vector[None])
    return jnp.eye(3) + (cross + cross @ cross / 2) / (1 + vector @ vector / 4)


def _log_densities(
    reference: Embryo, movie: Embryo, linear: Array, inverse: Array, shift: Array, rough: bool = False
) -> list[Array]:
    """Of the reference's points and of the movie's, each among the other's. The map is between whitened clouds."""
    return [
        log_density(movie.density, _times(inverse, reference.points - shift[:, None]), rough),
        log_density(reference.density, _times(linear, movie.points) + shift[:, None], rough),
    ]


def _score(reference: Embryo, movie: Embryo, linear: Array, inverse: Array, shift: Array, rough: bool = False) -> Array:
    """Taken both ways, so that shrinking one embryo into the other's densest part gains nothing."""
    there, back = _log_densities(reference, movie, linear, inverse, shift, rough)
    return (jnp.average(there, weights=reference.weights) + jnp.average(back, weights=movie.weights)) / 2


@functools.partial(device.compiled, static_argnames="points")
@jax.default_matmul_precision("highest")
def _score_turns(reference: Embryo, movie: Embryo, turns: Float[Array, "turns 3 3"], *, points: int) -> Array:
    some = _some_points(reference, 0, points), _some_points(movie, 0, points)
    whitened = reference.axes.T[None] @ turns @ movie.axes[None]
    batch, rough = poses_at_once(len(turns)), points == START_POINTS
    return jax.lax.map(lambda turn: _score(*some, turn, turn.T, jnp.zeros(3), rough), whitened, batch_size=batch)


def even_rotations(count: int) -> Float[np.ndarray, "count 3 3"]:
    """Spread over all rotations by Alexa's super-Fibonacci spiral (2022)."""
    steps = np.arange(count) + 0.5
    inner, outer = np.sqrt(steps / count), np.sqrt(1 - steps / count)
    a, b = 2 * np.pi * steps / np.sqrt(2), 2 * np.pi * steps / 1.533751168755204
    quaternions = np.stack([inner * np.sin(a), inner * np.cos(a), outer * np.sin(b), outer * np.cos(b)], 1)
    return Rotation.from_quat(quaternions).as_matrix().astype(np.float32)


def candidate_turns(
    reference: Embryo, movie: Embryo, quick: bool = False
) -> tuple[Float[np.ndarray, "keys kept 3 3"], Float[np.ndarray, "keys kept"]]:
    """Each key frame's most promising rotations, and their scores."""
    keys, starts = np.arange(len(reference.axes)), even_rotations(STARTS)

    def scores(turns: np.ndarray, points: int) -> np.ndarray:
        def of_key(key: int) -> Array:
            return _score_turns(*_at_key((reference, movie), key), turns[key], points=points)

        return np.array(list(compute_each(of_key, keys, "Trying turns")))

    rough = scores(np.broadcast_to(starts, (len(keys), *starts.shape)), START_POINTS)
    # Half are the best for the frames nearby. Half are the best for the whole movie, so that a steady course exists.
    pooled = np.exp(-0.5 * ((keys[:, None] - keys) / 1.5) ** 2) @ rough
    pooled[:, np.argsort(-rough.sum(0))[: KEPT_STARTS // 2]] = np.inf
    kept = starts[np.argsort(-pooled, axis=1)[:, :KEPT_STARTS]]
    return kept, scores(kept, QUICK_POINTS if quick else KEPT_POINTS)


def cheapest_course(
    turns: Float[np.ndarray, "keys kept 3 3"], scores: Float[np.ndarray, "keys kept"], turn_price: float
) -> Matrices:
    """One turn for each key frame, by Viterbi's algorithm."""
    costs, flat, origins = -scores / len(scores), turns.reshape(*scores.shape, 9), []
    total = costs[0]
    for key in range(1, len(scores)):
        angle = np.arccos(np.clip((flat[key] @ flat[key - 1].T - 1) / 2, -1, 1))
        through = total + turn_price * angle * (1 + 2 * angle)
        origins.append(through.argmin(1))
        total = through.min(1) + costs[key]
    course = [total.argmin()]
    for origin in origins[::-1]:
        course.append(origin[course[-1]])
    return turns[np.arange(len(scores)), course[::-1]]


def _maps(reference: Embryo, movie: Embryo, first: Array, numbers: Float[Array, "15"]) -> tuple[Array, ...]:
    """One key frame's score, its map and shift between the centred clouds, and that map between the whitened ones."""
    # Moments already give the stretch and the shift nearly, so those take smaller steps than the turn.
    stretch, shift = 0.1 * numbers[3:12].reshape(3, 3), 0.2 * numbers[12:] @ reference.axes
    linear = reference.axes.T @ (jnp.eye(3) + stretch + stretch.T) @ _rotation(numbers[:3]) @ first @ movie.axes
    unwhiten, whiten = reference.axes * reference.sizes[None], (movie.axes / movie.sizes[None]).T
    return (
        _score(reference, movie, linear, inverse_3x3(linear), shift),
        unwhiten @ linear @ whiten,
        unwhiten @ shift,
        linear,
    )


@device.compiled
@jax.default_matmul_precision("highest")
def _refine(reference: Embryo, movie: Embryo, first: Float[Array, "keys 3 3"], turn_price: Array) -> tuple[Array, ...]:
    import optax

    keys = len(first)
    # Hat functions of several widths, so that long stretches of the movie can move together.
    at = np.linspace(0, 1, keys)[:, None]
    hats = np.hstack([np.maximum(0, 1 - (n - 1) * np.abs(at - np.linspace(0, 1, n))) for n in (1, 3, 7, keys)])
    optimiser = optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, STEPS), b1=0.8, b2=0.95)

    def loss(coefficients: Array, step: Array) -> tuple[Array, tuple[Array, ...]]:
        fixed, moving = (_some_points(embryo, step * BATCH_POINTS, BATCH_POINTS) for embryo in (reference, movie))
        found = scores, linear, _, _ = jax.vmap(_maps)(fixed, moving, first, jnp.float32(hats) @ coefficients)
        change = linear[1:] @ jax.vmap(inverse_3x3)(linear[:-1])
        turning, stretching = (change - change.mT) / 2, (change @ change.mT - jnp.eye(3)[None]) / 2
        # The angle, and not its square, holds a still embryo still and yet lets one turn far.
        price = turn_price * jnp.sqrt((turning**2).sum((1, 2)) / 2 + (0.03 / keys) ** 2).sum()
        price += JOLT_PRICE * keys * (jnp.diff(turning, axis=0) ** 2).sum() / 2 + STRETCH_PRICE * (stretching**2).sum()
        return price - scores.mean(), found

    def descend(state: tuple[Array, Any], step: Array) -> tuple[tuple[Array, Any], tuple[Array, ...]]:
        gradient, found = jax.grad(loss, has_aux=True)(state[0], step)
        updates, moments = optimiser.update(gradient, state[1])
        return (state[0] + updates, moments), found

    start = jnp.zeros((hats.shape[1], 15))
    scores, *maps = jax.lax.scan(descend, (start, optimiser.init(start)), jnp.arange(STEPS))[1]
    # The last steps hardly move, and between them see every point.
    return *(steps[-1] for steps in maps), scores[-16:].mean()


def refine_course(reference: Embryo, movie: Embryo, first: Matrices, turn_price: float) -> Course:
    """The best course near the rotations `first`. A radian of turning must gain `turn_price` in the mean score."""
    linear, shift, whitened, score = jax.device_get(_refine(reference, movie, first, np.float32(turn_price)))
    return Course(linear.astype(float), shift.astype(float), whitened, float(score))


@device.compiled
def _probe(reference: Embryo, movie: Embryo, maps: Float[Array, "maps 3 3"]) -> Float[Array, " probes"]:
    """By how many standard errors each later map scores below the first."""
    values = jax.vmap(lambda linear: _log_densities(reference, movie, linear, inverse_3x3(linear), jnp.zeros(3)))(maps)
    drop, variance = jnp.zeros(()), jnp.zeros(())
    for side, weights in zip(values, (reference.weights, movie.weights), strict=True):
        drops = side[:1] - side[1:]
        mean = jnp.average(drops, 1, weights)
        drop, variance = drop + mean, variance + jnp.average((drops - mean[:, None]) ** 2, 1, weights) / weights.sum()
    return drop / jnp.sqrt(variance + 1e-12)


def firmness(reference: Embryo, movie: Embryo, course: Course) -> Float[np.ndarray, "keys 3"]:
    """How clearly, in standard errors, the fit beats every further turn about each of the reference's axes."""
    vectors = (np.eye(3)[:, None] * np.radians(PROBE_DEGREES)[:, None]).reshape(-1, 3)
    probes = np.concatenate([np.eye(3)[None], Rotation.from_rotvec(vectors).as_matrix()]).astype(np.float32)

    def of_key(key: int) -> Array:
        return _probe(*_at_key((reference, movie), key), probes @ course.whitened[key])

    return np.reshape(
        list(compute_each(of_key, range(len(course.linear)), "Testing the fit")), (-1, 3, len(PROBE_DEGREES))
    ).min(2)
