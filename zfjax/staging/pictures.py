"""The picture of each embryo that a model reads: an egg, found and cut out, or the whole image."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped, UInt8

from zfjax.eggs.crops import crop_egg
from zfjax.eggs.detection import find_eggs
from zfjax.eggs.following import follow_eggs, lie_still
from zfjax.errors import InputError
from zfjax.io.frames import Frames
from zfjax.io.loading import load_each
from zfjax.kernels.hosts import over_hosts
from zfjax.kernels.launches import compute_each
from zfjax.ops.even_rows import evenly
from zfjax.ops.projection import network_image
from zfjax.staging.estimates import movie_rows

Circles = Float[np.ndarray, "eggs 3"]
Plane = Shaped[np.ndarray, "y x"]
# So many frames of a movie settle the size of its eggs, and so many of a training set whether it shows eggs.
_SIZED_FRAMES, _SURVEYED_FRAMES = 3, 24
# A movie is searched for eggs at least so many times, and at least once in so many frames.
_MIN_SEARCHES, _MAX_RUN = 20, 10
# In radii. An egg whose centre is nearer to the image's edge has lost part of its embryo.
MIN_CLEARANCE = 0.5


def clearance(circles: Circles, shape: tuple[int, ...]) -> Float[np.ndarray, " eggs"]:
    """From each centre to the nearest edge of the image, in radii."""
    return np.minimum(circles[:, :2], np.array(shape[1::-1]) - 1 - circles[:, :2]).min(1) / circles[:, 2]


def eggs_in(plane: Plane, diameter_px: float | None = None) -> Circles:
    """Less the neighbours that only reach into the image."""
    circles = find_eggs(plane, diameter_px)
    room = clearance(circles, plane.shape)
    return circles[room >= min(0.1, room.max(initial=-np.inf))]


def followed_eggs(frames: Frames) -> dict[int, Circles]:
    """For each row that belongs to a movie, the circles of that movie's eggs, always in one order."""
    movies, none = movie_rows(frames.index), np.zeros((0, 3))

    def in_run(run: tuple[np.ndarray, float | None]) -> list[Circles]:
        """Frames in a row, with the eggs' diameter. Eggs are looked for anew only when one has moved."""
        found, searched = [], None
        for row in run[0]:
            try:
                plane = frames.inputs[row]
            except InputError:  # it is reported when the frame is cut
                found.append(none)
                continue
            if searched is None or not lie_still(*searched, plane):
                searched = eggs_in(plane, run[1]), plane
            found.append(searched[0])
        return found

    def by_row(runs: Sequence[tuple[np.ndarray, float | None]]) -> dict[int, Circles]:
        found = over_hosts(lambda own: compute_each(in_run, own, "Finding eggs"), runs)
        return {row: own[n] for (rows, _), own in zip(runs, found, strict=True) for n, row in enumerate(rows)}

    sized = [rows[evenly(len(rows), _SIZED_FRAMES)] for rows in movies]
    circles, runs = by_row([(row, None) for rows in sized for row in rows[:, None]]), []
    for rows, some in zip(movies, sized, strict=True):
        if len(radii := np.concatenate([circles[row][:, 2] for row in some])):
            count = min(len(rows), max(_MIN_SEARCHES, len(rows) // _MAX_RUN))
            runs += [(run, 2 * float(np.quantile(radii, 0.5, method="higher"))) for run in np.array_split(rows, count)]
    circles = by_row(runs)
    tracks = [follow_eggs([circles.get(row, none) for row in rows]) for rows in movies]
    return {row: own[:, n] for rows, own in zip(movies, tracks, strict=True) for n, row in enumerate(rows)}


def smallest_egg_px(frames: Frames) -> float | None:
    """The least diameter of a frame's typical egg, among some frames. `None` unless most of them show eggs."""
    rows = evenly(len(frames.index), _SURVEYED_FRAMES).tolist()
    planes = frames.in_focus().inputs
    radii = [np.median(eggs[:, 2]) for eggs in load_each(lambda row: find_eggs(planes[row]), rows) if len(eggs)]
    return 2 * float(min(radii)) if len(radii) > len(rows) / 2 else None


def labelled_eggs(frames: Frames, side_px: int) -> list[UInt8[np.ndarray, "px px"]]:
    """A label is that of the egg nearest the middle. Where none is found, the image is taken to be one egg's."""
    planes = frames.in_focus().inputs

    def picture(row: int) -> np.ndarray:
        if not len(circles := find_eggs(plane := planes[row])):
            return network_image(plane, side_px)
        nearest = np.hypot(*(circles[:, :2] - np.array(plane.shape[::-1]) / 2).T).argmin()
        return crop_egg(plane, circles[nearest], side_px)

    return list(load_each(picture, range(len(planes))))
