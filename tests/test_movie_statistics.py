import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

import zfjax
from zfjax.io.movie import Movie
from zfjax.simulation.gastrula import gastrula_movie
from zfjax.staging.counts import CountEvidence, learn_counts
from zfjax.staging.course import fit_course
from zfjax.staging.distributions import Binned, Scattered, central_interval
from zfjax.staging.intervals import calibrate_intervals
from zfjax.staging.kimmel import landmark_table, pace, stage_names
from zfjax.staging.movies import across_a_leap, decode_movie, describe_course, starts_past_the_range

EDGES = np.linspace(0, 12, 241)


def peaks(*centres, width=0.15):
    middles = (EDGES[1:] + EDGES[:-1]) / 2
    return Binned(EDGES, np.log(sum(stats.norm.pdf(middles, c[:, None], width) for c in centres) + 1e-40))


def test_distributions_agree_with_scipy():
    scattered, at = Scattered(np.array([5.0]), np.array([0.4])), np.linspace(4, 6, 7)
    student = stats.t(4, 5, 0.4 / stats.t(4).ppf(0.95))
    np.testing.assert_allclose(scattered.below(at)[0], student.cdf(at), atol=1e-9)
    np.testing.assert_allclose(np.ravel(central_interval(scattered, scattered.hpf)), [4.6, 5.4])
    narrow, wide = (peaks(np.array([5.0]), width=0.3).tempered(temperature) for temperature in (0.25, 4.0))
    np.testing.assert_allclose(narrow.below(at)[0], stats.norm.cdf(at, 5, 0.15), atol=0.01)
    assert narrow.quantile(0.95)[0] == pytest.approx(stats.norm.ppf(0.95, 5, 0.15), abs=0.01)
    middles = (EDGES[1:] + EDGES[:-1]) / 2
    assert np.diff(wide.below(EDGES)[0]) @ (middles - 5) ** 2 == pytest.approx(0.6**2, rel=0.02)


