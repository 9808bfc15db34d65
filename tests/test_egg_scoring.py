import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from sklearn import metrics

import zfjax
from zfjax.eggs.cross_validation import patch_folds
from zfjax.eggs.labelled import cut_out, patch_table
from zfjax.eggs.recipes import choose_egg_recipe
from zfjax.eggs.scores import fit_temperature
from zfjax.io.egg_tables import read_labels
from zfjax.simulation.wells import render_well
from zfjax.training.folds import assign_balanced_folds, make_folds

MARKUP = "=<img src=x onerror=alert(1)>"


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
    return out, zfjax.train_eggs(plate / "labels.csv", folds=3, weights=hub_resnet, out=out)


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


def test_the_papers_balancing_makes_7864_patches():
    target = (np.arange(638) < 92).astype(int)
    patches = patch_table(target, choose_egg_recipe("vgg16-gap", "paper"))
    assert np.bincount(target[patches.egg]).tolist() == [4368, 3496]
    assert set(patches.degrees[patches.egg == 0]) == set(range(0, 181, 10)) and set(
        patches.degrees[patches.egg == 637]
    ) == {0, 60, 120, 180}


def test_the_best_epoch_is_picked_apart_from_both_training_and_test(plate):
    recipe, eggs = (
        choose_egg_recipe("vgg16-gap", "quick"),
        cut_out("", read_labels(plate / "labels.csv"), 32, zfjax.Reading()),
    )
    patches, groups = patch_table(eggs.target, recipe), eggs.table.group.to_numpy()
    folds, checks = patch_folds(eggs, patches, recipe, make_folds(assign_balanced_folds(groups, eggs.target, 3, 0)), 0)
    for fold in folds:
        parts = [set(groups[patches.egg[rows]]) for rows in (fold.train, checks[fold.number], fold.test)]
        assert parts[1] and sum(map(len, parts)) == len(set.union(*parts)) == 12


def test_both_phases_of_the_papers_schedule_with_three_classes(plate, hub_resnet, tmp_path):
    labels = pd.read_csv(plate / "labels.csv")
    labels.loc[1::4, "label"] = "third"
    settings = {
        "schedule": "paper",
        "augment": "none",
        "samples": 1,
        "freeze": "layer3",
        "image_px": 32,
        "head_epochs": 3,
        "epochs": 2,
        "batch": 8,
    }
    training = zfjax.train_eggs(labels, folds=2, weights=hub_resnet, image_folder=plate, out=tmp_path, **settings)
    assert training.curves.groupby("phase").epoch.max().to_dict() == {"head": 3, "tuning": 2}
    crops = cut_out("", read_labels(labels, plate), 32, zfjax.Reading()).crops
    probabilities = zfjax.load_classifier(tmp_path).probabilities(crops)
    np.testing.assert_allclose(probabilities, training.model.probabilities(crops), atol=1e-6)
    assert probabilities.shape == (48, 3)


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


def test_sites_add_up_and_time_points_do_not(plate, trained, tmp_path):
    for name in ("p_C01_s1", "p_C01_s2", "D01-early", "D01-late"):
        shutil.copy(plate / "-p_A01.png", tmp_path / f"{name}.png")
    zfjax.score_eggs(tmp_path, trained[1].model, out=tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/wells.csv")[["well", "eggs"]].to_numpy().tolist() == [
        ["D01", 4],
        ["D01", 4],
        ["C01", 8],
    ]


def test_label_in_a_browser_save_and_train(plate, hub_resnet, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    eggs = zfjax.detect_eggs(plate, out=tmp_path / "found")
    with playwright.sync_playwright() as driver:
        page, trouble = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.accept()))
        page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
        page.goto((tmp_path / "found/report.html").as_uri())
        page.fill("#new-class", MARKUP)
        page.click("#add-class")
        page.locator(".egg").first.focus()
        page.keyboard.type("13" * 12)
        page.locator(".egg").nth(3).click()  # from the third class round to the first
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "labels.csv")
        page.reload()
        assert page.inner_text("#status") == f"24 of {len(eggs)} labelled by you" and not trouble
    predictions = zfjax.train_eggs(tmp_path / "labels.csv", folds=2, weights=hub_resnet).predictions
    assert (
        predictions.true_label.tolist()
        == ["fertilised", MARKUP, "fertilised", "fertilised"] + ["fertilised", MARKUP] * 10
    )
