"""From a model's outputs to distributions over stages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from zfjax.models.model import Model
from zfjax.models.views import Variables
from zfjax.staging.counts import CountEvidence, KnownCounts
from zfjax.staging.distributions import Binned, Distributions, PerFrame, Scattered
from zfjax.staging.intervals import Intervals
from zfjax.training.objectives import Regression

# A frame's temperature grows with this power of its distance from the training data.
WIDENING = 2.0


def movie_rows(index: pd.DataFrame) -> list[Int[np.ndarray, " frames"]]:
    """The places in `index` of each movie's frames."""
    timed = np.flatnonzero(index.timed)
    return [timed[rows] for rows in index.iloc[timed].groupby("embryo", sort=False).indices.values()]


def time_axis(movie: pd.DataFrame) -> PerFrame:
    """A movie's clock hours or, if it has none, its frame numbers."""
    clock_h = movie.clock_h.to_numpy(float)
    return clock_h if np.isfinite(clock_h).all() and (np.diff(clock_h) > 0).all() else movie.frame.to_numpy(float)


class Answers(NamedTuple):
    """What a model says of some frames, before calibration."""

    hpf: PerFrame
    histograms: Binned | None = None
    distance: PerFrame | None = None

    def calibrated(self, intervals: Intervals, usual_distance: float | None) -> Distributions:
        if self.histograms is None:
            return Scattered(self.hpf, intervals.half_width(self.hpf))
        farther = 1 if self.distance is None else (self.distance / usual_distance).clip(1, 2)
        return self.histograms.tempered(intervals.temperature * farther**WIDENING)


def read_answers(
    model: Model,
    variables: Variables,
    outputs: Float[np.ndarray, "frames *outputs"],
    known_counts: KnownCounts | None,
    clouds: Sequence[np.ndarray],
    index: pd.DataFrame,
) -> Answers:
    """With `known_counts`, each movie of `index` has one rate of detection, and so has each still."""
    if (readout := model.pipeline.histogram) is None:
        return Answers(np.asarray(Regression(model).answers(variables.state, outputs), float))
    scale = np.asarray(variables.state["hpf_scale"], float)
    edges_hpf = scale[0] + scale[1] * readout.edges(outputs)
    histograms = Binned(edges_hpf, readout.logits(outputs.astype(float)), readout.clean_temperature)
    if known_counts is not None:
        evidence, counts = CountEvidence(known_counts, histograms.edges_hpf), np.array([len(c) for c in clouds], float)
        for rows in [*movie_rows(index), *np.flatnonzero(~index.timed)[:, None]]:
            histograms.log_mass[rows] = evidence.joined(histograms.take(rows), counts[rows]).log_mass
    return Answers(histograms.quantile(0.5), histograms, outputs[:, -1] if readout.with_distance else None)