@pytest.mark.parametrize("stalls", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_the_course_rises_resists_outliers_and_follows_a_stall(seed, stalls):
    rng, hours = np.random.default_rng(seed), np.arange(120.0) / 30
    truth = 5 + np.minimum(hours, 2.3 if stalls else 9)
    values = truth + rng.normal(0, 0.05, 120) + (rng.random(120) < 0.1) * 3
    decoded = decode_movie(Scattered(values, np.full(120, 0.1)), hours, np.ones(120, bool), (4, 10), 0.7)
    assert (np.diff(decoded.hpf) >= -1e-9).all() and np.abs(decoded.hpf - truth).mean() < 0.03
    course, since = describe_course(decoded, hours, True, (4, 10))
    assert (course, abs(since - 2.3) < 0.2) == (("arrested", True) if stalls else ("steady", False))


def test_a_movie_settles_frames_that_look_like_two_stages(rng):
    truth = np.linspace(3, 9, 40)
    ambiguous = peaks(truth, *[rng.uniform(2, 10, 40)] * 2)  # the wrong peak is the higher
    assert np.abs(ambiguous.quantile(0.5) - truth).mean() > 1
    np.testing.assert_allclose(fit_course(ambiguous, np.arange(40.0), (1, 11)).at(np.arange(40.0)), truth, atol=0.1)


@pytest.mark.parametrize("folds_back", [False, True])
def test_a_course_goes_on_where_the_models_answers_level_off(rng, folds_back):
    truth = np.linspace(2, 14, 90)
    seen = np.where(truth < 9, truth, rng.uniform(5, 9, 90) if folds_back else 8.7) + rng.normal(0, 0.15, 90)
    np.testing.assert_allclose(fit_course(peaks(seen, width=0.3), truth, (2, 9)).at(truth), truth, atol=0.4)


def test_courses_that_fall_or_never_rise_are_told(rng):
    hours, every = np.linspace(0, 4, 20), np.ones(20, bool)
    for truth, told in ((9 - hours, "backwards"), (np.full(20, 5.0), "never developed"), (5 + hours / 2, "steady")):
        decoded = decode_movie(peaks(truth + rng.normal(0, 0.1, 20)), hours, every, (2, 10), 0.7)
        assert describe_course(decoded, hours, True, (2, 10))[0] == told


@pytest.mark.parametrize("detected", [1.0, 0.7])
def test_counts_sharpen_stages_at_any_rate_of_detection(rng, detected):
    hpf = np.linspace(2, 10, 60)
    counts = np.rint(30 * np.exp(0.4 * hpf))
    known = learn_counts(np.tile(counts, 3), np.tile(hpf, 3), np.arange(180) // 60)
    shapes = peaks(hpf + rng.normal(0, 0.4, 60), width=0.4)
    joined = CountEvidence(known, EDGES).joined(shapes, rng.binomial(counts.astype(int), detected).astype(float))
    assert np.abs(joined.quantile(0.5) - hpf).mean() < 0.45 * np.abs(shapes.quantile(0.5) - hpf).mean()


def test_intervals_allow_for_few_embryos_that_each_err_their_own_way(rng):
    def covered():
        hpf, embryos = np.tile(np.linspace(5, 10, 30), 6), np.arange(180) // 30
        truth = hpf + rng.normal(0, 0.1, 6)[embryos] + rng.normal(0, 0.07, 180)
        reach = calibrate_intervals(hpf[30:], truth[30:], embryos[30:]).half_width(hpf[:30])
        return (np.abs(hpf - truth)[:30] < reach).mean()

    assert 0.87 < np.mean([covered() for _ in range(300)]) < 0.97


def test_intervals_cover_nine_in_ten_at_every_stage(rng):
    hpf = rng.uniform(5, 10, 8000)
    truth = hpf + rng.normal(size=8000) * 0.02 * hpf
    covered = np.abs(hpf - truth) < calibrate_intervals(hpf[::2], truth[::2], np.arange(4000) % 40).half_width(hpf)
    np.testing.assert_allclose([covered[1::2][part[1::2]].mean() for part in (hpf < 7.5, hpf >= 7.5)], 0.9, atol=0.04)


def test_an_estimate_just_under_a_stages_start_has_that_stages_name():
    hpf = {-1: "", 5.2: "50%-epiboly", 5.95: "shield", 7.8: "75%-epiboly", 9.9: "bud", 11.2: "1-4 somites", 200: ""}
    assert stage_names(np.array([*hpf, np.nan])).stage.tolist() == [*hpf.values(), ""]


def test_no_landmark_falls_in_a_flagged_frame():
    hpf = np.linspace(5, 10, 51)
    flags = np.where((hpf > 7.5) & (hpf < 8.5), "odd", "")
    found = landmark_table(pd.DataFrame({"embryo": "a", "frame": range(51), "hpf_smooth": hpf, "flag": flags}))
    assert found.set_index("stage").frame.to_dict().items() >= {"shield": 10, "90%-epiboly": 40}.items()
    assert "75%-epiboly" not in set(found.stage)


def test_the_temperature_rule():
    assert 10 / pace(np.array([26.0]))[0] == pytest.approx(11.6, abs=0.05)
    with pytest.raises(zfjax.InputError, match="25 to 33"):
        pace(np.array([20.0]))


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


def test_an_embryo_that_has_left_the_range_does_not_come_back_to_look_young(rng):
    time = np.arange(0, 48, 0.25)
    seen = np.where(time < 8, np.minimum(4 + time, 9), 2.8) + rng.normal(0, 0.15, len(time))
    course = fit_course(peaks(seen, width=0.3), time, (2, 9))
    np.testing.assert_allclose(course.at(np.array([0.0, 4])), [4, 8], atol=0.3)
    assert (course.at(time[time > 6]) > 9).all()


@pytest.mark.parametrize(
    ("seen", "elapsed_h", "is_past"),
    [
        (np.full(30, 8.7), np.nan, True),
        (np.r_[np.full(6, 8.7), np.full(24, 2.5)], np.nan, True),
        (np.full(30, 8.7), 0.3, False),  # too brief to have left
        (np.full(30, 4.0), 6, False),  # it never develops
        (np.linspace(7, 9, 30), np.nan, False),
    ],
)
def test_a_movie_that_starts_past_the_range_is_told(seen, elapsed_h, is_past):
    frames = peaks(seen, width=0.25)
    decoded = decode_movie(frames, np.arange(30.0), np.ones(30, bool), (2, 9), 0.7)
    assert starts_past_the_range(frames, decoded, elapsed_h, (2, 9)) == is_past


@pytest.mark.parametrize("seed", range(6))
def test_a_leap_is_cut_off_but_a_fast_clock_or_a_restart_is_not(seed):
    rng, hours = np.random.default_rng(seed), np.arange(60) / 20

    def leapt(truth):
        frames = peaks(truth + rng.normal(0, 0.1, 60))
        return across_a_leap(decode_movie(frames, hours, np.ones(60, bool), (0, 12), 0.7), hours)

    assert (leapt(np.where(hours < 1.2, 2 + hours, 9)) == (hours >= 1.2)).mean() > 0.95
    assert (leapt(np.where(hours < 0.5, 1.5, 6 + hours)) == (hours < 0.5)).mean() > 0.95
    assert not leapt(1.5 + 3 * hours).any() and not leapt(2 + 1.5 * (hours - 1.5).clip(0)).any()
