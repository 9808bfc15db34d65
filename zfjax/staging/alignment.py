"""Matching the frames of two movies, from their invariant descriptions alone."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from zfjax.errors import InputError
from zfjax.io.frames import Frames
from zfjax.kernels.launches import compute_each
from zfjax.ops.clouds import rms_radius
from zfjax.ops.even_rows import evenly
from zfjax.ops.views import cloud_views
from zfjax.staging.drift import without_debris
from zfjax.staging.time_warp import NoMatch, fit_warp

MIN_FRAMES = 8
# Longer movies are described at this many frames, and the rest follow from the curve.
MAX_FRAMES = 400
POINTS, ANCHORS, UNITS = 4096, 256, 96
# Neighbouring frames average out each other's sampling noise, so a long movie needs fewer views of each.
MAX_VIEWS, VIEWS_PER_MOVIE, VARIED_FRAMES = 4, 360, 90
STRETCH, MIN_DETECTED = 0.15, 0.5
OUTSIDE, UNLIKE = "outside the stages that the reference covers", "unlike the frame that it should match"


def require_movie(frames: Frames) -> None:
    if not frames.are_clouds:
        raise InputError(
            f"{frames.name}: aligning takes nuclei, not images. `zfjax.find_nuclei` finds them in a stack."
        )
    if frames.index.embryo.nunique() > 1 or len(frames.inputs) < MIN_FRAMES:
        raise InputError(f"{frames.name}: aligning takes one movie of at least {MIN_FRAMES} frames. Give such a file.")
    if not any(rms_radius(cloud) > 0 for cloud in frames.inputs):
        raise InputError(f"{frames.name}: each frame has one nucleus. Give a movie of whole embryos.")


def describe_movies(
    reference: list[np.ndarray], movie: list[np.ndarray], seed: int
) -> tuple[
    Float[np.ndarray, "reference traits"],
    Int[np.ndarray, " some"],
    Float[np.ndarray, "some views traits"],
    Float[np.ndarray, "movie traits"],
]:
    """Traits of the reference, some of its rows and stretched and thinned views of those, and the movie's.

    A trait is the mean over anchors of a feature, or of a random soft threshold on a few features.
    """
    rng = np.random.default_rng(seed)

    def views(clouds: list[np.ndarray], detected: list[float], stretch: float) -> list[np.ndarray]:
        return list(cloud_views(clouds, detected, POINTS, stretch, int(rng.integers(2**30)), ANCHORS, few=True))

    def plain_views(clouds: list[np.ndarray]) -> list[np.ndarray]:
        return views(clouds, [1.0] * min(MAX_VIEWS, -(-VIEWS_PER_MOVIE // len(clouds))), 0.0)

    own = plain_views(reference)
    sample = np.concatenate([features[0] for features in own])
    centre, scale = sample.mean(0), sample.std(0) + 1e-6
    mixing = np.float32(rng.normal(size=(len(centre), UNITS)) * (rng.random((len(centre), UNITS)) < 0.1) * 0.6)
    bias = rng.standard_normal(UNITS, np.float32)

    def traits(frames: list[np.ndarray]) -> np.ndarray:
        standard = ((features - centre) / scale for features in frames)
        return np.array([np.hstack([x.mean(1), np.tanh(x @ mixing + bias).mean(1)]) for x in standard], float)

    rows = evenly(len(reference), VARIED_FRAMES)
    varied = views([reference[n] for n in rows], list(np.linspace(MIN_DETECTED, 1, MAX_VIEWS)), STRETCH)
    return traits(own).mean(1), rows, traits(varied), traits(plain_views(movie)).mean(1)


def _unstretched(clouds: list[np.ndarray]) -> list[np.ndarray]:
    """Under the one map that makes the movie as a whole equally wide in every direction."""
    shapes = [np.cov(cloud.T) for cloud in clouds if len(cloud) > 3]
    variances, axes = np.linalg.eigh(sum((shape / (shape.trace() + 1e-30) for shape in shapes), 1e-6 * np.eye(3)))
    return [cloud @ (axes / np.sqrt(variances)) for cloud in clouds]


def align_movies(reference: Frames, movie: Frames, seed: int = 0, any_stretch: bool = False) -> pd.DataFrame:
    """`frame`, `reference_frame` (which never falls), each frame's own `unsmoothed` match, and `flag`.

    With `any_stretch`, the two embryos' average proportions are not compared.
    """
    known, other = (frames.take(evenly(len(frames.inputs), MAX_FRAMES)) for frames in (reference, movie))
    known_frames, frames = known.index.frame.to_numpy(float), other.index.frame.to_numpy(float)
    sides = [list(compute_each(without_debris, side.inputs, "Removing debris")) for side in (known, other)]
    if any_stretch:
        sides = [_unstretched(clouds) for clouds in sides]
    try:
        warp = fit_warp(known_frames, frames, *describe_movies(sides[0], sides[1], seed))
    except NoMatch as why:
        raise InputError(f"{movie.name}: {str(why).format(reference.name)}") from None
    every = movie.index.frame.to_numpy()
    matched, slack = np.interp(every, frames, warp.matched), 0.01 * np.ptp(known_frames)
    outside = (matched < known_frames[0] - slack) | (matched > known_frames[-1] + slack)
    return pd.DataFrame(
        {
            "frame": every,
            "reference_frame": matched.clip(known_frames[0], known_frames[-1]).round(2),
            "unsmoothed": pd.Series(warp.alone, frames).reindex(every).to_numpy(),
            "flag": np.select([outside, np.isin(every, frames[warp.unlike])], [OUTSIDE, UNLIKE], ""),
        }
    )
