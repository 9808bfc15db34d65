import shutil

import jax
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import safetensors.numpy
from sklearn import metrics

import zfjax
from zfjax.eggs.crops import crop_eggs
from zfjax.eggs.familiarity import UNFAMILIAR
from zfjax.eggs.scores import fit_temperature
from zfjax.models import features, vgg16_gap
from zfjax.models.egg_transfer import patch_table
from zfjax.models.frozen import backbone_weights, frozen_features
from zfjax.simulation.wells import render_well
from zfjax.training.cross_validation import Study


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    """Twelve wells with three fertilised eggs and one other, and an empty well."""
    folder, rng, rows = tmp_path_factory.mktemp("plate"), np.random.default_rng(1), []
    for n in range(13):
        well, name = render_well(rng, np.arange(4 * (n < 12)) > 0), f"-p_{'AB'[n // 7]}{n % 7 + 1:02}.png"
        PIL.Image.fromarray(well.image).save(folder / name)
        rows += [
            (name, *circle, "fertilised" if alive else "unfertilised") for circle, alive in zip(*well[1:], strict=True)
        ]
    pd.DataFrame(rows, columns=["image", "x", "y", "radius", "label"]).to_csv(folder / "labels.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def trained(plate, hub_resnet, tmp_path_factory):
    out = tmp_path_factory.mktemp("classifier")
    return out, zfjax.train_eggs(plate / "labels.csv", folds=3, weights=hub_resnet, steps=200, out=out)


def test_scores_match_scikit_learn_and_no_image_is_split(trained):
    table, scores = trained[1].predictions, trained[1].metrics
    truth, called = table.true_label == "unfertilised", table.label == "unfertilised"
    wanted = [
        f(truth, called)
        for f in (
            metrics.accuracy_score,
            metrics.balanced_accuracy_score,
            metrics.recall_score,
            metrics.precision_score,
        )
    ]
    assert [scores[name] for name in ("accuracy", "balanced_accuracy", "sensitivity", "precision")] == pytest.approx(
        wanted
    )
    assert (
        scores["specificity"] == pytest.approx(metrics.recall_score(~truth, ~called))
        and scores["balanced_accuracy"] > 0.7
    )
    assert table.groupby("image").fold.nunique().max() == 1


def first_crops(plate, count):
    labels = pd.read_csv(plate / "labels.csv")
    return crop_eggs(np.asarray(PIL.Image.open(plate / labels.image[0])), labels.iloc[:count, 1:4].to_numpy(), 96)


def test_a_saved_classifier_is_a_pure_function(plate, trained):
    classifier, crops, key = zfjax.load_classifier(trained[0]), np.float32(first_crops(plate, 2)), jax.random.key(0)

    def log_odds(variables, crop):
        probabilities = classifier.apply(variables, key, crop)
        return jax.numpy.log(probabilities[0] / probabilities[1]), probabilities

    both = jax.jit(jax.vmap(jax.grad(log_odds, (0, 1), has_aux=True), (None, 0)))
    (for_variables, for_crops), probabilities = both(classifier.variables, crops)
    np.testing.assert_allclose(probabilities, trained[1].model.probabilities(crops), atol=0.03)
    wanted = np.array([[1, -1]] * 2) / classifier.temperature
    np.testing.assert_allclose(for_variables.params["output"]["bias"], wanted, rtol=1e-3)
    assert np.isfinite(for_crops).all() and np.abs(for_crops).max((1, 2)).all()


def test_a_models_own_weights_give_the_usual_backbones_features(plate):
    try:
        backbone = backbone_weights("resnet18")
    except zfjax.InputError:
        pytest.skip("the Hugging Face Hub cannot be reached")
    own = features.other_weights(features.FeatureSettings(weights="timm/resnet18.tv_in1k"))["backbone"]
    crops = first_crops(plate, 2)[..., None] * np.float32([[[[1, 0.8, 0.5]]]]) / 255
    ours, usual = jax.jit(features.PooledStages().apply)(own, crops), frozen_features("resnet18", backbone, crops)
    assert np.corrcoef(np.ravel(ours), np.ravel(usual))[0, 1] > 0.99


def test_eggs_that_differ_only_in_colour_are_told_apart(plate, hub_resnet, tmp_path):
    labels = pd.read_csv(plate / "labels.csv")[:24]
    labels["label"] = np.where(labels.index // 4 % 2, "red", "green")
    for name, label in labels.groupby("image").label.first().items():
        tint = [1, 0.5, 0.6] if label == "red" else [0.5, 0.755, 0.6]  # of one luminance
        PIL.Image.fromarray(np.uint8(np.asarray(PIL.Image.open(plate / name))[..., None] * tint)).save(tmp_path / name)
    training = zfjax.train_eggs(labels, image_folder=tmp_path, folds=3, weights=hub_resnet, steps=200)
    assert training.metrics["model"] == "features" and training.metrics["accuracy"] == 1


def test_things_unlike_the_training_eggs_are_flagged_and_counted_apart(plate, trained, tmp_path):
    image = np.array(PIL.Image.open(plate / "-p_A01.png"))
    eggs = pd.read_csv(plate / "labels.csv")[:4].assign(image="A01.png", label="", edit="added")
    for x, y, radius in eggs.iloc[:2, 1:4].to_numpy():
        image[np.hypot(*(np.indices(image.shape) - [[[y]], [[x]]])) < radius] = 40
    PIL.Image.fromarray(image).save(tmp_path / "A01.png")
    fresh = render_well(np.random.default_rng(9), np.arange(4) > 0)
    PIL.Image.fromarray(fresh.image).save(tmp_path / "A02.png")
    scored = zfjax.score_eggs(tmp_path, trained[1].model, corrections=eggs, out=tmp_path / "out")
    assert set(scored.x[scored.flag == UNFAMILIAR]) == set(eggs.x[:2])
    wells = pd.read_csv(tmp_path / "out/wells.csv")
    assert wells.flagged.tolist() == [2, 0] and (wells.fertilised_count + wells.unfertilised_count).tolist() == [2, 4]


def test_a_useless_classifier_says_so_first_and_shows_its_mistakes(cli, plate, hub_resnet, tmp_path):
    labels = pd.read_csv(plate / "labels.csv")
    labels.assign(label=np.random.default_rng(0).permutation(labels.label)).to_csv(tmp_path / "labels.csv", index=False)
    options = ["--image-folder", plate, "--folds", 3, "--weights", hub_resnet, "--steps", 200]
    printed = cli("eggs", "train", tmp_path / "labels.csv", *options, "--out", tmp_path / "run")[1]
    table, page = pd.read_csv(tmp_path / "run/predictions.csv"), (tmp_path / "run/report.html").read_text()
    assert printed.startswith("This classifier is no better") and "no better than calling" in page
    assert page.count('alt="the egg"') == (table.label != table.true_label).sum() > 0
    scored = cli("eggs", "score", plate / "-p_A01.png", "--model", tmp_path / "run", "--out", tmp_path / "scored")
    assert scored[1].startswith("This classifier is no better")


def test_the_default_models_settings_take_effect_or_are_refused(cli, plate, hub_resnet, tmp_path):
    def train(**settings):
        return zfjax.train_eggs(few, image_folder=plate, folds=2, fold=0, weights=hub_resnet, **settings)

    few = pd.read_csv(plate / "labels.csv")[:8]
    slow, fast = train(epochs=64, learning_rate=1e-5), train(epochs=64, learning_rate=1e-3)
    moved = [np.abs(run.model.variables.params["output"]["kernel"]).max() for run in (slow, fast)]
    assert slow.curves.step.max() == 64 * 4 / 128 and moved[1] > 30 * moved[0] > 0
    for options, words in (
        (["--preset", "full"], "--preset does nothing"),
        (["--model", "features", "--weights", "none"], "random features"),
        (["--weights", "none", "--freeze", "layer4"], "random weights"),
    ):
        status, _, error = cli("eggs", "train", plate / "labels.csv", *options, "--out", tmp_path / "out")
        assert status == 2 and words in error


def test_with_no_weights_every_layer_learns(plate, monkeypatch):
    monkeypatch.setattr("zfjax.api.training._run", lambda _, problem, plan, *rest: plan.trials[0].model)
    model = zfjax.train_eggs(plate / "labels.csv", weights="none")
    assert (model.name, model.settings.freeze, model.hook("backbone")) == ("resnet18", "none", None)


def test_the_papers_balancing_makes_7864_patches():
    target = (np.arange(638) < 92).astype(int)
    egg, degrees, _ = patch_table(target, vgg16_gap.classifier.settings)
    assert np.bincount(target[egg]).tolist() == [4368, 3496]
    assert set(degrees[egg == 0]) == set(range(0, 181, 10)) and set(degrees[egg == 637]) == {0, 60, 120, 180}


@pytest.fixture(scope="module")
def vgg_weights(tmp_path_factory):
    """Random ones, in torchvision's layout."""
    rng, tensors, channels = np.random.default_rng(0), {}, 3
    layers = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
    for layer, width in zip(layers, [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6, strict=True):
        tensors[f"features.{layer}.weight"] = (
            rng.standard_normal((width, channels, 3, 3), np.float32) * (2 / 9 / channels) ** 0.5
        )
        tensors[f"features.{layer}.bias"], channels = np.zeros(width, np.float32), width
    safetensors.numpy.save_file(tensors, path := tmp_path_factory.mktemp("vgg") / "vgg.safetensors")
    return path


@pytest.mark.parametrize(("model", "freeze"), [("vgg16-gap", "block4"), ("vgg16-dense", "block5")])
def test_the_papers_networks_learn_and_pick_their_epoch_apart(model, freeze, plate, vgg_weights, tmp_path, monkeypatch):
    lanes, make_lane = [], Study._lane
    monkeypatch.setattr(
        Study, "_lane", lambda study, *rest: lanes.append((study, make_lane(study, *rest))) or lanes[-1][1]
    )
    labels, tunes = pd.read_csv(plate / "labels.csv"), freeze == "block4"
    labels.loc[1::4, "label"] = "third"
    settings = {"augment": "none", "image_px": 32, "batch": 8, "weights": vgg_weights, "freeze": freeze}
    settings |= {"head_epochs": 6, "epochs": 2, "epoch_steps": 1} if tunes else {"epochs": 6}
    training = zfjax.train_eggs(labels, model, folds=2, image_folder=plate, out=tmp_path, **settings)
    curves = training.curves.query("fold == -1")
    assert (
        curves.epoch.tolist() == [*range(1, 7), *[1, 2] * tunes]
        and curves.train_loss.iloc[5] < 0.8 * curves.train_loss.iloc[0]
    )
    for study, lane in lanes:
        parts = [
            set(study.problem.groups[rows])
            for rows in (study.source[lane.train], study.source[lane.validation], lane.split.test)
        ]
        assert parts[1] and sum(map(len, parts)) == len(set.union(*parts)) == 12
    crops = crop_eggs(np.asarray(PIL.Image.open(plate / labels.image[0])), labels.iloc[:8, 1:4].to_numpy(), 32)
    probabilities = zfjax.load_classifier(tmp_path).probabilities(crops)
    np.testing.assert_allclose(probabilities, training.model.probabilities(crops), atol=1e-6)
    assert probabilities.shape == (8, 3) and np.ptp(probabilities[:, 0]) > 1e-4


def test_calibration_recovers_a_known_temperature(rng):
    logits = np.column_stack([np.zeros(5000), rng.normal(0, 2, 5000)])
    target = (rng.random(5000) < 1 / (1 + np.exp(-logits[:, 1]))).astype(int)
    assert fit_temperature(3 * logits, target) == pytest.approx(3, rel=0.1)


def test_scoring_a_plate_with_a_map_and_corrections(cli, plate, trained, tmp_path):
    (tmp_path / "map.csv").write_text("Well;Treatment\na1;=DMSO\nB6;none\n")
    pd.read_csv(plate / "labels.csv").head(1).assign(label="Dead").to_csv(tmp_path / "fix.csv", index=False)
    options = ["--plate-map", tmp_path / "map.csv", "--corrections", tmp_path / "fix.csv", "--out", tmp_path / "out"]
    assert cli("eggs", "score", plate, "--model", trained[0] / "model", *options)[0] == 0
    eggs, wells = (pd.read_csv(tmp_path / "out/eggs.csv"), pd.read_csv(tmp_path / "out/wells.csv").set_index("well"))
    assert wells.eggs.tolist() == [4] * 12 + [0] and wells.Treatment["A01"] == "'=DMSO" and wells.Dead_count["A01"] == 1
    assert eggs.query("label == 'Dead'").model_label.tolist() == ["unfertilised"]
    assert (wells.fertilised_share.head(12) == 0.75).mean() > 0.8 and (plate / eggs.image[0]).exists()


def test_the_answer_counts_a_time_lapses_eggs_once(plate, trained, tmp_path):
    for name in ("C01_t01", "C01_t02", "C02_t01", "C02_t02"):
        shutil.copy(plate / "-p_A01.png", tmp_path / f"{name}.png")
    answer = zfjax.score_eggs(tmp_path, trained[1].model).attrs["answer"]
    assert answer[-1] == "8 eggs in 2 images at the last of 2 times: 6 fertilised, 2 unfertilised."


def test_sites_add_up_and_time_points_do_not(plate, trained, tmp_path):
    for name in ("p_C01_s1", "p_C01_s2", "D01-early", "D01-late"):
        shutil.copy(plate / "-p_A01.png", tmp_path / f"{name}.png")
    zfjax.score_eggs(tmp_path, trained[1].model, out=tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/wells.csv")[["well", "eggs"]].to_numpy().tolist() == [
        ["D01", 4],
        ["D01", 4],
        ["C01", 8],
    ]
