import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import zfjax
from experiments.treatments import error_rates
from zfjax.eggs.dose_response import fit_dose_response
from zfjax.eggs.well_variation import well_variation
from zfjax.reports.treatment_pages import treatment_parts

pytest_plugins = ["browsers"]


def tables(*wells):
    """Eggs and a plate map, from each well's treatment, concentration, dead eggs and all eggs."""
    names = [f"{'ABCDEFGH'[n // 12]}{n % 12 + 1}" for n in range(len(wells))]
    eggs = [
        (name, "dead" if n < dead else "alive")
        for name, (*_, dead, count) in zip(names, wells, strict=True)
        for n in range(count)
    ]
    layout = [(name, *well[:2]) for name, well in zip(names, wells, strict=True)]
    return pd.DataFrame(eggs, columns=["well", "label"]), pd.DataFrame(
        layout, columns=["well", "treatment", "concentration"]
    )


def series(dead, treatment="drug", control=(1, 0, 2)):
    controls = [("DMSO", 0, count, 10) for count in control]
    return controls + [
        (treatment, 2**n, min(10, count + more), 10) for n, count in enumerate(dead) for more in (0, 1, 0)
    ]


def test_finneys_worked_example():
    """Finney (1971), Probit Analysis, as R's drc fits it: b = -3.10363, e = 4.82890 (4.340 to 5.318 by Wald)."""
    doses = zip((10.2, 7.7, 5.1, 3.8, 2.6, 0), (44, 42, 24, 16, 6, 0), (50, 49, 46, 48, 50, 49), strict=True)
    fit = zfjax.compare_eggs(*tables(*(("rotenone", *dose) for dose in doses)), "dead").dose_response.iloc[0]
    assert (fit.ec50, fit.slope) == pytest.approx((4.82890, 3.10363), rel=1e-4)
    assert (fit.ec50_low, fit.ec50_high) == pytest.approx((4.340, 5.318), rel=0.015)


def test_the_fit_and_its_interval_match_a_plain_likelihood():
    dose, dead, eggs = np.repeat([0.0, 1, 2, 4, 8, 16], 4), np.repeat([4.0, 5, 8, 13, 18, 19], 4), np.full(24, 20.0)

    def deviance(middle, slope, rate):
        return (
            -2 * stats.binom.logpmf(dead, eggs, rate + (1 - rate) * dose**slope / (dose**slope + middle**slope)).sum()
        )

    def least(function, start):
        return optimize.minimize(lambda x: function(*x), start, method="Nelder-Mead", tol=1e-7)

    best, fit = least(deviance, [3, 2, 0.2]), fit_dose_response(dose, dead, eggs)
    assert (fit.ec50, fit.slope, fit.control_share) == pytest.approx(best.x, rel=1e-3)
    for end in (fit.ec50_low, fit.ec50_high):
        assert least(lambda *x, end=end: deviance(end, *x), [2, 0.2]).fun - best.fun == pytest.approx(3.841, abs=0.02)


def test_the_correlation_of_a_wells_eggs_is_recovered(rng):
    eggs = rng.integers(5, 20, 3000).astype(float)
    dead = rng.binomial(eggs.astype(int), rng.beta(0.3 * 4, 0.7 * 4, 3000))
    assert well_variation(dead, eggs, np.full(3000, 0.3), eggs / eggs.sum()).correlation == pytest.approx(0.2, abs=0.02)


def test_false_claims_and_coverage_where_wells_differ():
    rates = error_rates((6, 10, "beta", 0.2), plates=60)
    assert 0.01 < rates["comparisons with p < 0.05"] < 0.1 and rates["plates with a claim"] < 0.12
    assert rates["EC50 given"] > 0.9 and rates["EC50 covered"] > 0.86 and 0.91 < rates["share covered"] < 0.99


def test_one_bad_well_is_no_effect():
    wells = [("control", "", dead, 30) for dead in (1, 2, 0, 1)] + [("drug", "", dead, 30) for dead in (1, 0, 28, 2)]
    row = zfjax.compare_eggs(*tables(*wells), "dead").treatments.iloc[1]
    assert stats.fisher_exact([[4, 116], [31, 89]]).pvalue < 1e-5 and row.p > 0.1 and row.share == 31 / 120


def test_one_egg_to_a_well_gives_the_textbook_test():
    wells = [("control", "", n < 2, 1) for n in range(24)] + [("drug", "", n < 11, 1) for n in range(24)]
    row = zfjax.compare_eggs(*tables(*wells), "dead").treatments.iloc[1]
    assert row.p == pytest.approx(stats.chi2_contingency([[2, 22], [11, 13]], correction=False).pvalue, rel=1e-4)
    assert (row.share_low, row.share_high) == pytest.approx(stats.binomtest(11, 24).proportion_ci(method="wilson"))


def test_one_well_to_a_group_is_not_tested():
    result = zfjax.compare_eggs(*tables(("control", "", 1, 20), ("drug", "", 19, 20)), "dead")
    assert result.treatments.p.isna().all() and "one well" in result.notes[0]


@pytest.mark.parametrize(
    ("dead", "why"),
    [((1, 1, 2, 3), "the highest, 8"), ((9, 10, 10, 10), "below the lowest, 1"), ((1, 0, 1, 0), "no clear change")],
)
def test_an_ec50_that_is_not_bracketed_is_not_given(dead, why):
    fit = zfjax.compare_eggs(*tables(*series(dead, control=(0, 0, 1) * 3)), "dead").dose_response.iloc[0]
    assert np.isnan(fit.ec50) and "do not bracket" in fit.note and why in fit.note


