"""A user's own Flax model, from a file outside the package."""

import json
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats
from test_docs import blocks

import zfjax
from benchmarks.commands import write_plate
from zfjax.models.views import Encoded, Views
from zfjax.training import cross_validation, trainer
from zfjax.training.sweep import paired_interval, plan_trials

SOURCE = blocks("docs/adding-a-model.md", "python")[0]
SMALL = {"steps": 60, "points": 64, "samples": 2, "folds": 2}


class Spread(nn.Module):
    gain: float = 1.0
    width: int = 4

    @nn.compact
    def __call__(self, points):
        radius = jnp.linalg.norm(points, axis=-1)
        hidden = nn.Dense(self.width, kernel_init=nn.initializers.constant(0.25), name="own")
        return nn.Dense(1)(jnp.tanh(self.gain * hidden(jnp.stack([radius.mean(1), radius.std(1)], 1))))


SPREAD = zfjax.Model(Spread(), takes="clouds")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_manuals_three_models_train_resume_sweep_save_and_predict(cli, manifest, image_manifest, monkeypatch):
    Path("my_models.py").write_text(SOURCE)
    write_plate(Path(), wells=4, side_px=512)
    for name, source in {"nuclei.csv": manifest, "images.csv": image_manifest}.items():
        table = pd.read_csv(source, dtype=str, keep_default_na=False)
        table.assign(path=[source.parent / path for path in table.path]).to_csv(name, index=False)
    Path("movie.csv").write_bytes((manifest.parent / "e0.csv").read_bytes())
    monkeypatch.setenv("ZFJAX_CHECKPOINT_SECONDS", "0.3")
    for command in filter(None, blocks("docs/adding-a-model.md", "sh")[0].splitlines()):
        arguments = shlex.split(command)[1:]
        if "train" in arguments:
            with monkeypatch.context() as patch:
                patch.setattr("zfjax.api.training.Study.cross_validate", stop_after_the_sweep)
                assert cli(*arguments)[0] == 130
        status, _, messages = cli(*arguments)
        assert status == 0 and ("train" not in arguments or "Settings 1 to" not in messages), (command, messages)
    assert [len(pd.read_csv(f"{out}/sweep.csv")) for out in ("radial", "cnn", "egg-cnn")] == [4, 2, 2]
    assert list(pd.read_csv("cnn/curves.csv")) == ["fold", "step", "train_loss", "held_out_error"]
    assert all(Path(out, name).exists() for out in ("radial", "egg-cnn") for name in ("curves.png", "sweep.png"))
    for out in ("radial", "cnn"):
        assert pd.read_csv(f"{out}-stages/stages.csv").hpf.std() > 0.1
    assert len(pd.read_csv("egg-scores/eggs.csv")) == 16
    status, _, message = cli("stage", "movie.csv", "--model", "radial", "--out", "no-code")
    assert status == 2 and "--model-code" in message


def stop_after_the_sweep(study, *arguments, whole=cross_validation.Study.cross_validate, sweeping=False):
    if not sweeping:
        raise KeyboardInterrupt
    return whole(study, *arguments, sweeping=True)


