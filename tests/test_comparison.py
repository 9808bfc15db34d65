from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import zfjax
from zfjax.io.frames import read_frames
from zfjax.simulation.gastrula import gastrula_movie
from zfjax.staging.comparison import compare_groups
from zfjax.staging.design import choose_control, shared_clock

MODEL = "synthetic-gastrula"


def embryos(rng, wells, per_well=1, dying=(0.0, 0.0)):
    """Two equal groups, whose wells differ."""
    well = np.arange(2 * wells).repeat(per_well)
    start = rng.normal(5, 0.1, 2 * wells)[well] + rng.normal(0, 0.05, len(well))
    tempo = rng.normal(1, 0.03, 2 * wells)[well] + rng.normal(0, 0.01, len(well))
    risk = np.tile(dying, wells) * rng.uniform(0, 2, 2 * wells)
    table = pd.DataFrame({"group": np.array(["wt", "mutant"])[well % 2], "replicate": well, "start_hpf": start})
    table = table.assign(tempo=tempo, middle_hpf=start + 2 * tempo, dead=rng.random(len(well)) < risk[well])
    return table.assign(embryo="e", flagged=0, used=True, course="steady", dead_from_h=np.nan)


def test_the_statistics_agree_with_scipy(rng):
    table = embryos(rng, 12, dying=(0.1, 0.5))
    row, own, base = compare_groups(table, "wt", True).iloc[0], table[1::2], table[::2]
    welch = stats.ttest_ind(-60 * own.start_hpf, -60 * base.start_hpf, equal_var=False)
    np.testing.assert_allclose(
        [row.delay_low_min, row.delay_high_min, row.delay_p], [*welch.confidence_interval(), welch.pvalue]
    )
    for end in (row.tempo_low, row.tempo_high):  # the ratios at which the difference just becomes significant
        assert stats.ttest_ind(own.tempo, end * base.tempo, equal_var=False).pvalue == pytest.approx(0.05, abs=0.003)
    assert row.survival_p == pytest.approx(stats.fisher_exact(pd.crosstab(table.group, table.dead)).pvalue)
    assert row.survival_low < base.dead.mean() - own.dead.mean() < row.survival_high


def test_equal_groups_seldom_differ_however_alike_a_wells_embryos_are(rng):
    trials = [compare_groups(embryos(rng, 5, 10, (0.3, 0.3)), "wt", True).different[0] for _ in range(200)]
    assert 0.005 < np.mean(trials) < 0.08


@pytest.mark.parametrize(("wells", "per_well", "what"), [(2, 1, "embryos"), (1, 20, "wells")])
def test_too_few_replicates_give_no_interval(rng, wells, per_well, what):
    row = compare_groups(embryos(rng, wells, per_well), "wt").iloc[0]
    assert f"too few {what}" in row.note and np.isnan(row.delay_low_min) and row.different is None


@pytest.fixture(scope="module")
def groups(tmp_path_factory):
    folder, rows, even = tmp_path_factory.mktemp("groups"), [], np.linspace(5.2, 9.4, 10)
    for group, stages in {"wt": even, "late": even - 0.3, "slow": 2.6 + even / 2, "stuck": np.full(10, 6.5)}.items():
        for _ in range(4):
            name = f"{len(rows)}.parquet"
            movie = gastrula_movie(40 + len(rows), clock_hpf=stages, density=0.3)
            movie.to_table()[["frame", "x", "y", "z"]].to_parquet(folder / name)
            rows.append((name, str(folder / name), group, 28, 5.2, stages[-1] + 1e-3))
    return pd.DataFrame(rows, columns=["embryo", "path", "group", "minutes_per_frame", "first_hpf", "last_hpf"])


def test_compare_finds_delay_slowing_and_arrest_by_the_clock_and_not_the_labels(groups, tmp_path):
    result = zfjax.compare(groups, MODEL, out=tmp_path).set_index("group").loc[["late", "slow", "stuck"]]
    assert result.different.all() and (result.embryos == 4).all() and result.arrested.tolist() == [0, 0, 4]
    np.testing.assert_allclose(result.delay_min[:2], [18, 0], atol=8)
    np.testing.assert_allclose(result.tempo, [1, 0.5, 0], atol=0.06)


def test_stills_of_two_ages_are_compared_at_one(groups):
    stills = groups[:8].assign(frame=[2, 2, 6, 6, 2, 6, 6, 6])[["embryo", "path", "group", "frame"]]
    frames = read_frames(stills.assign(clock_h=stills.frame * 28 / 60), zfjax.Reading(stills=True))
    row = zfjax.compare(frames, MODEL).iloc[0]
    assert row.delay_min == pytest.approx(18, abs=12) and np.isnan(row.tempo)


def test_a_clock_that_is_ambiguous_is_refused(groups):
    with pytest.raises(zfjax.InputError, match="has no minutes_per_frame"):
        zfjax.compare(groups.assign(minutes_per_frame=[np.nan] + [28] * 15), MODEL)
    with pytest.raises(zfjax.InputError, match="start together"):
        zfjax.compare(groups.assign(first_hpf=[4.0] + [5.2] * 15), MODEL)


def test_the_temperature_rule_is_the_zebrafishs_alone(groups):
    index = read_frames(groups[:2].assign(temperature_c=[25, 33])).index
    assert shared_clock("m", index, zebrafish=False).iloc[[9, 19]].tolist() == pytest.approx([4.2, 4.2])
    assert shared_clock("m", index, zebrafish=True).iloc[[9, 19]].tolist() == pytest.approx([3.381, 5.229])
    worm = replace(model := zfjax.load_stager(MODEL), trained_on=model.trained_on | {"species": "worm"})
    assert zfjax.compare(groups[3:5].assign(temperature_c=20), worm).tempo[0] == pytest.approx(1, abs=0.1)


def test_minutes_per_frame_sets_the_clock_of_movies_that_have_none(groups, tmp_path):
    unclocked = groups[3:5][["embryo", "path", "group"]]
    zfjax.compare(unclocked, MODEL, minutes_per_frame=56, out=tmp_path / "compared")
    zfjax.stage(unclocked, MODEL, minutes_per_frame=56, out=tmp_path / "staged")
    for table in ("compared/embryos.csv", "staged/movies.csv"):
        np.testing.assert_allclose(pd.read_csv(tmp_path / table).tempo, 0.5, atol=0.05)
    with pytest.raises(zfjax.InputError, match="no effect"):
        zfjax.compare(groups[3:5], MODEL, minutes_per_frame=56)


@pytest.mark.parametrize(
    ("groups", "control"), [(["DMSO", "drug"], "DMSO"), (["DMSO", "Control", "drug"], "Control"), (["mut", "wt"], "wt")]
)
def test_a_manifests_control_is_found_as_a_plate_maps_is(groups, control):
    assert choose_control("m.csv", pd.Series(groups), None) == control
    with pytest.raises(zfjax.InputError, match="which group is the control"):
        choose_control("m.csv", pd.Series(["DMSO", "water", "drug"]), None)
