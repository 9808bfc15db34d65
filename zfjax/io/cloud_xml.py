"""TrackMate, MaMuT and TGMM XML, streamed so that size costs no memory."""

from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.parsers import expat

import numpy as np

from zfjax.errors import InputError
from zfjax.io import links
from zfjax.io.detections import Detections
from zfjax.io.files import frame_numbers, open_bytes, reading_as
from zfjax.io.limits import MAX_XML_BYTES, require_at_most
from zfjax.io.units import um_per_unit

# TGMM parks a nucleus that it has given up on at -1e32.
_TGMM_DEAD = 1e30


def _stream(path: Path, on_element: Callable[[str, dict[str, str]], None]) -> None:
    def refuse_entities(*_: object) -> None:
        raise InputError(f"{path}: it declares XML entities, which no tracker writes. Export it again.")

    require_at_most(path, path.stat().st_size, MAX_XML_BYTES, "bytes of XML")
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EntityDeclHandler = on_element, refuse_entities
    with reading_as(path, "a tracker's XML"), open_bytes(path) as stream:
        while block := stream.read(1 << 20):
            require_at_most(path, stream.tell(), MAX_XML_BYTES, "bytes of XML")
            parser.Parse(block)
        parser.Parse(b"", True)


def is_tgmm(path: Path) -> bool:
    with reading_as(path, "XML"), open_bytes(path) as stream:
        return b"<document" in stream.read(4096)


def read_trackmate(path: Path) -> Detections:
    spots, edges, model = array("d"), array("q"), dict[str, str]()

    def on_element(tag: str, values: dict[str, str]) -> None:
        if tag == "Spot":
            spots.extend(float(values[key]) for key in ("ID", "FRAME", "POSITION_X", "POSITION_Y", "POSITION_Z"))
        elif tag == "Edge":
            edges.extend((int(values["SPOT_SOURCE_ID"]), int(values["SPOT_TARGET_ID"])))
        elif tag == "Model":
            model.update(values)

    _stream(path, on_element)
    if not spots:
        raise InputError(f"{path}: there are no spots in it. Give the XML that TrackMate or MaMuT saves with Save.")
    table = np.asarray(spots).reshape(-1, 5)
    ids, frame = table[:, :2].T.astype(np.int64)
    scale = um_per_unit(model.get("spatialunits"))
    pairs = links.from_edges(str(path), ids, frame, np.asarray(edges).reshape(-1, 2))
    unit = "stated" if scale else "voxels"
    return Detections(str(path), "TrackMate or MaMuT XML", frame, table[:, 2:] * (scale or 1), unit, links=pairs)


def read_tgmm(paths: Sequence[Path]) -> Detections:
    """One file per frame. An id counts within its frame, and `parent` is an id of the frame before."""
    rows = array("d")
    for path, number in zip(paths, frame_numbers(paths), strict=True):

        def on_element(tag: str, values: dict[str, str], number: int = number) -> None:
            if tag == "GaussianMixtureModel":
                x, y, z = map(float, values["m"].split())
                rows.extend((number, int(values["id"]), int(values["parent"]), x, y, z))

        _stream(path, on_element)
    table = np.asarray(rows).reshape(-1, 6)
    alive = (np.abs(table[:, 3:]) < _TGMM_DEAD).all(1)
    frame, ids, parent = table[alive, :3].T.astype(np.int64)
    source = str(paths[0].parent if len(paths) > 1 else paths[0])
    names, parent_names = (frame << 32) + ids, ((frame - 1) << 32) + parent
    pairs = links.from_edges(source, names, frame, np.stack([parent_names, names], 1))
    notes = [] if alive.all() else [f"Skipped {(~alive).sum()} nuclei that TGMM marks as dead."]
    return Detections(source, "TGMM", frame, table[alive, 3:], "voxels", links=pairs, notes=notes)
