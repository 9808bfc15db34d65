"""A movie's course: the line through its frames' distributions that is most likely, or else a rising, bent one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage, optimize

from zfjax.ops.even_rows import evenly
from zfjax.staging.distributions import Distributions, PerFrame
from zfjax.staging.time_warp import rising_path

# Frames close in time err together, so a movie of any length weighs as much as this many independent frames.
INDEPENDENT_FRAMES = 20
# The log-likelihood that each bend must gain.
BEND_COST = 5.0
MAX_BENDS = 5
WRONG_FRAMES = 0.1
# Within this share of its range from either end a model's answers level off, whatever the embryo does.
EDGE = 0.1
_BINS, _MARGIN_BINS, _COARSE, _SEARCHED_FRAMES, _FITTED_FRAMES = 320, 32, 4, 48, 400
_MIN_EARLY_FRAMES = 4


class Course(NamedTuple):
    """Straight between its knots, and beyond the first and last."""

    time: Float[np.ndarray, " knots"]
    hpf: Float[np.ndarray, " knots"]

    @property
    def slopes(self) -> Float[np.ndarray, " pieces"]:
        return np.diff(self.hpf) / np.diff(self.time)

    def at(self, time: PerFrame) -> PerFrame:
        before, after = np.minimum(time - self.time[0], 0), np.maximum(time - self.time[-1], 0)
        return np.interp(time, self.time, self.hpf) + self.slopes[0] * before + self.slopes[-1] * after


class _Evidence:
    """Each frame's log-likelihood of each stage. Time runs from 0 to 1, and stage counts bins."""

    def __init__(self, distributions: Distributions, time: PerFrame, hpf_range: tuple[float, float]) -> None:
        self.time, self.bin_h = time, (hpf_range[1] - hpf_range[0]) / _BINS
        self.first_hpf = hpf_range[0] - _MARGIN_BINS * self.bin_h
        edges = self.first_hpf + self.bin_h * (np.arange(_BINS + 2 * _MARGIN_BINS + 2) - 0.5)
        mass = ndimage.gaussian_filter1d(np.diff(distributions.below(edges)).clip(0), 1.0)
        # An embryo beyond the range is taken for one near its end, or for anything.
        zone = _MARGIN_BINS + round(EDGE * _BINS)
        for end in (mass, mass[:, ::-1]):
            floor = (end[:, :zone].mean(1, keepdims=True) + 1 / _BINS) / 2
            share = np.linspace(1, 0, _MARGIN_BINS + 1) ** 0.5
            end[:, : len(share)] += share * (floor - end[:, : len(share)])
        weight = min(1, INDEPENDENT_FRAMES / len(time))
        self.mass, self.weight = (1 - WRONG_FRAMES) * mass + WRONG_FRAMES / _BINS, weight
        self.log = weight * np.log(self.mass)

    def of(self, stage: PerFrame) -> tuple[float, PerFrame]:
        """A path's log-likelihood, and its gradient."""
        inside = stage.clip(0, self.log.shape[1] - 1.001)
        rows, left = np.arange(len(stage)), inside.astype(int)
        rise = self.log[rows, left + 1] - self.log[rows, left]
        return float((self.log[rows, left] + rise * (inside - left)).sum()), rise * (inside == stage)

    def searched_lines(self) -> list[tuple[float, float]]:
        """The ends of the best rising and of the best falling line, on a coarse grid."""
        rows = evenly(len(self.time), _SEARCHED_FRAMES)
        log = np.log(ndimage.uniform_filter1d(self.mass[rows], 2 * _COARSE))[:, ::_COARSE]
        bins, slow = log.shape[1], np.arange(0, 16.0)
        rises = np.concatenate([slow, np.geomspace(16, 8 * bins, 72)])
        rises = np.concatenate([rises, -rises])
        reach = int(rises.max()) + 1
        padded = np.pad(log.astype(np.float32), ((0, 0), (2 * reach, 2 * reach)), mode="edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, bins, axis=1)
        best = []
        # A line that crosses the range is within it at one of these times.
        pivots = np.linspace(0, 1, 5)
        shifts = np.rint(rises[:, None, None] * (self.time[rows] - pivots[:, None])).astype(int) + 2 * reach
        scores = windows[np.arange(len(rows)), shifts].sum(2)
        for half, own in zip(np.split(scores, 2), np.split(rises, 2), strict=True):
            n, pivot, stage = np.unravel_index(half.argmax(), half.shape)
            start = stage - own[n] * pivots[pivot]
            best.append((_COARSE * start, _COARSE * (start + own[n])))
        return best

    def free_path(self) -> PerFrame:
        """The most likely path that never falls (Viterbi)."""
        return rising_path(-self.log).astype(float)

    def refined(self, knots: np.ndarray, start: np.ndarray, sign: int = 1) -> tuple[float, Course]:
        """The best course with those knots near `start`: its first stage, and the rise of each piece."""
        ramps = _ramps(self.time, knots)

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.of(ramps @ values)
            return -value, -gradient @ ramps

        bounds = [(None, None)] + [(0, None) if sign > 0 else (None, 0)] * (len(knots) - 1)
        found = optimize.minimize(cost, start, jac=True, bounds=bounds, options={"maxfun": 40, "ftol": 1e-7})
        return -found.fun, Course(knots, self.first_hpf + self.bin_h * found.x.cumsum())


def _ramps(time: PerFrame, knots: np.ndarray) -> Float[np.ndarray, "frames knots"]:
    return np.column_stack([np.ones(len(time)), ((time[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)])


def _best_knots(time: PerFrame, path: PerFrame, knots: np.ndarray) -> np.ndarray:
    """One more knot, and then each moved, to follow `path` most closely."""
    candidates = time[evenly(len(time), _SEARCHED_FRAMES)][1:-1]

    def added_to(kept: np.ndarray) -> np.ndarray:
        basis = np.linalg.qr(_ramps(time, kept))[0]
        hinges = (time[:, None] - candidates).clip(0)
        hinges -= basis @ (basis.T @ hinges)
        gain = (path @ hinges) ** 2 / ((hinges**2).sum(0) + 1e-9)
        return np.union1d(kept, candidates[gain.argmax()])

    knots = added_to(knots)
    for moved in knots[1:-1] if len(knots) > 3 else ():
        knots = added_to(knots[knots != moved])
    return knots


def _through_the_ends(course: Course, hpf_range: tuple[float, float]) -> Course:
    """Without the bends at which only the model's answers level off."""
    (low, high), (time, hpf) = hpf_range, course
    inner = np.flatnonzero((hpf[1:] > low + EDGE * (high - low)) & (hpf[:-1] < high - EDGE * (high - low)))
    if not len(inner):
        return course
    kept = slice(inner[0], inner[-1] + 2)
    knots = np.concatenate([time[:1], time[kept][1:-1], time[-1:]])
    return Course(knots, Course(time[kept], hpf[kept]).at(knots))


def fit_course(distributions: Distributions, time: PerFrame, hpf_range: tuple[float, float]) -> Course:
    """For two or more frames at rising times. It falls only if the movie clearly runs backwards.

    An embryo that has passed through the range does not return, however many later frames look young again.
    """
    course, high, zone = _likeliest_course(distributions, time, hpf_range), hpf_range[1], EDGE * np.ptp(hpf_range)
    at_the_end = ndimage.median_filter(distributions.quantile(0.5), 5, mode="mirror") >= high - zone
    count = int(at_the_end.argmax()) + 1
    if count < _MIN_EARLY_FRAMES or course.at(time[count - 1 :])[[0, -1]].mean() > high:
        return course
    early = _likeliest_course(distributions.take(slice(count)), time[:count], hpf_range)
    start, arrival, end = early.at(time[[0, count - 1, -1]])
    return early if arrival > max(start + zone, high - 2 * zone) and end > high + zone else course


def _likeliest_course(distributions: Distributions, time: PerFrame, hpf_range: tuple[float, float]) -> Course:
    rows, span = evenly(len(time), _FITTED_FRAMES), time[-1] - time[0]
    evidence = _Evidence(distributions.take(rows), (time[rows] - time[0]) / span, hpf_range)
    knots = np.array([0.0, 1.0])
    rising, falling = (np.array([first, last - first]) for first, last in evidence.searched_lines())
    score, course = evidence.refined(knots, rising)
    path = evidence.free_path()
    greatest = evidence.of(path)[0]
    for bends in range(1, min(MAX_BENDS, len(rows) // 4) + 1):
        if greatest - bends * BEND_COST <= score:
            break
        knots = _best_knots(evidence.time, path, knots)
        start = np.linalg.lstsq(_ramps(evidence.time, knots), path)[0]
        bent_score, bent = evidence.refined(knots, np.concatenate([start[:1], start[1:].clip(0)]))
        if bent_score - bends * BEND_COST > score:
            score, course = bent_score - bends * BEND_COST, bent
    # The free path leaps to a wrong frame at either end, and draws a knot there that gains nothing.
    for kept in (slice(-1), slice(1, None)):
        if len(course.time) > 3:
            knots = np.r_[0, course.time[kept][1:-1], 1]
            stages = (Course(course.time[kept], course.hpf[kept]).at(knots) - evidence.first_hpf) / evidence.bin_h
            fewer_score, fewer = evidence.refined(knots, np.diff(stages, prepend=0))
            if (fewer_score := fewer_score - (len(knots) - 2) * BEND_COST) > score:
                score, course = fewer_score, fewer
    course = _through_the_ends(course, hpf_range)
    if evidence.of(falling[0] + falling[1] * evidence.time)[0] > score:
        falling_score, backwards = evidence.refined(np.array([0.0, 1.0]), falling, -1)
        course = backwards if falling_score - BEND_COST > score else course
    return Course(time[0] + span * course.time, course.hpf)
