"""Frames staged: each one's estimate, interval and flag, and each movie's curve, tempo and death."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zfjax.eggs.death import OPAQUE_BESIDE_LIVING, death_frame, signs_of_death
from zfjax.errors import InputError
from zfjax.io.frames import Frames
from zfjax.progress import only_progress_bar
from zfjax.staging.course import Course
from zfjax.staging.distributions import Distributions, central_interval
from zfjax.staging.estimates import movie_rows, time_axis
from zfjax.staging.familiarity import CUT_OFF, UNLIKE_IMAGES, has_flat_face
from zfjax.staging.movies import (
    BEYOND_RANGE,
    LEAPT,
    NEVER_DEVELOPED,
    OUT_OF_LINE,
    STEADY,
    UNEVEN,
    across_a_leap,
    decode_movie,
    describe_course,
    movie_flags,
    stalled,
    starts_past_the_range,
)
from zfjax.staging.sightings import UNREADABLE, Sighting, sight_embryos, sighting_table
from zfjax.staging.stager import Stager

DEAD = "dead"
# An egg under this size, and under half that of the training eggs, looks familiar and is staged hours off.
MIN_EGG_PX = 50
TOO_SMALL = "the egg is too small in the image, against those that the model learnt from"
FRAMES_AT_ONCE, MAX_PICTURES = 500, 4000
# A curve through fewer of a movie's frames than this share is not to be trusted.
MIN_USABLE = 0.4
STAGE_COLUMNS = ["hpf", "hpf_low", "hpf_high", "hpf_smooth", "hpf_smooth_low", "hpf_smooth_high"]
_SIGNS = ["suspect", "plainly_dead"]
MOVIE_COLUMNS = [
    "embryo", "frames", "flagged", "offset_h", "hours_per_frame", "tempo", "offset_low_h", "offset_high_h", "tempo_low",
    "tempo_high", "course", "arrested_from_frame", "dead_from_frame", "well",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Staged:
    # A row for each embryo and frame: the frames' index, `row` in it, `field`, the circle, `STAGE_COLUMNS` and `flag`.
    frames: pd.DataFrame
    movies: pd.DataFrame
    courses: dict[str, Course]  # of the movies that have one to trust, over their `time_axis`
    pictures: dict[int, np.ndarray]  # by row of `frames`


def _parts(index: pd.DataFrame) -> Iterator[np.ndarray]:
    """Rows to work on at a time. No movie is cut."""
    starts = np.flatnonzero(index.embryo != index.embryo.shift())
    yield from np.split(np.arange(len(index)), starts[1:][np.diff(starts // FRAMES_AT_ONCE) > 0])


def evenly_by_embryo(embryo: pd.Series, budget: int) -> np.ndarray:
    """Which rows to take so that each embryo has its first, its last, and as many between as `budget` allows."""
    place, count = embryo.groupby(embryo).cumcount(), embryo.groupby(embryo).transform("size")
    step = ((count - 1) / max(1, budget // embryo.nunique() - 1)).clip(lower=1)
    taken = np.rint(np.rint(place / step) * step) == place
    return (taken & (taken.cumsum() <= budget)).to_numpy()


def stage_frames(frames: Frames, stager: Stager) -> Staged:
    if frames.are_clouds != (stager.model.takes == "clouds"):
        wanted = "images" if frames.are_clouds else "nuclei clouds, which `zfjax.find_nuclei` finds in stacks"
        raise InputError(f"{frames.name}: this {stager.model.name} model takes {wanted}. Give those, or another model.")
    pictured, tables, movies, courses = evenly_by_embryo(frames.index.embryo, MAX_PICTURES), [], [], dict[str, Course]()
    with only_progress_bar("Staging", "frame", len(frames.index)) as bar:
        for rows in _parts(frames.index):
            part = frames.take(rows)
            sightings = sight_embryos(part, stager, pictured[rows], bar.update)
            table, own_movies, own_courses = _decoded(sightings, part.index, stager)
            kept = table.index[table.picture.notna()]
            if len(kept) > (budget := max(pictured[rows].sum(), MAX_PICTURES * len(rows) // len(pictured))):
                table.loc[kept[~evenly_by_embryo(table.embryo[kept], budget)], "picture"] = None  # many eggs to a frame
            tables.append(table.assign(row=rows[table.row]))
            movies += own_movies
            courses |= own_courses
    table = pd.concat(tables, ignore_index=True)
    if table.flag.str.startswith(UNREADABLE).all():
        raise InputError(table.flag[0].removeprefix(f"{UNREADABLE}: "))
    summary = pd.DataFrame(movies, columns=MOVIE_COLUMNS)
    for embryo in _mark_dead_throughout(table):
        own = summary.embryo == embryo
        summary.loc[own, ["course", "arrested_from_frame"]] = "", np.nan
        summary.loc[own, "dead_from_frame"] = table.frame[table.embryo == embryo].min()
    if (stuck := _left_behind(table, summary, stager.hpf_range)).any():
        summary.loc[stuck, "course"] = NEVER_DEVELOPED
        summary.loc[stuck, "arrested_from_frame"] = summary.embryo.map(table.groupby("embryo").frame.min())
    summary = summary.astype({"arrested_from_frame": "Int64", "dead_from_frame": "Int64"})
    return Staged(table.drop(columns="picture"), summary, courses, table.picture.dropna().to_dict())


def _decoded(
    sightings: list[Sighting], index: pd.DataFrame, stager: Stager
) -> tuple[pd.DataFrame, list[dict[str, Any]], dict[str, Course]]:
    table = sighting_table(sightings, index)
    sightings, table = [sightings[n] for n in table.index], table.reset_index(drop=True)
    table["picture"] = pd.Series([one.thumbnail if one.input is None else one.input for one in sightings], dtype=object)
    table[STAGE_COLUMNS], table[_SIGNS], table["likeness"] = np.nan, False, 0.0
    read = np.array([one.outputs is not None for one in sightings])
    seen, movies, courses = table[read].reset_index(drop=True), {}, dict[str, Course]()
    if len(seen):
        clouds = list(seen.picture) if stager.model.takes == "clouds" else []
        outputs = np.array([one.outputs for one in sightings if one.outputs is not None])
        hpf, distributions = stager.distributions(outputs, clouds, seen)
        low, high = central_interval(distributions, hpf)
        seen[STAGE_COLUMNS[:3]] = np.column_stack([hpf, low, high])
        if stager.finds_eggs:
            likeness = stager.likeness_to_dead(outputs)
            seen["likeness"] = 0.0 if likeness is None else likeness
            signs = signs_of_death(likeness, seen.strange.ne("").to_numpy(), seen.opacity.to_numpy())
            table.loc[read, _SIGNS] = seen[_SIGNS] = np.column_stack(signs)
            seen["strange"] = seen.strange.mask(seen.suspect, UNLIKE_IMAGES)
            least_px = min(MIN_EGG_PX, stager.trained_on.get("egg_px", 0) / 2)
            seen["strange"] = seen.strange.mask(2 * seen.radius < least_px, TOO_SMALL)
        within = (high >= stager.hpf_range[0]) & (low <= stager.hpf_range[1])
        seen["flag"] = seen.flag.where(seen.flag != "", seen.strange.where((seen.strange != "") | within, BEYOND_RANGE))
        stages, flags = seen[STAGE_COLUMNS].to_numpy(copy=True), seen.flag.to_numpy(object, copy=True)
        for rows in movie_rows(seen):
            name = seen.embryo[rows[0]]
            stages[rows], flags[rows], movies[name], course = _one_movie(
                seen.iloc[rows], distributions.take(rows), stager
            )
            courses |= {name: course} if course else {}
        table.loc[read, STAGE_COLUMNS], table.loc[read, "flag"] = stages, flags
    summaries = []
    for rows in movie_rows(table):
        movie = table.iloc[rows]
        found = {"course": ""} | movies.get(name := movie.embryo.iloc[0], {})
        table.loc[rows[movie.frame >= found.get("dead_from_frame", np.inf)], "flag"] = DEAD
        flagged = int((table.flag[rows] != "").sum())
        summaries.append(found | {"embryo": name, "well": movie.well.iloc[0], "frames": len(rows), "flagged": flagged})
    return table, summaries, courses


def _one_movie(
    movie: pd.DataFrame, distributions: Distributions, stager: Stager
) -> tuple[np.ndarray, np.ndarray, dict[str, Any], Course | None]:
    """Its `STAGE_COLUMNS`, its flags, its row of `MOVIE_COLUMNS`, and its course if that can be trusted."""
    stages, flags = movie[STAGE_COLUMNS].to_numpy(copy=True), movie.flag.to_numpy(object, copy=True)
    frame, time, hpf_range, found = movie.frame.to_numpy(), time_axis(movie), stager.hpf_range, dict[str, Any]()
    alive = np.ones(len(movie), bool)
    if death := death_frame(*(movie[name].to_numpy() for name in (*_SIGNS, "opacity", "likeness"))):
        alive[death:], stages[death:], flags[death:], found["dead_from_frame"] = False, np.nan, DEAD, frame[death]
    if (usable := flags == "").sum() < 2:
        stages[usable, 3:] = stages[usable, :3]
        return stages, flags, found, None
    decoded = decode_movie(distributions, time, usable, hpf_range, stager.intervals.shared_error)
    on_clock = np.array_equal(movie.clock_h, time)
    if on_clock and (leapt := usable & across_a_leap(decoded, time)).any() and (usable & ~leapt).sum() >= 2:
        flags[leapt], usable = LEAPT, usable & ~leapt
        decoded = decode_movie(distributions, time, usable, hpf_range, stager.intervals.shared_error)
    by_movie = movie_flags(decoded, stages[:, 1], stages[:, 2], hpf_range)
    if starts_past_the_range(distributions.take(usable), decoded, np.ptp(time) if on_clock else np.nan, hpf_range):
        by_movie = np.full(len(time), BEYOND_RANGE)
    # A natural edge is flat for a moment at most, which an arrested embryo might keep.
    may_be_cut = stager.model.takes == "clouds" and not stager.trained_on.get("cut_off")
    if may_be_cut and np.ptp(decoded.hpf) > 0.2 * np.ptp(hpf_range) and has_flat_face(list(movie.picture)):
        by_movie = np.where(by_movie == "", CUT_OFF, by_movie.astype(object))
    flags = np.where(usable | (alive & (by_movie == BEYOND_RANGE) & (flags == UNLIKE_IMAGES)), by_movie, flags)
    good = np.flatnonzero(flags == "")
    if not len(good):
        return stages, flags, found | {"course": "backwards" if decoded.course.slopes[0] < 0 else ""}, None
    shown = slice(good[0], good[-1] + 1)
    stages[shown, 3:] = (decoded.hpf + np.array([[0], [-1], [1]]) * decoded.reach_h).T[shown]
    if len(good) < max(2, MIN_USABLE * (alive & (flags != BEYOND_RANGE)).sum()):
        return stages, flags, found, None
    first, last = good[[0, -1]]
    within = decoded._replace(hpf=decoded.hpf[shown], frame_reach_h=decoded.frame_reach_h[shown])
    found["course"], arrest = describe_course(within, time[shown], on_clock, hpf_range)
    found["arrested_from_frame"] = frame[np.abs(time - arrest).argmin()] if np.isfinite(arrest) else np.nan
    rise, rise_reach = decoded.hpf[last] - decoded.hpf[first], np.hypot(*decoded.reach_h[[first, last]])
    hours = time[last] - time[first] if on_clock else np.nan
    found |= {"hours_per_frame": rise / (frame[last] - frame[first]), "tempo": rise / hours}
    found |= {"tempo_low": max(rise - rise_reach, 0) / hours, "tempo_high": (rise + rise_reach) / hours}
    offset, reach = decoded.hpf[0], decoded.reach_h[0]
    found |= {"offset_h": offset, "offset_low_h": offset - reach, "offset_high_h": offset + reach}
    return stages, flags, found, decoded.course


def _mark_dead_throughout(table: pd.DataFrame) -> list[str]:
    """Eggs that were never seen alive are told by their look, or by the living. It returns those with movies."""
    living = table.opacity[table.flag.isin(["", OUT_OF_LINE])].median()
    dead = table.plainly_dead | (table.suspect & (table.opacity > OPAQUE_BESIDE_LIVING * living))
    if not dead.any():
        return []
    seen = dead[table.opacity.notna()].groupby(table.embryo)
    throughout = seen.agg(lambda own: own.iloc[:2].all() and own.mean() >= 0.8).astype(bool)
    dead = dead.where(~table.timed, table.embryo.isin(throughout.index[throughout]))
    table.loc[dead, STAGE_COLUMNS], table.loc[dead, "flag"] = np.nan, DEAD
    return table.embryo[dead & table.timed].unique().tolist()


def _left_behind(table: pd.DataFrame, movies: pd.DataFrame, hpf_range: tuple[float, float]) -> pd.Series:
    """Movies with no clock that never develop, in the time that the other eggs of their field show to have passed."""
    good = table[table.flag == ""].assign(width=table.hpf_high - table.hpf_low).groupby("embryo")
    own = movies.join(good.agg(field=("field", "first"), span=("frame", np.ptp), width=("width", "median")), "embryo")
    hours_per_frame = own.hours_per_frame.astype(float)
    due_h = hours_per_frame.groupby(own.field).transform("quantile", 0.75) * own.span
    stuck = stalled(own.offset_h.astype(float), hours_per_frame * own.span, due_h, own.width, hpf_range)
    return stuck & own.tempo.isna() & own.course.isin([STEADY, UNEVEN])