def test_a_killed_run_resumes_and_an_edited_model_gets_nothing_old(manifest, monkeypatch):
    def train(source, **options):
        Path("mine.py").write_text(source)
        return zfjax.train(manifest, "mine.py:radial", **SMALL, **options)

    def interrupt(losses, folds, span):
        if span.start > 20:
            raise KeyboardInterrupt

    edited = SOURCE.replace("nn.gelu", "nn.tanh")
    monkeypatch.setenv("ZFJAX_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "_require_finite", interrupt)
        train(SOURCE, out="run")
    with pytest.raises(zfjax.InputError, match="checkpoints of another run"):
        train(edited, out="run")
    monkeypatch.delenv("ZFJAX_CHECKPOINT_SECONDS")
    resumed, unbroken = train(SOURCE, out="run"), train(SOURCE)
    pd.testing.assert_frame_equal(resumed.predictions, unbroken.predictions)
    pd.testing.assert_frame_equal(resumed.curves, unbroken.curves)
    assert not train("# a comment\n" + SOURCE, out="run").fold_variables  # read back
    for source in (edited, SOURCE.replace('takes="clouds"', 'takes="clouds", optimizer=optax.sgd')):
        with pytest.raises(zfjax.InputError, match="differs in: computation"):
            train(source, out="run")
    for source, why in ((edited, "other answers"), (SOURCE.replace("1.6, 24", "1.6, 20"), "do not fit")):
        Path("mine.py").write_text(source)
        with pytest.raises(zfjax.InputError, match=why):
            zfjax.load_stager("run", model="mine.py:radial")


def test_opening_a_folder_runs_no_code_that_it_names(small_run, tmp_path):
    Path("planted.py").write_text("open('ran', 'w')")
    small_run[1].model.save("model")
    description = json.loads(Path("model/model.json").read_text())
    Path("model/model.json").write_text(json.dumps(description | {"model": "planted.py:x"}))
    with pytest.raises(zfjax.InputError):
        zfjax.load_stager("model")
    assert not Path("ran").exists()


def test_own_initialisers_loss_optimizer_and_augmentation_are_used(manifest):
    def train(**hooks):
        return zfjax.train(manifest, replace(SPREAD, **hooks), fold=0, **SMALL)

    still = train(optimizer=optax.set_to_zero(), loss=lambda outputs, targets: 7 + 0 * outputs, augment=lambda _, x: x)
    assert (still.model.variables.params["own"]["kernel"] == 0.25).all() and (still.curves.train_loss == 7).all()
    with pytest.raises(zfjax.TrainingError):
        train(augment=lambda key, points: points * jnp.nan)


def test_a_sweep_gives_what_separate_runs_give_in_few_programs(manifest):
    grid = {"learning_rate": [3e-3, 3e-2], "seed": [0, 1], "gain": [1.0, 2.0], "width": [2, 4]}
    plan = plan_trials(SPREAD, None, {}, None, grid)
    assert plan.traced == ["learning_rate", "gain"] and [len(program) for program in plan.programs] == [8, 8]
    training = zfjax.train(manifest, SPREAD, sweep=grid, **SMALL)
    table = training.sweep
    assert table.mean_deviation_h.nunique() == 16
    assert training.metrics["mean_deviation_h"] == pytest.approx(table.mean_deviation_h.min(), rel=1e-5)
    np.testing.assert_allclose(table.behind_best, table.mean_deviation_h - table.mean_deviation_h.min(), atol=1e-6)
    row = table[list(grid)].to_dict("records")[6]
    alone = zfjax.train(manifest, SPREAD, **row, **SMALL)
    assert alone.metrics["mean_deviation_h"] == pytest.approx(table.mean_deviation_h[6], rel=1e-4)


def test_a_lane_that_diverges_stops_no_other(manifest):
    model = replace(SPREAD, optimizer=optax.sgd, loss=optax.squared_error)
    table = zfjax.train(manifest, model, sweep={"learning_rate": [1e-2, 1e5]}, fold=0, **SMALL).sweep
    assert table.flag.tolist() == ["", "training diverged"] and table.mean_deviation_h.isna().tolist() == [False, True]


def test_the_paired_interval_is_the_t_tests_over_groups(rng):
    differences = rng.normal(size=(6, 1)) + rng.normal(size=(6, 10))
    wanted = stats.ttest_1samp(differences.mean(1), 0).confidence_interval()
    ours = paired_interval(differences.ravel(), np.full(60, 1 / 60), np.repeat(list("abcdef"), 10))
    np.testing.assert_allclose(ours, [differences.mean(), *wanted])


@dataclass
class Decay:
    decay: float = 0.1


class Branching(nn.Module):
    rate: float = 0.1

    @nn.compact
    def __call__(self, points, deterministic):
        return nn.Dense(1)(nn.Dropout(self.rate, deterministic=deterministic)(points.std(1)))


def test_a_number_that_python_branches_on_runs_in_turn():
    def optimizer(rate, settings):
        return optax.adamw(rate, weight_decay=settings.decay)

    model = zfjax.Model(Branching(), "clouds", optimizer=optimizer, settings=Decay())
    plan = plan_trials(model, None, {}, 0, {"rate": [0, 0.5], "decay": [0, 1]})
    assert plan.programs == [[0, 1], [2, 3]] and plan.trials[2].model.network.rate == 0.5


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (SOURCE, "other", "It has: radial, small_cnn, egg_cnn"),
        (SOURCE, "small_cnn", "cannot read nuclei"),
        ("import zfjax\n1 / 0", "radial", "line 2: ZeroDivisionError"),
        (SOURCE.replace("nn.Dense(1)", "nn.Dense(3)").replace("[:, 0]", ""), "radial", "must return (3,), one stage"),
        (SOURCE.replace("radius.mean(1,", "radius.mean(5,"), "radial", "mine.py, line 19"),
        (SOURCE.replace("RadialNet(),", "RadialNet,"), "radial", "such as Net()"),
    ],
    ids=range(6),
)
def test_a_mistake_in_own_code_gets_one_message(cli, manifest, source, name, message):
    Path("mine.py").write_text(source)
    status, _, errors = cli("train", manifest, "--model", f"mine.py:{name}", "--out", "out")
    assert status == 2 and message in errors and errors.count("\n") == 1


