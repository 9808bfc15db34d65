"""Writers of one synthetic embryo's nuclei, as each tracker and viewer exports them."""

import gzip
import zipfile

import numpy as np
import pytest

from zfjax.simulation.gastrula import gastrula_movie

VOXEL = (0.5, 0.5, 2.0)
MOVIE = gastrula_movie(frames=12, density=0.01)
TABLE = MOVIE.to_table().astype(dict.fromkeys("xyz", float))
IN_VOXELS = TABLE.assign(x=TABLE.x * 2, y=TABLE.y * 2, z=TABLE.z / 2)
EDGES = TABLE[TABLE.parent_id >= 0]


def headed(path, table, *header):
    path.write_text("\n".join(header) + "\n" + table.to_csv(header=False, index=False), encoding="utf-8")
    return path


def trackmate_csv(folder):
    headed(
        folder / "a_edges.csv",
        EDGES[["id", "parent_id"]],
        "SPOT_SOURCE_ID,SPOT_TARGET_ID",
        "Source spot ID,Target spot ID",
    )
    header = (
        "ID,POSITION_X,POSITION_Y,POSITION_Z,FRAME",
        "Spot ID,X,Y,Z,Frame",
        "Spot ID,X,Y,Z,Frame",
        ",(pixel),(pixel),(pixel),",
    )
    return headed(
        folder / "a_spots.csv", IN_VOXELS.sample(frac=1, random_state=0)[["id", "x", "y", "z", "frame"]], *header
    )


def trackmate_xml(folder):
    spots = "".join(
        f'<Spot ID="{r.id}" FRAME="{r.frame}" POSITION_X="{r.x}" POSITION_Y="{r.y}" POSITION_Z="{r.z}"/>'
        for r in TABLE.itertuples()
    )
    edges = "".join(f'<Edge SPOT_SOURCE_ID="{r.id}" SPOT_TARGET_ID="{r.parent_id}"/>' for r in EDGES.itertuples())
    (folder / "a.xml.gz").write_bytes(
        gzip.compress(f'<TrackMate><Model spatialunits="µm">{spots}{edges}</Model></TrackMate>'.encode())
    )
    return folder / "a.xml.gz"


def mastodon(folder):
    headed(
        folder / "a-Link.csv",
        EDGES[["parent_id", "id"]],
        '"Link target IDs","Link target IDs"',
        '"Source spot id","Target spot id"',
        '"",""',
    )
    header = (
        '"ID","Spot frame","Spot position","Spot position","Spot position"',
        '""," ","X","Y","Z"',
        '"","","(micron)","(micron)","(micron)"',
    )
    return headed(folder / "a-Spot.csv", TABLE[["id", "frame", "x", "y", "z"]], *header)


def ultrack(folder):
    IN_VOXELS.rename(columns={"frame": "t"}).assign(track_id=1)[
        ["track_id", "t", "z", "y", "x", "id", "parent_id"]
    ].to_parquet(folder / "a.parquet")
    return folder / "a.parquet"


def regionprops(folder):
    return headed(
        folder / "a.csv", IN_VOXELS[["id", "z", "y", "x", "frame"]], "label,centroid-0,centroid-1,centroid-2,frame"
    )


def napari_points(folder):
    return headed(folder / "a.csv", IN_VOXELS[["id", "frame", "z", "y", "x"]], "index,axis-0,axis-1,axis-2,axis-3")


def imaris(folder):
    rows = (TABLE[["x", "y", "z"]] / 1000).assign(unit="mm", time=TABLE.frame, end="")
    return headed(folder / "a.csv", rows, " ", "Position", " ==== ", "Position X,Position Y,Position Z,Unit,Time,")


def nanometres(folder):
    return headed(
        folder / "a.csv", (TABLE[["x", "y", "z"]] * 1000).assign(frame=TABLE.frame), "x [nm],y (nm),z_nm,Frame"
    )


def twang(folder):
    for frame, rows in IN_VOXELS.groupby("frame"):
        rows[["id", "x", "y", "z"]].to_csv(
            folder / f"ew_06_t{frame}.csv", sep=";", index=False, header=["id", "xpos", "ypos", "zpos"]
        )
    return folder


def tgmm(folder):
    for frame, rows in IN_VOXELS.groupby("frame"):
        parents = np.where(rows.parent_id < 0, -1, rows.parent_id - MOVIE.starts[frame - 1])
        body = "".join(
            f'<GaussianMixtureModel id="{n}" parent="{parents[n]}" m="{r.x} {r.y} {r.z}"/>'
            for n, r in enumerate(rows.itertuples())
        )
        (folder / f"frame{frame:04}.xml").write_text(f"<document>{body}</document>")
    return folder


