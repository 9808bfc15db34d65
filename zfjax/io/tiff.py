"""TIFF, OME-TIFF, ImageJ and MetaSeries files, read page by page."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from zfjax.errors import InputError
from zfjax.io.units import um_per_unit


@contextlib.contextmanager
def open_tiff(path: Path) -> Iterator[tuple[str, tuple[int, ...], str, dict[str, float], Callable]]:
    """Axes, shape, data type, spacing in µm, and a function that reads a NumPy index."""
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        if sum(other.shape == series.shape for other in file.series) > 1 and not series.ndim == 2:
            raise InputError(f"{path}: it holds {len(file.series)} separate images. Save each as its own file.")
        keyframe, axes, shape, pages = series.keyframe, series.axes, series.shape, list(file.series)
        # Planes that were appended one by one come as separate series.
        appended = len(pages) > 1 and all(other.shape == shape for other in pages)
        if appended:
            axes, shape = "Q" + axes, (len(pages), *shape)
        if keyframe.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE):
            has_alpha = any(keyframe.extrasamples)
            axes = axes if has_alpha or "C" in axes else axes.replace("S", "C")
        outer = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == keyframe.size)

        def page(number: int) -> np.ndarray:
            if appended:
                pixels = pages[number].asarray()
            elif series.dataoffset is not None:  # ImageJ lists only the first page of a file over 4 GB
                file.filehandle.seek(series.dataoffset + number * keyframe.nbytes)
                pixels = file.filehandle.read_array(file.byteorder + series.dtype.char, keyframe.size)
            else:
                pixels = series.asarray(key=number)
            if keyframe.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
                pixels = -pixels if pixels.dtype.kind == "f" else ~pixels
            return pixels.reshape(shape[outer:])

        def fetch(index: tuple[int | slice, ...]) -> np.ndarray:
            numbers = np.arange(math.prod(shape[:outer])).reshape(shape[:outer])[index[:outer]]
            parts = [np.ascontiguousarray(page(int(number))[index[outer:]]) for number in numbers.flat]
            return (np.stack(parts) if len(parts) > 1 else parts[0]).reshape(numbers.shape + parts[0].shape)

        yield axes, shape, str(series.dtype), _spacing_um(file), fetch


def _spacing_um(file: tifffile.TiffFile) -> dict[str, float]:
    """A bare resolution tag is a printing size, so only microscopy metadata count."""
    stated: dict[str, tuple[float | str | None, str | None]] = {}
    if file.is_ome and (pixels := ElementTree.fromstring(file.ome_metadata or "").find(".//{*}Pixels")) is not None:
        stated = {a: (pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "µm")) for a in "XYZ"}
    elif file.is_metaseries:
        plane = (file.metaseries_metadata or {})["PlaneInfo"]
        unit = plane.get("spatial-calibration-units")
        stated = {axis: (plane.get(f"spatial-calibration-{axis.lower()}"), unit) for axis in "XY"}
    elif imagej := file.imagej_metadata:
        unit, (per_x, per_y) = imagej.get("unit"), file.pages.first.resolution
        stated = {
            "X": (1 / per_x, unit),
            "Y": (1 / per_y, imagej.get("yunit", unit)),
            "Z": (imagej.get("spacing", 1 if imagej.get("slices") else None), imagej.get("zunit", unit)),
        }
    return {axis: float(size) * um for axis, (size, unit) in stated.items() if size and (um := um_per_unit(unit))}
