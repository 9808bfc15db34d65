"""The image stager, on drawn eggs whose cells spread over the yolk, and the ready model on real ones."""

import jax
import numpy as np
import pandas as pd
import PIL.Image
import pytest

import zfjax
from zfjax.staging.stager import BUILT_IN

RADIUS = 44


def drawn(rng, eggs, shape=(128, 128), lamp=1.0):
    """Each of `eggs` is x, y and hpf, which is NaN for a dead one."""
    rows, columns = np.indices(shape)
    dark = np.zeros(shape)
    for x, y, hpf in eggs:
        place = (columns - x + 1j * (rows - y)) / RADIUS * np.exp(1j * rng.uniform(0, 2 * np.pi))
        dark += 0.9 * np.exp(-(((abs(place) - 1) / 0.03) ** 2))
        if np.isnan(hpf):
            dark += (abs(place) < 0.85) * (1.6 + np.sin(23 * place.real) * np.sin(19 * place.imag))
        else:
            dark += (abs(place) < 0.6) * (0.3 + 0.6 * (place.real > 0.5 - (hpf - 4) / 6))
    return np.uint8(lamp * 220 * np.exp(-dark) + rng.uniform(0, 4, shape))


def save(path, image):
    path.parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(image).save(path)
    return str(path)


@pytest.fixture(scope="module")
def training(hub_dinov2, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("eggs"), np.random.default_rng(0)
    rows = [
        (f"e{embryo}", save(folder / f"e{embryo}-{n}.png", drawn(rng, [(64, 64, hpf)])), n, hpf)
        for embryo in range(4)
        for n, hpf in enumerate(np.linspace(4, 9.7, 14) + 0.1 * embryo)
    ]
    return zfjax.train(pd.DataFrame(rows, columns=["embryo", "path", "frame", "hpf"]), folds=2, views=1, steps=400)


def test_atlas_is_the_default_and_its_folder_holds_no_backbone(training, tmp_path, rng):
    metrics, model = training.metrics, training.model
    assert metrics["model"] == "atlas" and model.finds_eggs
    assert metrics["mean_deviation_h"] < 0.3 * metrics["baseline"]["mean_deviation_h"]
    model.save(tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1e6
    eggs = [drawn(rng, [(48, 48, hpf)], (97, 97)) for hpf in (5, 9)]
    np.testing.assert_array_equal(zfjax.load_stager(tmp_path).predict(eggs), model.predict(eggs))


def test_apply_is_pure_and_agrees_with_predict(training, rng):
    model, eggs = training.model, np.stack([drawn(rng, [(48, 48, hpf)], (97, 97)) for hpf in (5, 9)])
    both = jax.jit(jax.vmap(jax.value_and_grad(model.apply, (0, 2)), (None, None, 0)))
    hpf, (_, slope) = both(model.variables, jax.random.key(0), np.float32(eggs))
    np.testing.assert_allclose(hpf, model.predict(eggs), atol=0.1)
    np.testing.assert_allclose(hpf, [5, 9], atol=0.7)
    assert slope.shape == eggs.shape and np.isfinite(slope).all() and (np.abs(slope).max((1, 2)) > 0).all()


def test_a_well_that_drifts_and_dims_gives_each_eggs_tempo_death_and_arrest(training, tmp_path, rng):
    for n in range(12):
        hpf, dx = 4.4 + n / 2.4, 5 * n
        eggs = [
            (60 + dx, 60, hpf),
            (160 + dx, 70, hpf if n < 8 else np.nan),
            (70 + dx, 165, 6),
            (170 + dx, 175, np.nan),
        ]
        save(tmp_path / f"in/B03_t{n:02}.png", drawn(rng, eggs, (240, 290), 1 - n / 24))
    (tmp_path / "in/B03_t04.png").write_bytes(b"cut short")
    stages = zfjax.stage(tmp_path / "in", training.model, minutes_per_frame=25, out=tmp_path / "out")
    movies = pd.read_csv(tmp_path / "out/movies.csv")
    assert movies.embryo.tolist() == [f"B03/egg{n}" for n in range(1, 5)] and (movies.well == "B03").all()
    assert movies.dead_from_frame.fillna(-1).tolist() == [-1, 8, -1, 0] and movies.course[2] == "never developed"
    np.testing.assert_allclose(movies.tempo[:3], [1, 1, 0], atol=0.2)
    assert len(stages) == 48 and stages.hpf[stages.flag == "dead"].isna().all()
    first = stages[stages.embryo == "B03/egg1"]
    assert first.frame[first.hpf.isna()].tolist() == [4] and first.flag[4].startswith("unreadable")
    np.testing.assert_allclose(first.dropna(subset="x").x, 60 + 5 * first.dropna(subset="x").frame, atol=3)
    # With no clock, the eggs beside it show that time passed.
    zfjax.stage(tmp_path / "in", training.model, out=tmp_path / "no-clock")
    assert pd.read_csv(tmp_path / "no-clock/movies.csv").course[2] == "never developed"


def test_a_plate_of_stills_is_compared_by_its_map(training, tmp_path, rng):
    wells = pd.DataFrame({"well": [f"{row}0{n}" for row in "AB" for n in (1, 2, 3, 4)], "treatment": "DMSO"})
    wells.loc[4:, "treatment"] = "drug"
    for well, treatment in wells.to_numpy():
        stages = (8, 8) if treatment == "DMSO" else (6.5, np.nan)
        save(tmp_path / f"{well}.png", drawn(rng, [(60, 60, stages[0]), (160, 66, stages[1])], (128, 224)))
    save(tmp_path / "B05.png", drawn(rng, []))
    wells.loc[8] = "B05", "drug"
    row = zfjax.compare(tmp_path, training.model, plate_map=wells).iloc[0]
    assert (row.control, row.embryos, row.control_embryos, row.wells) == ("DMSO", 4, 8, 4) and row.different
    assert row.delay_min == pytest.approx(90, abs=25) and (row.survival, row.control_survival) == (0.5, 1)


def test_projections_with_no_egg_are_read_whole_and_many_frames_are_thinned(hub_dinov2, image_manifest):
    training = zfjax.train(image_manifest, views=1, steps=400, max_frames=10)
    assert not training.model.finds_eggs and training.predictions.embryo.value_counts().tolist() == [5, 5]
    assert training.metrics["mean_deviation_h"] < training.metrics["baseline"]["mean_deviation_h"]


def test_the_ready_model_is_small_and_says_what_to_fetch_offline(monkeypatch, tmp_path):
    from zfjax.models.frozen import backbone_weights

    def offline(*_):
        raise ConnectionError

    assert sum(file.stat().st_size for file in (BUILT_IN / "zebrafish").iterdir()) < 4e6
    monkeypatch.setenv("ZFJAX_WEIGHTS", str(tmp_path))
    monkeypatch.setattr("zfjax.models.atlas.backbone_weights", backbone_weights.__wrapped__)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(zfjax.InputError, match="facebook/dinov2-small") as error:
        zfjax.load_stager("zebrafish")
    assert str(tmp_path) in str(error.value)


def test_the_ready_model_finds_the_two_deaths_in_a_real_well(hub_dinov2, shared_data, tmp_path):
    for frame in range(135, 460, 36):
        (tmp_path / f"B003_t{frame}.jpg").symlink_to(shared_data / f"egg_well/B003_t{frame}.jpg")
    stages = zfjax.stage(tmp_path, minutes_per_frame=2)
    assert stages.embryo.nunique() == 10
    deaths = sorted(stages[stages.flag == "dead"].groupby("embryo").frame.min())
    np.testing.assert_allclose(deaths, [207, 387], atol=36)
    still = zfjax.stage(shared_data / "egg_well/B003_t555.jpg")
    assert still.flag.value_counts().to_dict() == {"": 8, "dead": 2}


def test_the_ready_model_flags_an_egg_that_is_too_small(hub_dinov2, rng):
    egg = PIL.Image.fromarray(np.uint8(drawn(rng, [(64, 64, 6)])))
    flags = zfjax.stage([np.asarray(egg), np.asarray(egg.reduce(3))]).flag
    assert flags.str.contains("too small").tolist() == [False, True]
