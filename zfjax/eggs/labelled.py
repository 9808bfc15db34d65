"""Labelled eggs, as the problem that cross-validation solves: its folds, its scores and its classifier."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, UInt8
from scipy.special import softmax

from zfjax.eggs.classifier import Classifier, cutting_for
from zfjax.eggs.crops import Cutting, crop_eggs
from zfjax.eggs.familiarity import describing, kept_rows, remember
from zfjax.eggs.groups import THUMBNAIL_PX, choose_groups
from zfjax.eggs.lab_scenes import Scenes, lab_scenes
from zfjax.eggs.plates import read_pixels
from zfjax.eggs.scores import classification_scores, fit_temperature
from zfjax.errors import InputError, require_choice
from zfjax.io.egg_tables import CIRCLE, REMOVED
from zfjax.io.image_list import ImageEntry, files_of, images_at
from zfjax.io.loading import load_each
from zfjax.io.options import Reading
from zfjax.io.run_folder import checksum
from zfjax.models.model import Model
from zfjax.models.one_pass import CropsAndScenes, EggAndScenes
from zfjax.progress import log
from zfjax.training.folds import assign_balanced_folds, fitting_count
from zfjax.training.problem import CrossValidation, Problem, Training

MAX_CLASSES, MAX_PICTURES = 100, 120
THUMBNAIL, PICTURE = Cutting(THUMBNAIL_PX), Cutting(96, colour=True)


@dataclass(frozen=True, eq=False)
class EggTraining(Training):
    pictures: dict[int, np.ndarray] = field(default_factory=dict)  # of the most confident mistakes, by their rows


def cut_out(
    name: str, table: pd.DataFrame, cuttings: Sequence[Cutting], entries: dict[Path, ImageEntry]
) -> dict[Cutting, UInt8[np.ndarray, "eggs px px *rgb"]]:
    """The crops of each kind. Images are read one by one, and only the crops are kept."""

    def crops_of(item: tuple) -> list[np.ndarray]:
        path, eggs = item
        image = read_pixels(entries[path])[0]
        height, width = image.shape[:2]
        outside = eggs[
            ~(eggs.x.between(-eggs.radius, width + eggs.radius) & eggs.y.between(-eggs.radius, height + eggs.radius))
        ]
        if len(outside):
            x, y = outside.iloc[0][["x", "y"]]
            raise InputError(
                f"{name}: the egg at x={x:g}, y={y:g} lies outside {path} ({width} x {height}). Give pixels."
            )
        return [crop_eggs(image, eggs[CIRCLE].to_numpy(), *cutting) for cutting in cuttings]

    by_image = load_each(crops_of, list(table.groupby("path", sort=False)))
    return dict(zip(cuttings, map(np.concatenate, zip(*by_image, strict=True)), strict=True))


def labelled_eggs(
    name: str,
    labels: pd.DataFrame,
    models: Sequence[Model],
    reading: Reading,
    folds: int | None,
    only: int | Literal["all"],
    positive: str | None,
) -> "LabelledEggs":
    """The eggs that have a label, cut out for those models and grouped. `labels` may list removed circles."""
    if (unlabelled := int(((labels.label == "") & (labels.edit != REMOVED)).sum())) and labels.label.any():
        log.info("%s: %d eggs have no label, and are left out.", name, unlabelled)
    table = labels[labels.label != ""].sort_values(["path", "y", "x"], ignore_index=True)
    names, targets = np.unique(table.label.to_numpy(str), return_inverse=True)
    if not 2 <= len(classes := tuple(names.tolist())) <= MAX_CLASSES:
        raise InputError(f"{name}: its labels name {len(classes)} classes. Label eggs of 2 to {MAX_CLASSES} classes.")
    if positive is None:
        named = [label for label in classes if re.fullmatch(r"(un|non?[t -]*)fertili[sz]ed", label, re.I)]
        positive = named[0] if named else classes[np.bincount(targets).argmin()]
    positive = {label.casefold(): label for label in classes}.get(positive.casefold(), positive)
    require_choice("class", positive, classes)
    tunes_detector = isinstance(models[0].pipeline, CropsAndScenes)
    paths = list((labels if tunes_detector else table).path.unique())
    entries = dict(zip(paths, images_at(paths, reading.for_pictures(name)), strict=True))
    crops = cut_out(name, table, list({*map(cutting_for, models), THUMBNAIL, PICTURE}), entries)
    table = table.assign(
        plate=[entries[path].plate for path in table.path], well=[entries[path].well or "" for path in table.path]
    )
    table["group"], kind = choose_groups(name, table, crops[THUMBNAIL], folds)
    count = fitting_count(name, folds, 5, table.group.nunique(), f"groups (by {kind})")
    scenes = None
    if tunes_detector:
        scenes = lab_scenes(list(entries.values()), [rows for _, rows in labels.groupby("path", sort=False)])
    plan = {"folds": count, "only": only, "positive": positive}
    files, groups = files_of(list(entries.values())), table.group.to_numpy()
    return LabelledEggs(name, files, targets, groups, plan, table, crops, classes, kind, scenes)


@dataclass(frozen=True, eq=False)
class LabelledEggs(Problem):
    table: pd.DataFrame  # as `read_labels` gives it, with `group` filled in
    crops: dict[Cutting, UInt8[np.ndarray, "eggs px px *rgb"]]
    classes: tuple[str, ...]
    split_on: str
    scenes: Scenes | None  # for a model that also finds eggs

    def fingerprint(self) -> str:
        groups = pd.factorize(self.table.group, sort=True)[0]
        rows = self.table[["image", *CIRCLE, "label"]].to_csv()
        return checksum([rows, groups, self.crops[PICTURE], *(self.scenes or ())])

    def format_1_fingerprint(self, model: Model) -> str:
        return checksum([self.table[["image", *CIRCLE, "label", "group"]].to_csv(), self.crops[cutting_for(model)]])

    def held_out_in(self, seed: int) -> Int[np.ndarray, " eggs"]:
        return assign_balanced_folds(self.groups, self.targets, self.plan["folds"], seed)

    def examples(self, model: Model) -> tuple[list[Any], Int[np.ndarray, " eggs"]]:
        crops, rows = list(self.crops[cutting_for(model)]), np.arange(len(self.table))
        if self.scenes is None:
            return crops, rows
        scenes, circles = self.scenes
        dealt = np.resize(np.arange(len(scenes)), (len(rows), -(-len(scenes) // len(rows))))
        return [EggAndScenes(crop, scenes[own], circles[own]) for crop, own in zip(crops, dealt, strict=True)], rows

    def scores(self, errors: Float[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"]) -> dict[str, float]:
        return {"balanced_accuracy": 1 - float(weights @ errors), "accuracy": 1 - float(errors.mean())}

    def result(self, run: CrossValidation) -> Training:
        (model, seed), positive, final = run.trial, self.plan["positive"], run.folds[-1]
        held_out = [fitted for fitted in run.folds if len(fitted.fold.test)]
        rows, logits = np.concatenate([own.fold.test for own in held_out]), np.vstack([own.answers for own in held_out])
        number, targets = self.held_out_in(seed)[rows], self.targets[rows]
        # Each fold's probabilities are calibrated on the other folds.
        temperatures = {n: fit_temperature(logits[number != n], targets[number != n]) for n in np.unique(number)}
        probabilities = softmax(logits / np.array([temperatures[n] for n in number])[:, None], axis=1)
        predictions = self.table.loc[rows, ["image", "x", "y"]].assign(
            fold=number,
            true_label=self.table.label[rows],
            label=np.array(self.classes)[logits.argmax(1)],
            probability=probabilities.max(1),
        )
        predictions, rows = predictions.sort_index().reset_index(drop=True), np.sort(rows)
        mistakes = predictions[predictions.label != predictions.true_label].probability.nlargest(MAX_PICTURES)
        pictures = {n: self.crops[PICTURE][rows[n]] for n in mistakes.index}
        metrics: dict[str, Any] = classification_scores(predictions, positive)
        metrics["folds"] = [
            {"fold": int(n), **classification_scores(part, positive)} for n, part in predictions.groupby("fold")
        ]
        metrics |= {"positive": positive, "model": model.name, "patches": run.rows}
        metrics |= {"split_on": self.split_on, "groups": self.table.group.nunique()}
        metrics["labels_from_a_model"] = int((self.table.source == "model").sum())
        counts = np.bincount(self.targets[final.fold.train], minlength=len(self.classes))
        trained_on = {
            "eggs": dict(zip(self.classes, counts.tolist(), strict=True)),
            "radius_px": float(self.table.radius.median()),
            "seed": seed,
            **{name: metrics[name] for name in ("balanced_accuracy", "accuracy", "majority_accuracy")},
        }
        temperature, kept = (
            fit_temperature(logits, targets),
            final.fold.train[kept_rows(self.targets[final.fold.train])],
        )
        features = run.outputs_of(describing(model), final.variables, kept)[:, len(self.classes) :]
        training_eggs = remember(features, self.targets[kept], self.groups[kept], len(self.classes))
        classifier = Classifier(model, final.variables, self.classes, positive, temperature, trained_on, training_eggs)
        by_fold = [own.variables for own in held_out]
        return EggTraining(predictions, metrics, classifier, run.curves, by_fold, pictures=pictures)