def test_python_users_get_pythons_names(manifest):
    with pytest.raises(zfjax.InputError, match="`image_px` does nothing for invariant"):
        zfjax.train(manifest, image_px=64)
    with pytest.raises(zfjax.InputError, match="optimizer has its own"):
        zfjax.train(manifest, replace(SPREAD, optimizer=optax.adam(0.1)), learning_rate=0.2)


def test_apply_is_predict_under_jit_vmap_and_grad(small_run, manifest):
    clouds = [cloud[:80] for cloud in zfjax.read_movie(manifest.parent / "e0.csv").clouds[::11]]
    for stager in (small_run[1].model, zfjax.train(manifest, SPREAD, fold=0, **SMALL).model):
        value_and_slopes = jax.value_and_grad(stager.apply, (0, 2))
        batched = jax.jit(jax.vmap(value_and_slopes, (None, None, 0)))
        hpf, (by_variable, by_um) = batched(stager.variables, jax.random.key(0), np.stack(clouds))
        np.testing.assert_allclose(hpf, stager.predict(clouds), atol=2e-3)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(by_variable)) and np.abs(by_um).max() > 0
        step = 0.02 * by_um / np.abs(by_um).max((1, 2), keepdims=True)
        ahead, behind = (batched(stager.variables, jax.random.key(0), np.stack(clouds) + s)[0] for s in (step, -step))
        assert np.median((ahead - behind) / (2 * (by_um * step).sum((1, 2)))) == pytest.approx(1, abs=0.1)


class Extents(Views):
    view_shape = (3,)

    def encode(self, examples, targets, pretrained):
        return Encoded({"features": np.float32([cloud.std(0) / 100 for cloud in examples])}, np.arange(len(examples)))

    def ensemble(self, key, frozen, example):
        return example.std(0)[None] / 100


def test_own_views_need_only_an_encoding_and_an_ensemble(manifest):
    model = zfjax.Model(nn.Dense(1), "clouds", views=Extents)
    stager = zfjax.train(manifest, model, steps=40, fold=0).model
    cloud = zfjax.read_movie(manifest.parent / "e0.csv").clouds[3]
    (mean, deviation), weights = stager.variables.state["hpf_scale"], stager.variables.params
    wanted = mean + deviation * (cloud.std(0) / 100 @ weights["kernel"] + weights["bias"])
    np.testing.assert_allclose(stager.predict([cloud]), wanted, rtol=1e-3)
