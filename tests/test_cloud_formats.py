import sys

import cloud_writers as writers
import numpy as np
import pandas as pd
import pytest
import tifffile
from cloud_writers import MOVIE, TABLE, VOXEL

import zfjax
from zfjax.io.frames import read_frames

NEED_VOXELS = [
    writers.btrack,
    writers.napari_tracks,
    writers.trackpy,
    writers.acetree_zip,
    writers.trackmate_csv,
    writers.ultrack,
    writers.regionprops,
    writers.napari_points,
    writers.twang,
    writers.tgmm,
]
WITHOUT_LINKS = [
    writers.imaris_in_seconds,
    writers.napari_tracks,
    writers.trackpy,
    writers.regionprops,
    writers.napari_points,
    writers.imaris,
    writers.nanometres,
    writers.twang,
]


@pytest.mark.parametrize(
    "write",
    [
        *NEED_VOXELS,
        writers.trackmate_xml,
        writers.mastodon,
        writers.imaris,
        writers.nanometres,
        writers.hdf5,
        writers.geff,
        writers.excel,
        writers.imaris_in_seconds,
        writers.bd5,
    ],
)
def test_one_embryo_in_each_format_gives_the_same_clouds(write, tmp_path):
    path, reading = write(tmp_path), zfjax.Reading(voxel_size=VOXEL if write in NEED_VOXELS else None)
    if write in NEED_VOXELS:
        with pytest.raises(zfjax.InputError, match="voxel_size"):
            zfjax.read_movie(path)
    table = zfjax.read_movie(path, reading).to_table()

    def described(table):
        if write not in WITHOUT_LINKS:
            table = table.assign(parent_x=np.where(table.parent_id < 0, 0, table.x.to_numpy()[table.parent_id]))
        return table.sort_values(["frame", "x"]).filter(["frame", "x", "y", "z", "parent_x"]).to_numpy()

    np.testing.assert_allclose(described(table), described(TABLE), atol=1e-6)
    frames = read_frames(path, reading, with_links=True)
    assert frames.index.timed.all() and list(map(len, frames.inputs)) == MOVIE.counts.tolist()
    assert set(frames.files) == set(tmp_path.iterdir())
    minutes = {writers.imaris_in_seconds: 92.5 / 60, writers.bd5: 1.5}.get(write, np.nan)
    np.testing.assert_allclose(frames.index.clock_h * 60, MOVIE.frames * minutes)


def test_a_stated_unit_is_not_scaled_twice(tmp_path):
    with pytest.raises(zfjax.InputError, match="`voxel_size` has no effect"):
        zfjax.read_movie(writers.nanometres(tmp_path), zfjax.Reading(voxel_size=VOXEL))


@pytest.mark.parametrize(
    ("time", "step"), [({"unit": "second"}, 90), ({"unit": "frame", "scale": 1.5, "scaled_unit": "minute"}, 1)]
)
def test_physical_time_in_a_geff_is_a_clock(tmp_path, time, step):
    index = read_frames(writers.geff(tmp_path, time, step)).index
    assert index.frame.tolist() == MOVIE.frames.tolist() and np.allclose(index.clock_h, MOVIE.frames / 40)


def test_what_the_user_filtered_out_in_trackmate_stays_out(tmp_path):
    spots = "".join(
        f'<Spot ID="{n}" FRAME="{n % 2}" VISIBILITY="{int(n != 5)}" POSITION_X="{n}" POSITION_Y="0" POSITION_Z="0"/>'
        for n in range(6)
    )
    tracks = "".join(
        f'<Track TRACK_ID="{n}"><Edge SPOT_SOURCE_ID="{n}" SPOT_TARGET_ID="{n + 1}"/></Track>' for n in (0, 2)
    )
    shown = '<FilteredTracks><TrackID TRACK_ID="2"/></FilteredTracks>'
    (tmp_path / "a.xml").write_text(f'<TrackMate><Model spatialunits="um">{spots}{tracks}{shown}</Model></TrackMate>')
    movie = zfjax.read_movie(tmp_path / "a.xml")
    assert movie.xyz_um[:, 0].tolist() == [2, 4, 3] and movie.parents.tolist() == [-1, -1, 0]
    (tmp_path / "a.csv").write_text("POSITION_X,POSITION_Y,POSITION_Z,FRAME,VISIBILITY\n1,2,3,0,1\n4,5,6,0,0\n")
    assert zfjax.inspect(tmp_path / "a.csv")["points"] == 1


def test_trackmates_short_xml(tmp_path):
    tracks = "".join(
        "<particle>" + "".join(f'<detection t="{t}" x="{x}" y="{t}" z="0"/>' for t in times) + "</particle>"
        for x, times in ((1, (0, 2)), (5, (1, 2)))
    )
    (tmp_path / "a.xml").write_text(f'<Tracks spaceUnits="mm" frameInterval="2" timeUnits="min">{tracks}</Tracks>')
    movie = zfjax.read_movie(tmp_path / "a.xml")
    assert movie.xyz_um[:, 0].tolist() == [1000, 5000, 1000, 5000] and movie.parents.tolist() == [-1, -1, 0, 1]
    assert zfjax.inspect(tmp_path / "a.xml")["minutes_per_frame"] == 2


