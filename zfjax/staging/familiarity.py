"""Whether a frame looks like anything that the model was trained on, and if not, why."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from scipy.spatial.distance import cdist

from zfjax.ops.clouds import rms_radius
from zfjax.ops.even_rows import evenly
from zfjax.ops.views import cloud_views

MAX_EXAMPLES = 600
SIZE_MARGIN = 1.4
# How many times farther than almost any held-out frame a frame must lie to be flagged.
DISTANCE_MARGIN = 1.15
# The limit follows the spread among this many examples nearby, since young embryos vary more than old ones.
NEARBY = 40
# The lengths of a cloud's three axes tell most about a missing part, and would drown among the other traits.
AXES_WEIGHT, MIN_AXIS_SPREAD = 4.0, 0.035
USUAL_STRETCH = 0.03
MIN_NUCLEI = 5
UNLIKE_IMAGES = "unlike the training images: another microscope, framing, species or stage"
CUT_OFF = "cut off by the field of view"
# Living embryos from other microscopes lie up to 1.45 times as far as held-out ones.
FARTHEST = 1.5
# A flat face shows only among many nuclei, and over many frames.
MIN_NUCLEI_FOR_A_FACE, MIN_FRAMES_FOR_A_FACE, _FACE_NUCLEI = 1000, 8, 12


class DistanceLimit(NamedTuple):
    """For a model that says itself how far a frame lies from its training data."""

    usual: float
    limit: float


def limit_distance(held_out: Float[np.ndarray, " frames"]) -> DistanceLimit:
    usual = float(np.median(held_out))
    return DistanceLimit(usual, max(FARTHEST * usual, DISTANCE_MARGIN * float(np.quantile(held_out, 0.97))))


class Familiarity(NamedTuple):
    examples: Float[np.ndarray, "examples whitened"]
    whitening: Float[np.ndarray, "traits whitened"]
    limit: Float[np.ndarray, " examples"]
    radius_um: Float[np.ndarray, " 2"]  # the least and greatest RMS radius; 0 for images


def _cloud_traits(clouds: Sequence[np.ndarray], detected: float = 1.0) -> Float[np.ndarray, "frames traits"]:
    views = cloud_views(clouds, [detected] * 2, points=1024)
    shape = [np.concatenate([view.mean((0, 1)), view.std((0, 1))]) for view in views]
    variances = [np.linalg.eigvalsh(np.cov(cloud.T, bias=True)) for cloud in clouds]
    return np.column_stack([shape, 0.5 * np.log(np.clip(variances, 1e-12, None))])


def _image_traits(images: Sequence[np.ndarray]) -> Float[np.ndarray, "frames traits"]:
    """Brightness, its spread and the strength of edges, ring by ring, so that no rotation matters."""
    side = len(images[0]) // 4
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    rings = (np.hypot(x, y).ravel() * 16 // side == np.arange(8)[:, None]).astype(np.float32)
    rings /= rings.sum(1, keepdims=True)

    def traits(image: np.ndarray) -> np.ndarray:
        small = image[: 4 * side, : 4 * side].reshape(side, 4, side, 4).mean((1, 3), dtype=np.float32) / 255
        mean, square, edges = (rings @ v.ravel() for v in (small, small**2, np.hypot(*np.gradient(small))))
        return np.concatenate([mean, np.sqrt((square - mean**2).clip(0)), 4 * edges])

    return np.array([traits(image) for image in images])


def learn_familiarity(
    inputs: Sequence[np.ndarray], embryos: Shaped[np.ndarray, " frames"], are_clouds: bool
) -> Familiarity:
    """Distances are measured in units of how much one embryo differs from the nearest other."""
    rows = evenly(len(inputs), MAX_EXAMPLES)
    inputs, embryos = [inputs[n] for n in rows], embryos[rows]
    if are_clouds:  # missed nuclei are normal, and so are slightly other proportions
        rng = np.random.default_rng(0)
        varied = [cloud @ (np.eye(3) + rng.normal(0, USUAL_STRETCH, (3, 3))) for cloud in inputs]
        traits, embryos = np.vstack([_cloud_traits(inputs), _cloud_traits(varied, 0.75)]), np.tile(embryos, 2)
        radii = [rms_radius(cloud) for cloud in inputs]
    else:
        traits, radii = _image_traits(inputs), [0.0]

    def to_other_embryos(whitened: np.ndarray) -> np.ndarray:
        return np.where(embryos[:, None] == embryos, np.inf, cdist(whitened, whitened))

    spread = traits.std(0) + 1e-3
    difference = (traits - traits[to_other_embryos(traits / spread).argmin(1)]) / spread
    covariance = difference.T @ difference / len(difference)
    values, vectors = np.linalg.eigh(covariance + np.diag(0.2 * covariance.diagonal() + 1e-3))
    whitening = vectors / np.sqrt(values) / spread[:, None]
    if are_clouds:
        axis_spread = np.maximum((difference * spread)[:, -3:].std(0), MIN_AXIS_SPREAD)
        whitening = np.hstack([whitening, np.eye(len(spread))[:, -3:] * AXES_WEIGHT / axis_spread])
    examples = traits @ whitening
    apart = to_other_embryos(examples)
    usual = np.median(apart.min(1)[np.argsort(cdist(examples, examples), axis=1)[:, :NEARBY]], axis=1) + 1e-6
    limit = DISTANCE_MARGIN * np.quantile((apart / usual).min(1), 0.99) * usual
    return Familiarity(examples.astype(np.float32), whitening, limit, np.array([min(radii), max(radii)]))


def flag_unfamiliar(known: Familiarity, inputs: Sequence[np.ndarray], are_clouds: bool) -> list[str]:
    """A reason for each frame that is unlike the training data, and "" for the others."""
    traits = _cloud_traits(inputs) if are_clouds else _image_traits(inputs)
    strange = ~(cdist(traits @ known.whitening, known.examples) <= known.limit).any(1)

    def reason(frame: np.ndarray, is_strange: bool) -> str:
        if not are_clouds:
            return UNLIKE_IMAGES if is_strange else ""
        if len(frame) < MIN_NUCLEI:
            return "too few nuclei"
        radius, (least, greatest) = rms_radius(frame), known.radius_um
        if not least / SIZE_MARGIN <= radius <= greatest * SIZE_MARGIN:
            return (
                f"size unlike the training embryos (RMS radius {radius:.3g} um against {least:.3g} to {greatest:.3g}): "
                "wrong units or another species"
            )
        return "shape unlike the training embryos: part of an embryo, another species or stage" if is_strange else ""

    return [reason(frame, is_strange) for frame, is_strange in zip(inputs, strange, strict=True)]


def has_flat_face(clouds: Sequence[np.ndarray]) -> bool:
    """Whether a movie's nuclei end abruptly at a wide plane across x, y or z, in both of its halves.

    Towards a natural surface they thin out, so the outermost few lie farther apart than those behind them.
    """
    large = [cloud for cloud in clouds[:: 1 + len(clouds) // 48] if len(cloud) >= MIN_NUCLEI_FOR_A_FACE]
    if len(large) < MIN_FRAMES_FOR_A_FACE:
        return False

    def thinning(cloud: np.ndarray, axis: int, side: int) -> float:
        inwards = cloud[np.argsort(side * cloud[:, axis])[: len(cloud) // 10]]
        depth, face = np.abs(inwards[:, axis] - inwards[0, axis]), np.delete(inwards[: 3 * _FACE_NUCLEI], axis, 1)
        if np.linalg.eigvalsh(np.cov(face.T))[0] < (0.2 * rms_radius(cloud)) ** 2 or not depth[-1]:
            return np.inf
        return depth[_FACE_NUCLEI] / _FACE_NUCLEI / (depth[-1] / len(depth))

    faces = np.array([[thinning(cloud, axis, side) for axis in range(3) for side in (1, -1)] for cloud in large])
    halves = [np.median(half, axis=0) for half in np.array_split(faces, 2)]
    return bool(((np.median(faces, axis=0) < 1.45) & (np.max(halves, axis=0) < 1.7)).any())
