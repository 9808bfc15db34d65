import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import zfjax
from zfjax.io.movie import Movie
from zfjax.simulation.gastrula import gastrula_movie
from zfjax.staging.comparison import compare_groups
from zfjax.staging.curves import monotone_curve
from zfjax.staging.intervals import calibrate_intervals
from zfjax.staging.kimmel import pace, stage_names


@given(st.integers(0, 1000), st.booleans())
def test_the_curve_rises_resists_outliers_and_follows_a_stall(seed, stalls):
    rng, x = np.random.default_rng(seed), np.arange(120.0)
    truth = 5 + np.minimum(x, 70 if stalls else 120) / 30
    values = truth + rng.normal(0, 0.05, 120) + (rng.random(120) < 0.1) * 3
    curve = monotone_curve(x, values, np.full(120, 0.1))
    assert (np.diff(curve) >= 0).all() and np.abs(curve - truth).mean() < 0.06


def test_intervals_cover_nine_in_ten_at_every_stage(rng):
    hpf = rng.uniform(5, 10, 8000)
    truth = hpf + rng.normal(size=8000) * 0.02 * hpf
    covered = np.abs(hpf - truth) < calibrate_intervals(hpf[::2], truth[::2], np.arange(4000) % 40).half_width(hpf)
    np.testing.assert_allclose([covered[1::2][part[1::2]].mean() for part in (hpf < 7.5, hpf >= 7.5)], 0.9, atol=0.04)


def test_kimmel_names_and_temperature():
    assert stage_names(np.array([-1, 5.7, 10, 40, np.nan])).zfs_id.tolist() == [
        "",
        "ZFS:0000018",
        "ZFS:0000022",
        "",
        "",
    ]
    assert 10 / pace(np.array([26.0]))[0] == pytest.approx(11.6, abs=0.05)
    with pytest.raises(zfjax.InputError, match="25 to 33"):
        pace(np.array([20.0]))


def lines(rng, count):
    start, tempo = rng.normal(5, 0.1, 2 * count), rng.normal(1, 0.03, 2 * count)
    table = pd.DataFrame(
        {"embryo": "e", "group": ["wt", "mutant"] * count, "flagged": 0, "start_hpf": start, "tempo": tempo}
    )
    return table.assign(middle_hpf=start + 2 * tempo)


def test_equal_groups_differ_in_about_one_trial_of_twenty(rng):
    assert 0.025 < np.mean([compare_groups(lines(rng, 6), "wt").different[0] for _ in range(500)]) < 0.07


def test_two_embryos_are_too_few(rng):
    row = compare_groups(lines(rng, 2), "wt").iloc[0]
    assert "too few" in row.note and np.isnan(row.delay_low_min) and row.different is None


def test_compare_finds_a_delay_and_a_slowing(tmp_path):
    rows = []
    for group, change in {"wt": {}, "late": {"delay_h": 0.25}, "slow": {"tempo": 0.9}}.items():
        for _ in range(5):
            seed = 40 + len(rows)
            zfjax.synthetic_gastrula(seed, frames=16, density=0.5, out=tmp_path / f"{seed}.parquet", **change)
            rows.append((seed, f"{seed}.parquet", group, 5.3 * 60 / 15))
    pd.DataFrame(rows, columns=["embryo", "path", "group", "minutes_per_frame"]).to_csv(tmp_path / "m.csv", index=False)
    result = zfjax.compare(tmp_path / "m.csv", "synthetic-gastrula", out=tmp_path / "out").set_index("group")
    assert result.different.all() and (tmp_path / "out/report.html").exists()
    np.testing.assert_allclose(result.delay_min[["late", "slow"]], [15, 0], atol=6)
    np.testing.assert_allclose(result.tempo[["late", "slow"]], [1, 0.9], atol=0.035)


def test_align_recovers_a_warp_whatever_the_pose_size_rate_and_overlap(rng, tmp_path):
    u = np.linspace(0, 1, 45)
    reference = gastrula_movie(1, clock_hpf=np.linspace(4.7, 9, 60), density=0.25)
    other = gastrula_movie(2, clock_hpf=6 + 4 * u**1.3, density=0.3)
    movie = Movie(100 + 2 * other.frames, other.starts, Rotation.random(rng=rng).apply(other.xyz_um) * 3 + 500)
    table = zfjax.align(reference, movie, out=tmp_path)
    assert table.frame.tolist() == list(range(100, 190, 2)) and table.reference_frame.is_monotonic_increasing
    assert (
        np.abs(np.interp(table.reference_frame, reference.frames, reference.hpf) - other.hpf)[other.hpf < 9].mean()
        < 0.15
    )
    assert (table.flag[other.hpf > 9.4] != "").all() and (table.flag[other.hpf < 8.6] == "").all()
