"""Laying one movie on another in space, once their frames are matched in time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation, Slerp

from zfjax.errors import InputError
from zfjax.io.frames import Frames
from zfjax.io.movie import Movie
from zfjax.kernels.launches import compute_each
from zfjax.ops.clouds import rms_radius
from zfjax.ops.even_rows import evenly, some_rows
from zfjax.staging import affine_course
from zfjax.staging.affine_course import Course, Embryo
from zfjax.staging.alignment import align_movies
from zfjax.staging.drift import follow_drift, search_tree, spacing, without_debris

KEY_FRAMES, QUICK_KEY_FRAMES, MIN_KEY_FRAMES, MIN_NUCLEI = 24, 8, 3, 8
# Widths of a nucleus, in spacings. The narrow one serves species whose every cell has its fixed place.
CELL_BLUR, TISSUE_BLUR, MAX_CELLS = 0.42, 1.0, 512
TISSUE_POINTS = 16384
# What a radian of turning must gain in the mean score, for an embryo that turns and for one that lies still.
FREE_TURN_PRICE, STILL_TURN_PRICE = 0.015, 0.15
# By fitting noise, a course that is free to turn gains up to about this, over the number of nuclei.
CHANCE_GAIN = 100.0
# In standard errors. Nuclei of a tissue are not independent, so more is asked there.
MIN_FIRMNESS = {CELL_BLUR: 2.0, TISSUE_BLUR: 8.0}
MIRROR_GAIN = 0.06
# A nucleus has a partner within so many spacings, or that share of the embryo's RMS radius.
PARTNER_SPACINGS, PARTNER_RADII, MIN_OVERLAP = 2.0, 0.08, 0.8
TURN_UNFIXED = "the turn about one axis is not fixed by this frame"
POSE_UNFIXED = "the orientation is not fixed by this frame"
POOR_FIT = "many nuclei lie where the reference has none"
OTHER_HAND = "the mirror image fits better"
MATRIX_COLUMNS = [f"{row}_{column}" for row in "xyz" for column in ("from_x", "from_y", "from_z", "shift_um")]


@dataclass(frozen=True, eq=False)
class Registration:
    """One movie laid on another.

    Attributes:
        alignment: the match in time, as `zfjax.align` gives it.
        transforms: a row per frame of the movie, with its map, its fit and its flag.
        movie: the movie, in the reference's coordinates.
    """

    alignment: pd.DataFrame
    transforms: pd.DataFrame
    movie: Movie

    @property
    def matrices(self) -> Float[np.ndarray, "frames 3 4"]:
        """Frame n's point p goes to `matrices[n] @ [*p, 1]`."""
        return self.transforms[MATRIX_COLUMNS].to_numpy().reshape(-1, 3, 4)

    @property
    def registered(self) -> pd.DataFrame:
        """The movie's rows in their order, as a cloud table in the reference's coordinates."""
        movie = self.movie
        table = replace(movie, xyz_um=movie.xyz_um.astype(np.float32)).to_table()
        table = table.assign(reference_frame=np.repeat(self.transforms.reference_frame.array, movie.counts))
        if (ids := movie.ids) is not None and ids.dtype.kind in "iu" and pd.Index(ids).is_unique:
            table["id"] = ids
            if movie.parents is not None:
                table["parent_id"] = np.where(movie.parents < 0, -1, ids[movie.parents])
        rows = movie.source_rows
        return table if rows is None else table.take(np.argsort(rows)).reset_index(drop=True)


class _Fit(NamedTuple):
    reference: Embryo
    movie: Embryo
    course: Course
    blur: float


