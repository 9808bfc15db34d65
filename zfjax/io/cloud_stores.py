"""Nuclei in binary stores: the staging paper's HDF5, GEFF and Cell Tracking Challenge folders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zfjax.errors import InputError
from zfjax.io import links
from zfjax.io.detections import Detections
from zfjax.io.files import frame_numbers, import_extra, reading_as
from zfjax.io.limits import MAX_POINTS, require_at_most
from zfjax.io.units import um_per_unit


def read_hdf5(path: Path) -> Detections:
    h5py = import_extra("h5py", "hdf5", path)
    with reading_as(path, "HDF5 with the group Pointcloud: x, y, z, time, id, mother_id"), h5py.File(path) as file:
        group = file["Pointcloud"]
        require_at_most(path, group["x"].size, MAX_POINTS, "points")
        xyz = np.stack([group[axis][()].ravel() for axis in "xyz"], 1).astype(float)
        frame = group["time"][()].ravel().astype(np.int64)
        lineage = [group[name][()].ravel() for name in ("id", "mother_id") if name in group]
        ids = [np.nan_to_num(column, nan=-1).astype(np.int64) for column in lineage]
        pairs = links.from_parents(ids[0], ids[1], frame) if len(ids) == 2 else None
    return Detections(str(path), "Pointcloud HDF5", frame, xyz, "assumed", links=pairs)


def read_geff(path: Path) -> Detections:
    core = import_extra("geff.core_io", "geff", path)
    with reading_as(path, "GEFF"):
        graph = core.read_to_memory(path)
        ids = graph["node_ids"].astype(np.int64)
        frame, xyz, stated = np.zeros(len(ids), np.int64), np.zeros((len(ids), 3)), []
        for axis in graph["metadata"].axes:
            values = graph["node_props"][axis.name]["values"]
            if axis.type == "time" or axis.name.lower() in ("t", "frame"):
                whole = (values == np.rint(values)).all()
                frame = values.astype(np.int64) if whole else np.unique(values, return_inverse=True)[1]
            elif axis.type != "channel":
                scaled_um, own_um = um_per_unit(axis.scaled_unit), um_per_unit(axis.unit)
                if axis.scale is not None and (scaled_um or own_um):
                    values = (values * axis.scale + (axis.offset or 0)) * (scaled_um or own_um)
                elif own_um:
                    values = (values + (axis.offset or 0)) * own_um
                stated.append(bool(own_um or (scaled_um and axis.scale is not None)))
                xyz[:, "xyz".index(axis.name[-1].lower())] = values
    if any(stated) and not all(stated):
        raise InputError(f"{path}: only some axes state a length unit. Give x, y and z each their unit.")
    pairs = links.from_edges(str(path), ids, frame, graph["edge_ids"].astype(np.int64))
    return Detections(str(path), "GEFF", frame, xyz, "stated" if all(stated) else "voxels", links=pairs)


def read_tracking_challenge(masks: Sequence[Path], tracks_file: Path) -> Detections:
    """A label image per frame, and a text file of label, first frame, last frame and parent."""
    import tifffile
    from skimage.measure import regionprops

    rows = []
    for path, number in zip(masks, frame_numbers(masks), strict=True):
        with reading_as(path, "a label image"):
            mask = tifffile.imread(path)
            for region in regionprops(mask.reshape(-1, *mask.shape[-2:])):
                rows.append((number, region.label, *region.centroid[::-1]))
    with reading_as(tracks_file, "a Cell Tracking Challenge track list"):
        parent_of = {int(label): int(parent) or -1 for label, _, _, parent in np.loadtxt(tracks_file, ndmin=2)}
    table = np.array(rows).reshape(-1, 5)
    frame, label = table[:, :2].T.astype(np.int64)
    pairs = links.from_tracks(label, frame, np.array([parent_of.get(n, -1) for n in label])) if rows else None
    return Detections(str(tracks_file.parent), "Cell Tracking Challenge", frame, table[:, 2:], "voxels", links=pairs)