def test_a_step_puts_the_ec50_between_its_two_concentrations():
    wells = [("drug", dose, 10 * (dose > 2), 10) for dose in (0, 1, 2, 4, 8) for _ in range(3)]
    result = zfjax.compare_eggs(*tables(*wells), "dead")
    fit = result.dose_response.iloc[0]
    assert 1.9 < fit.ec50_low < fit.ec50 < fit.ec50_high < 4.1 and "slope is not known" in fit.note
    assert result.treatments.different[1:].tolist() == [False, False, True, True]


def test_groups_that_differ_are_drawn_as_diamonds():
    chart = treatment_parts(zfjax.compare_eggs(*tables(*series((1, 1, 8, 9))), "dead"))[0]
    assert [bars[0].get_marker() for bars in chart.figure.axes[0].containers] == list("sooDD")


def test_counting_the_living_gives_the_same_ec50():
    dead, alive = (
        zfjax.compare_eggs(*tables(*series((1, 3, 6, 9))), label).dose_response for label in ("dead", "Alive")
    )
    np.testing.assert_allclose(dead.iloc[0, 1:5].astype(float) * [1, 1, 1, -1], alive.iloc[0, 1:5].astype(float), 1e-4)


def test_only_the_last_time_point_and_no_flagged_egg_is_counted():
    (early, layout), (late, _) = tables(*series((0, 0, 0))), tables(*series((2, 5, 9)))
    eggs = pd.concat([early.assign(time=1, flag=""), late.assign(time=2, flag=["odd"] + [""] * (len(late) - 1))])
    last, first = (zfjax.compare_eggs(eggs, layout, "dead", time=time).treatments for time in (None, 1))
    assert last.eggs.tolist() == [29, 30, 30, 30] and last.flagged.tolist() == [1, 0, 0, 0]
    assert last.positive.tolist() == [2, 7, 16, 28] and first.positive.tolist() == [3, 1, 1, 1]
    with pytest.raises(zfjax.InputError, match="may show the same eggs"):
        zfjax.compare_eggs(
            eggs.assign(image=eggs.well + eggs.time.astype(str), x=1).drop(columns="time"), layout, "dead"
        )


def test_each_plate_has_its_own_wells():
    eggs, layout = tables(*series((2, 5, 9)))
    both = pd.concat([eggs.assign(plate="day1"), eggs.assign(plate="day2")])
    assert zfjax.compare_eggs(both, layout, "dead").treatments.wells.tolist() == [6] * 4
    maps = pd.concat([layout.assign(Plate="Day1"), layout.replace("drug", "other").assign(Plate="day2")])
    assert zfjax.compare_eggs(both, maps, "dead").dose_response.treatment.tolist() == ["drug", "other"]


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda table: table.replace("DMSO", "X").drop(columns="concentration"), {}, "which treatment is the control"),
        (lambda table: table, {"control": "water"}, "from: DMSO, drug"),
        (lambda table: table, {"positive": "daed"}, "labels: dead, alive"),
        (lambda table: table, {"time": 3}, "Leave `time` out"),
        (lambda table: table.drop(columns="treatment"), {}, "no treatment column"),
        (lambda table: table.assign(concentration=-table.concentration), {}, "not its logarithm"),
        (lambda table: table.assign(concentration=["1 mM", "2 µM"] * 6), {}, "one unit"),
        (lambda table: table.assign(well=table.well.str.replace("A", "H")), {}, "this plate's map"),
        (lambda table: pd.concat([table, table[:1].assign(treatment="x")]), {}, "says otherwise"),
    ],
)
def test_what_is_ambiguous_is_refused(change, options, words):
    eggs, layout = tables(*series((2, 5, 9)))
    with pytest.raises(zfjax.InputError, match=words):
        zfjax.compare_eggs(eggs, change(layout), **{"positive": "dead"} | options)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """As a German spreadsheet saves it, with units in the cells, an unused well, and a row given twice."""
    folder = tmp_path_factory.mktemp("treatments")
    eggs, layout = tables(*series((1, 3, 6, 9), "<b>$x$"), *[("heat", 0, dead, 10) for dead in (8, 9, 7)])
    eggs.to_csv(folder / "eggs.csv", index=False)
    rows = [
        f"{w.lower()};{name};{f'{dose / 2} µM'.replace('.', ',') if dose else '-'}"
        for w, name, dose in layout.to_numpy()
    ]
    (folder / "map.csv").write_text("\n".join(["Well;Treatment;Dose", *rows, rows[0], "H12;;"]), "cp1252")
    clean = zfjax.compare_eggs(eggs, layout.assign(concentration=layout.concentration / 2), "dead")
    zfjax.compare_eggs(folder / "eggs.csv", folder / "map.csv", "dead", out=folder / "out")
    return folder, clean


def test_the_command_writes_the_clean_files_result(cli, saved):
    folder, clean = saved
    options = ["--plate-map", folder / "map.csv", "--positive", "dead", "--control", "dmso", "--out", folder / "again"]
    status, printed, _ = cli("eggs", "compare", folder / "eggs.csv", *options)
    groups, fits = (pd.read_csv(folder / "again" / name) for name in ("treatments.csv", "dose_response.csv"))
    assert list(groups)[:7] == ["treatment", "concentration", "eggs", "share", "share_low", "share_high", "p"]
    assert list(fits)[:5] == ["treatment", "ec50", "ec50_low", "ec50_high", "slope"]
    np.testing.assert_allclose(groups.p, clean.treatments.p, 1e-5)
    assert status == 0 and f"the EC50 is {clean.dose_response.ec50[0]:.3g} µM" in printed


def test_the_report_starts_with_the_answer(browser, saved):
    browser.open(saved[0] / "out/report.html")
    first, second = (answer.text for answer in browser.find_all(".answer"))
    assert (
        first.startswith("<b>$x$: the EC50 is")
        and second == "heat: 80 % dead against 10 % in the control; a clear difference."
    )