def _fit(references: list[np.ndarray], clouds: list[np.ndarray], blur: float, seed: int, quick: bool = False) -> _Fit:
    """At key frames, between centred clouds."""
    count = float(np.median([min(len(a), len(b)) for a, b in zip(references, clouds, strict=True)]))
    room = MAX_CELLS if count <= MAX_CELLS else TISSUE_POINTS
    # The sparser of two clouds sets the detail at which they can be compared.
    sizes = np.array([[rms_radius(cloud) for cloud in side] for side in (references, clouds)])
    spacings = np.array([[spacing(search_tree(cloud)) for cloud in side] for side in (references, clouds)])
    widths = blur * np.maximum((spacings / sizes).max(0), 0.01) * sizes
    fixed, moving = (
        affine_course.describe_embryo(side, width, blur == TISSUE_BLUR, room, seed)
        for side, width in zip((references, clouds), widths, strict=True)
    )
    pair = fixed, moving
    candidates = affine_course.candidate_turns(*pair, quick)

    def course(price: float) -> Course:
        return affine_course.refine_course(*pair, affine_course.cheapest_course(*candidates, price), price)

    if blur == CELL_BLUR:  # cells that have their places gain enough from a true turn to pay the higher price
        return _Fit(*pair, course(STILL_TURN_PRICE), blur)
    if quick:
        return _Fit(*pair, course(FREE_TURN_PRICE), blur)
    free, still = compute_each(course, [FREE_TURN_PRICE, STILL_TURN_PRICE], "Refining")
    return _Fit(*pair, free if free.score - still.score > CHANCE_GAIN / count else still, blur)