def hdf5(folder):
    with pytest.importorskip("h5py").File(folder / "a.h5", "w") as file:
        for name, column in TABLE.rename(columns={"frame": "time", "parent_id": "mother_id"}).items():
            file[f"Pointcloud/{name}"] = column.to_numpy(float)[None]
    return folder / "a.h5"


def geff(folder, time=None, step=1):
    library = pytest.importorskip("geff")
    from geff.core_io import write_arrays

    axes = [{"name": "frame", "type": "time", **(time or {})}] + [
        {"name": a, "type": "space", "unit": "pixel", "scale": s * 1000, "scaled_unit": "nanometer"}
        for a, s in zip("xyz", VOXEL, strict=True)
    ]
    metadata = library.GeffMetadata(directed=True, axes=axes, node_props_metadata={}, edge_props_metadata={})
    values = {name: {"values": IN_VOXELS[name].to_numpy(), "missing": None} for name in ("frame", "x", "y", "z")}
    values["frame"]["values"] = values["frame"]["values"] * step
    write_arrays(
        folder / "a.geff", TABLE.id.to_numpy(), values, EDGES[["parent_id", "id"]].to_numpy(np.int64), {}, metadata
    )
    return folder / "a.geff"


def excel(folder):
    TABLE.to_excel(folder / "a.xlsx", startrow=2)
    return folder / "a.xlsx"


def imaris_in_seconds(folder):
    rows = TABLE[["x", "y", "z"]].assign(unit="µm", reference="Axis", time=TABLE.frame * 92.5, rest="")
    positions = ",".join(f"Position {axis} Reference Frame" for axis in "XYZ")
    return headed(folder / "a.csv", rows, " ", "Position", " ==== ", f"{positions},Unit,ReferenceFrame,Time [s],")


def napari_tracks(folder):
    return headed(folder / "a.csv", IN_VOXELS[["id", "frame", "z", "y", "x"]], "ID,T,Z,Y,X")


def btrack(folder):
    rows = IN_VOXELS[["id", "frame", "x", "y", "z", "parent_id", "id"]]
    return headed(folder / "a.csv", rows, "ID,t,x,y,z,parent,generation")


def trackpy(folder):
    rows = IN_VOXELS[["z", "y", "x", "id", "id", "frame"]]
    return headed(folder / "a.csv", rows, "z,y,x,mass,raw_mass,frame")


def acetree_zip(folder):
    within_frame = IN_VOXELS.groupby("frame").cumcount().to_numpy() + 1
    table = IN_VOXELS.assign(
        index=within_frame, before=np.where(TABLE.parent_id < 0, -1, within_frame[TABLE.parent_id])
    )
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("parameters/a", "xyres 0.09")
        for frame, rows in table.groupby("frame"):
            lines = [f"{r.index}, 1, {r.before}, -1, -1, {r.x}, {r.y}, {r.z}, 30, Nuc, 0, " for r in rows.itertuples()]
            deleted = "9999, 0, -1, -1, -1, 1, 2, 3, 30, , 0, "
            archive.writestr(f"nuclei/t{frame:03}-nuclei", "\n".join([*lines, deleted]))
    return folder / "a.zip"


def bd5(folder):
    def records(rows, **types):
        return np.array(rows, list(types.items()))

    with pytest.importorskip("h5py").File(folder / "a_bd5.h5", "w") as file:
        scales = dict.fromkeys(("xScale", "yScale", "zScale"), float) | {
            "sUnit": "S16",
            "tScale": float,
            "tUnit": "S16",
        }
        file["data/scaleUnit"] = records([(*VOXEL, "micrometer", 1.5, "minute")], **scales)
        file["data/objectDef"] = records([(0, "membrane"), (1, "nucleus")], oID=int, name="S16")
        file["data/trackInfo"] = records(
            list(zip(EDGES.parent_id, EDGES.id, strict=True)), **{"from": "S8", "to": "S8"}
        )
        for frame, rows in IN_VOXELS.groupby("frame"):
            # Each nucleus is an outline of two corners.
            corners = [(r.id, frame, "line", r.x + side, r.y, r.z) for r in rows.itertuples() for side in (-1, 1)]
            objects = records(corners, ID="S8", t=np.float32, entity="S8", x=float, y=float, z=float)
            file[f"data/{frame}/object/0"], file[f"data/{frame}/object/1"] = objects[:2], objects
    return folder / "a_bd5.h5"
