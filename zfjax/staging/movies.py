"""One movie decoded as a whole: its curve with an interval, its tempo, whether it arrests, and what to flag."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from scipy import ndimage

from zfjax.staging.course import EDGE, INDEPENDENT_FRAMES, Course, fit_course
from zfjax.staging.distributions import Distributions, PerFrame, central_interval

BEYOND_RANGE = "stage beyond the trained range"
BACKWARDS = "the movie runs backwards"
OUT_OF_LINE = "stage out of line with the rest of its movie"
LEAPT = "the stage leaps faster than an embryo develops: it may have died, turned or been swapped"
STEADY, UNEVEN, ARRESTED, NEVER_DEVELOPED = "steady", "uneven", "arrested", "never developed"
# An embryo that keeps less than this share of its pace has stalled.
STALLED = 0.25
# No embryo outruns both the clock and its own usual pace by this factor.
IMPOSSIBLE_PACE = 5.0
MIN_FRAMES_PAST, SECOND_GUESS = 8, 0.08


class Decoded(NamedTuple):
    course: Course
    hpf: PerFrame  # the course at each frame
    reach_h: PerFrame  # half its 90 % interval
    frame_reach_h: PerFrame  # the same for single frames around that time


def decode_movie(
    distributions: Distributions,
    time: PerFrame,
    usable: Bool[np.ndarray, " frames"],
    hpf_range: tuple[float, float],
    shared_error: float,
) -> Decoded:
    """From two or more usable frames. `shared_error` is the share of a frame's interval that no averaging removes."""
    own = distributions.take(usable)
    course = fit_course(own, time[usable], hpf_range)
    low, high = central_interval(own, own.quantile(0.5))
    typical = ndimage.median_filter((high - low) / 2, max(3, len(low) // 3), mode="reflect")
    frame_reach = np.interp(time, time[usable], typical)
    frames_per_knot = max(1, min(len(low), INDEPENDENT_FRAMES) / len(course.time))
    share = np.sqrt(shared_error**2 + max(0, 1 - shared_error**2) / frames_per_knot)
    return Decoded(course, course.at(time), share * frame_reach, frame_reach)


def movie_flags(decoded: Decoded, low: PerFrame, high: PerFrame, hpf_range: tuple[float, float]) -> np.ndarray:
    """What the movie shows to be wrong with frames whose own intervals are `low` to `high`."""
    earliest, latest = decoded.hpf - decoded.reach_h, decoded.hpf + decoded.reach_h
    # Where a model's answers have levelled off its frames agree, however far the embryo has gone on.
    slack = np.minimum(decoded.reach_h, EDGE * np.ptp(hpf_range))
    beyond = (decoded.hpf - slack > hpf_range[1]) | (decoded.hpf + slack < hpf_range[0])
    backwards = np.full(len(low), decoded.course.slopes[0] < 0)
    return np.select(
        [backwards, beyond, (earliest > high) | (latest < low)], [BACKWARDS, BEYOND_RANGE, OUT_OF_LINE], ""
    )


def across_a_leap(decoded: Decoded, clock_h: PerFrame) -> Bool[np.ndarray, " frames"]:
    """The frames that an impossible leap parts from the stretch in which the embryo develops most."""
    course, rises = decoded.course, np.diff(decoded.course.hpf)
    piece = np.searchsorted(course.time[1:-1], clock_h)
    usual = max(1, np.median(course.slopes[piece]))
    leaps = (course.slopes > IMPOSSIBLE_PACE * usual) & (rises > 4 * np.median(decoded.frame_reach_h))
    stretch = leaps.cumsum()
    return (leaps | (stretch != np.bincount(stretch, rises * ~leaps).argmax()))[piece]


def starts_past_the_range(
    distributions: Distributions, decoded: Decoded, elapsed_h: float, hpf_range: tuple[float, float]
) -> bool:
    """Whether a movie looks like the last trained stage from its start, and gets no farther.

    That is all that a model can say of an older embryo. `elapsed_h` is NaN with no clock.
    """
    zone, rise_h = EDGE * np.ptp(hpf_range), decoded.hpf[-1] - decoded.hpf[0]
    as_last = 1 - distributions.below(np.array([hpf_range[1] - 1.5 * zone]))[:, 0]
    if len(as_last) < MIN_FRAMES_PAST or abs(rise_h) > 3 * zone or elapsed_h < 2 * zone:
        return False
    if decoded.hpf[0] > hpf_range[1] - 1.5 * zone:
        return bool(rise_h < zone / 2 or elapsed_h > 0)
    # Much older embryos are taken for young ones, with the last stage as the second guess.
    looks_young = decoded.hpf.max() < hpf_range[1] - 4 * zone
    return bool(looks_young and (as_last[:5].mean() > 0.5 or as_last.mean() > SECOND_GUESS))


def stalled(hpf: Any, rise_h: Any, due_h: Any, telling_h: Any, hpf_range: tuple[float, float]) -> Any:
    """Whether embryos at `hpf` have stalled, if they then rose by `rise_h` where a healthy one would by `due_h`.

    That shows only if a healthy one leaves its interval, `telling_h` wide, behind, and the model's range has room.
    """
    room = hpf < hpf_range[1] - EDGE * np.ptp(hpf_range)
    return room & (due_h > telling_h) & (rise_h < np.minimum(STALLED * due_h, telling_h))


def describe_course(
    decoded: Decoded, time: PerFrame, on_clock: bool, hpf_range: tuple[float, float]
) -> tuple[str, float]:
    """What the embryo does over `time`, and the time from which it has arrested, or NaN."""
    course, telling_h = decoded.course, 2 * np.median(decoded.frame_reach_h)
    if course.slopes[0] < 0:
        return "backwards", np.nan
    rise_h, span = decoded.hpf[-1] - decoded.hpf[0], time[-1] - time[0]
    if on_clock and stalled(decoded.hpf[0], rise_h, span, telling_h, hpf_range):
        return NEVER_DEVELOPED, time[0]
    for knot, hpf in zip(course.time[1:-1], course.hpf[1:-1], strict=True):
        due_h = (hpf - course.hpf[0]) / (knot - course.time[0]) * (time[-1] - knot)
        if stalled(hpf, decoded.hpf[-1] - hpf, due_h, telling_h, hpf_range):
            return ARRESTED, knot
    return STEADY if len(course.time) == 2 else UNEVEN, np.nan