def _between_keys(keys: np.ndarray, course: Course, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's map and shift. Past the first and the last key frame they stay as they are."""
    u, singular, vt = np.linalg.svd(course.linear)
    turns = Slerp(keys, Rotation.from_matrix(u @ vt))(frames.clip(keys[0], keys[-1])).as_matrix()
    rest = np.hstack([(u * singular[:, None] @ u.mT).reshape(-1, 9), course.shift])
    rest = np.column_stack([np.interp(frames, keys, column) for column in rest.T])
    return rest[:, :9].reshape(-1, 3, 3) @ turns, rest[:, 9:]


def _closeness(reference: np.ndarray, cloud: np.ndarray) -> tuple[float, float, float]:
    """The median distance to the reference's nearest nucleus, the reference's own spacing, and the overlap."""
    tree = search_tree(reference)
    distances, own = tree.query(cloud[some_rows(len(cloud), 1000)])[0], spacing(tree)
    reach = max(PARTNER_SPACINGS * own, PARTNER_RADII * rms_radius(reference[some_rows(len(reference), 1000)]))
    return float(np.median(distances)), own, float(np.mean(distances <= reach))


def as_movie(frames: Frames) -> Movie:
    """With its links, if it was read with them."""
    whole = next(iter(frames.movies.values()), None)
    if whole is not None and np.array_equal(whole.frames, frames.index.frame):
        return whole
    return Movie.from_clouds(frames.index.frame.to_numpy(), frames.inputs)


def nearest_rows(frames: Int[np.ndarray, " frames"], wanted: np.ndarray) -> Int[np.ndarray, " wanted"]:
    return np.interp(wanted, frames, np.arange(len(frames))).round().astype(int)


def align_at_any_stretch(reference: Frames, movie: Frames, seed: int) -> pd.DataFrame:
    """Proportions help to tell the stage, so they are given up only if the movies do not match with them."""
    try:
        return align_movies(reference, movie, seed)
    except InputError:
        return align_movies(reference, movie, seed, any_stretch=True)


def _usable_rows(
    reference_frames: np.ndarray,
    references: Sequence[np.ndarray],
    clouds: Sequence[np.ndarray],
    alignment: pd.DataFrame,
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's row in the reference, and the rows of the frames that a map can be fitted to."""
    matches = nearest_rows(reference_frames, alignment.reference_frame.to_numpy())
    enough = (
        np.array([min(len(references[n]), len(cloud)) for n, cloud in zip(matches, clouds, strict=True)]) >= MIN_NUCLEI
    )
    return matches, np.flatnonzero(enough & (alignment.flag == "").to_numpy())


def register_sample(
    reference: Frames, movie: Frames, alignment: pd.DataFrame, seed: int
) -> tuple[Movie, Registration] | None:
    """A few frames of the reference, and their matches laid on them: enough to show an alignment."""
    matches, usable = _usable_rows(reference.index.frame.to_numpy(), reference.inputs, movie.inputs, alignment)
    if len(usable) < MIN_KEY_FRAMES:
        return None
    rows = usable[evenly(len(usable), QUICK_KEY_FRAMES)]
    fixed, moving = as_movie(reference.take(np.unique(matches[rows]))), as_movie(movie.take(rows))
    matched = alignment.take(rows).reset_index(drop=True)
    return fixed, register_movies(movie.name, fixed, moving, matched, False, seed, quick=True)


def register_movies(
    name: str, reference: Movie, movie: Movie, alignment: pd.DataFrame, mirror: bool, seed: int, quick: bool = False
) -> Registration:
    """`alignment` has a row for each frame of `movie`. A `quick` fit has fewer key frames, and tests no other pose."""
    references, clouds = reference.clouds, movie.clouds
    matches, usable = _usable_rows(reference.frames, references, clouds, alignment)
    if len(usable) < MIN_KEY_FRAMES:
        raise InputError(f"{name}: too few of its matched frames have {MIN_NUCLEI} nuclei. Give whole embryos.")
    # Always this many, with repeats if need be, so that all movies share one compiled program.
    keys = usable[np.linspace(0, len(usable) - 1, QUICK_KEY_FRAMES if quick else KEY_FRAMES).round().astype(int)]
    fixed, moving = compute_each(follow_drift, [reference, movie], "Following the embryos")
    hand = np.diag([1.0, 1.0, -1.0 if mirror else 1.0])
    fixed_keys = [fixed.undone(without_debris(references[n]), n) for n in matches[keys]]
    moving_keys = [moving.undone(without_debris(clouds[n]), n) @ hand for n in keys]

    few = np.median(np.minimum(movie.counts, reference.counts[matches])[keys]) <= MAX_CELLS
    blurs = [TISSUE_BLUR, CELL_BLUR] if few else [TISSUE_BLUR]
    fit = max((_fit(fixed_keys, moving_keys, blur, seed, quick) for blur in blurs), key=lambda fit: fit.course.score)
    other_hand = False
    if not quick and fit.blur == CELL_BLUR:
        mirrored = _fit(fixed_keys, [cloud * [1, 1, -1] for cloud in moving_keys], fit.blur, seed)
        other_hand = mirrored.course.score - fit.course.score > MIRROR_GAIN

    distinct = np.unique(keys, return_index=True)[1]
    course = fit.course._replace(linear=fit.course.linear[distinct], shift=fit.course.shift[distinct])
    linear, shift = _between_keys(movie.frames[keys[distinct]], course, movie.frames)
    linear = fixed.turns[matches] @ linear @ hand @ moving.turns.mT
    shift = (
        fixed.centres[matches] + (fixed.turns[matches] @ shift[..., None] - linear @ moving.centres[..., None])[..., 0]
    )
    placed = [(cloud @ linear[n].T + shift[n]).astype(cloud.dtype) for n, cloud in enumerate(clouds)]

    def closeness(n: int) -> tuple[float, float, float]:
        return _closeness(references[matches[n]], placed[n])

    distance, own_spacing, overlap = np.array(list(compute_each(closeness, range(len(clouds)), "Measuring the fit"))).T
    loose_axes = np.zeros(len(clouds), int)
    if not quick:
        firmness = median_filter(affine_course.firmness(fit.reference, fit.movie, fit.course), (5, 1), mode="nearest")
        loose_at_keys = (firmness < MIN_FIRMNESS[fit.blur]).sum(1)[distinct]
        loose_axes = loose_at_keys[nearest_rows(keys[distinct], np.arange(len(clouds)))]
    doubts = [
        alignment.flag != "",
        np.full(len(clouds), other_hand),
        overlap < MIN_OVERLAP,
        loose_axes > 1,
        loose_axes > 0,
    ]
    u, singular, vt = np.linalg.svd(linear @ hand)
    transforms = pd.DataFrame(
        {
            "frame": movie.frames,
            "reference_frame": reference.frames[matches],
            **dict(zip(MATRIX_COLUMNS, np.dstack([linear, shift]).reshape(-1, 12).T, strict=True)),
            "turn_deg": np.degrees(Rotation.from_matrix(u @ vt).magnitude()),
            "scale": np.cbrt(singular.prod(1)),
            "stretch": singular[:, 0] / singular[:, 2],
            "distance_um": distance,
            "spacing_um": own_spacing,
            "overlap": overlap,
            "flag": np.select(
                doubts, [alignment.flag.to_numpy(str), OTHER_HAND, POOR_FIT, POSE_UNFIXED, TURN_UNFIXED], ""
            ),
        }
    )
    return Registration(alignment, transforms, replace(movie, xyz_um=np.concatenate(placed)))