def test_acetree_tables_are_voxels_and_linked_by_their_names(tmp_path):
    cells = [("P1", 1), ("AB", 1), ("EMS", 2), ("ABa", 2), ("ABp", 2), ("MS", 3), ("ABp", 3)]
    rows = "".join(f"{cell}:{time},{cell},{time},7,{n},1,{n * n},40\n" for n, (cell, time) in enumerate(cells))
    (tmp_path / "CDa.csv").write_text(f"cellTime,cell,time,blot,z,x,y,size\n{rows}")
    assert zfjax.inspect(tmp_path / "CDa.csv")["extent_um"] is None
    movie = zfjax.read_movie(tmp_path / "CDa.csv", zfjax.Reading(voxel_size=VOXEL))
    assert movie.parents.tolist() == [-1, -1, 0, 1, 1, 2, 4]


def test_tgmm_on_windows(tmp_path):
    places = ("1 2 3", "-1.#IND -1.#IND -1.#IND", "1.#QNAN 2 3")
    body = "".join(f'<GaussianMixtureModel id="{n}" parent="-1" m="{m} "/>' for n, m in enumerate(places))
    (tmp_path / "a.xml").write_text(f"<document>{body}</document>")
    assert zfjax.inspect(tmp_path / "a.xml")["points"] == 1


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        ("Position X,Position Y,Position Z,Unit,TrackID\n1,2,3,um,7\n2,3,4,um,7\n", None),
        ("label,centroid-0,centroid-1,centroid-2,Zeit\n1,1,2,3,0\n1,2,3,4,1\n", None),
        ("Position X,Position Y,Position Z,Unit,Birth [s]\n1,2,3,um,30\n2,3,4,um,90\n1,2,3,um,210\n", [0, 3]),
        ("Position X,Position Y,Position Z,Unit,Time [s],Time Index\n1,2,3,um,0,1\n2,3,4,um,60,2\n", [1, 2]),
        ("x,y,z,time (min)\n1,2,3,0\n2,3,4,5\n", [0, 1]),
    ],
)
def test_a_clock_is_no_frame_number_and_time_is_never_lost(tmp_path, text, frames):
    (tmp_path / "a.csv").write_text(text)
    if frames:
        assert zfjax.inspect(tmp_path / "a.csv")["frame_range"] == frames
    else:
        with pytest.raises(zfjax.InputError, match="no frame column"):
            zfjax.inspect(tmp_path / "a.csv")
        assert zfjax.inspect(tmp_path / "a.csv", reading=zfjax.Reading(columns=("frame=none",)))["frames"] == 1


def test_a_tracking_challenge_folder(tmp_path):
    for frame, spots in enumerate([{1: (1, 2, 3)}, {1: (2, 2, 3)}, {2: (0, 5, 1), 3: (4, 0, 7)}]):
        mask = np.zeros((5, 6, 8), np.uint16)
        for label, where in spots.items():
            mask[where] = label
        tifffile.imwrite(tmp_path / f"mask{frame:03}.tif", mask)
    (tmp_path / "res_track.txt").write_text("1 0 1 0\n2 2 2 1\n3 2 2 1\n")
    movie = zfjax.read_movie(tmp_path, zfjax.Reading(voxel_size=(1, 1, 10)))
    assert movie.xyz_um.tolist() == [[3, 2, 10], [3, 2, 20], [1, 5, 0], [7, 0, 40]] and movie.parents.tolist() == [
        -1,
        0,
        1,
        1,
    ]


def test_ids_that_name_tracks_or_count_within_frames():
    base = pd.DataFrame({"frame": [0, 1, 2, 2], "x": [0, 1, 2, 3], "y": 0, "z": 0})
    for ids, parents in (([1, 1, 2, 3], [-1, -1, 1, 1]), ([0, 0, 0, 1], [-1, 0, 0, 0])):
        assert zfjax.read_movie(base.assign(id=ids, parent_id=parents)).parents.tolist() == [-1, 0, 1, 1]


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "a.h5").touch()
    with pytest.raises(zfjax.InputError, match=r"pip install .*hdf5"):
        zfjax.read_movie(tmp_path / "a.h5")


def test_xml_with_entities_or_past_the_limit_is_refused(tmp_path, monkeypatch):
    (tmp_path / "b.xml").write_text('<!DOCTYPE a [<!ENTITY e "x">]><TrackMate>&e;</TrackMate>')
    with pytest.raises(zfjax.InputError, match="entities"):
        zfjax.read_movie(tmp_path / "b.xml")
    path = writers.trackmate_xml(tmp_path)
    monkeypatch.setattr("zfjax.io.cloud_xml.MAX_XML_BYTES", path.stat().st_size + 1)
    with pytest.raises(zfjax.InputError, match="past the limit"):
        zfjax.read_movie(path)


@pytest.mark.parametrize(
    ("name", "points", "frames", "links"),
    [
        ("trackmate_csv/spots.csv", 9343, 180, None),
        ("trackmate_xml/Celegans-5pc-17timepoints.xml", 87, 17, 83),
        ("trackmate_xml/test-mamut.xml.gz", 2430, 330, 2424),
        ("mastodon_napari_tgmm_mini/tgmm-mini-spot.csv", 3087, 31, None),
        ("mastodon_napari_tgmm_mini/tgmm-mini-tracks-layer-data.csv", 3087, 31, None),
        ("mastodon_links_head", 0, 0, 200),
        ("imaris", 29535, 613, 29535 - 321),
        ("tgmm_xml", 3155, 31, 3045),
        ("geff/ctc_hela_example.geff", 8639, 92, 8562),
    ],
)
def test_real_exports_give_their_true_counts(shared_data, name, points, frames, links):
    found = zfjax.inspect(shared_data / "tool_files" / name)
    assert (found["points"], found["frames"]) == (points, frames) and links in (None, found["links"])
    assert bool(found["problems"]) == (name not in ("imaris", "trackmate_xml/Celegans-5pc-17timepoints.xml"))
