"""Training an egg classifier: all folds and the final model together, scored on held-out groups."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import softmax

from zfjax.eggs.classifier import Classifier
from zfjax.eggs.fitting import fit
from zfjax.eggs.labelled import LabelledEggs, patch_table
from zfjax.eggs.recipes import EggRecipe
from zfjax.eggs.scores import classification_scores, fit_temperature
from zfjax.errors import InputError, require_choice
from zfjax.training.folds import Fold, assign_balanced_folds, make_folds

# One part in so many of a fold's training groups picks its best epoch.
CHECK_PARTS = 6


@dataclass(frozen=True, eq=False)
class EggTraining:
    predictions: pd.DataFrame  # image, x, y, fold, true_label, label, probability; all held out
    metrics: dict[str, Any]
    model: Classifier
    curves: pd.DataFrame  # by phase, fold and epoch, for the paper's schedule


def positive_class(eggs: LabelledEggs, asked: str | None) -> str:
    if asked is not None:
        require_choice("class", asked, eggs.classes)
        return asked
    named = [name for name in eggs.classes if re.fullmatch(r"(un|non?[t -]*)fertili[sz]ed", name, re.I)]
    return named[0] if named else eggs.classes[np.bincount(eggs.target).argmin()]


def patch_folds(
    eggs: LabelledEggs, patches: pd.DataFrame, recipe: EggRecipe, folds: list[Fold], seed: int
) -> tuple[list[Fold], dict[int, np.ndarray]]:
    """The folds over patches instead of eggs, and each one's patches for picking the best epoch."""
    egg, groups = patches.egg.to_numpy(), eggs.table.group.to_numpy()
    shown = patches.groupby("egg").cumcount().to_numpy() < recipe.samples
    result, checks = [], {}
    for fold in folds:
        train = fold.train
        if recipe.schedule == "paper":
            parts = min(CHECK_PARTS, len(set(groups[train])))
            if parts < 2:
                raise InputError(f"{eggs.name}: too few images or groups to pick a best epoch. Use the default model.")
            apart = assign_balanced_folds(groups[train], eggs.target[train], parts, seed) == parts - 1
            checks[fold.number], train = np.flatnonzero(np.isin(egg, train[apart]) & shown), train[~apart]
        rows = np.flatnonzero(np.isin(egg, train))
        if recipe.augment == "turns":  # rare classes are repeated
            counts = np.bincount(eggs.target[train])
            rows = np.repeat(rows, np.rint(counts.max() / counts[eggs.target[egg[rows]]]).astype(int))
        result.append(Fold(fold.number, rows, np.flatnonzero(np.isin(egg, fold.test) & shown)))
    return result, checks


def cross_validate_eggs(
    eggs: LabelledEggs,
    recipe: EggRecipe,
    *,
    folds: int,
    positive: str,
    only: int | Literal["all"] = "all",
    seed: int = 0,
    checkpoints: Path | None = None,
) -> EggTraining:
    held_out_in = assign_balanced_folds(eggs.table.group.to_numpy(), eggs.target, folds, seed)
    egg_folds, patches, classes = (make_folds(held_out_in, only), patch_table(eggs.target, recipe), len(eggs.classes))
    over_patches, checks = patch_folds(eggs, patches, recipe, egg_folds, seed)
    epoch_patches = len(patches) * (folds - 1) // folds
    fitted = fit(
        eggs, patches, recipe, over_patches, checks, epoch_patches=epoch_patches, seed=seed, checkpoints=checkpoints
    )

    def log_prior(fold: Fold, patched: Fold) -> np.ndarray:
        natural, sampled = (
            np.bincount(eggs.target[rows], minlength=classes) + 0.5
            for rows in (fold.train, patches.egg.to_numpy()[patched.train])
        )
        return np.log(natural / natural.sum() * sampled.sum() / sampled)

    priors = [log_prior(*both) for both in zip(egg_folds, over_patches, strict=True)]
    rows = np.concatenate([fold.test for fold in egg_folds])
    logits = np.vstack(
        [
            raw.reshape(-1, recipe.samples, classes).mean(1) + prior
            for raw, prior in zip(fitted.held_out_logits, priors, strict=True)
        ]
    )
    number, target = held_out_in[rows], eggs.target[rows]
    # Each fold's probabilities are calibrated on the other folds.
    temperatures = {n: fit_temperature(logits[number != n], target[number != n]) for n in np.unique(number)}
    probabilities = softmax(logits / np.array([temperatures[n] for n in number])[:, None], axis=1)
    predictions = eggs.table.loc[rows, ["image", "x", "y"]].assign(
        fold=number,
        true_label=eggs.table.label[rows],
        label=np.array(eggs.classes)[logits.argmax(1)],
        probability=probabilities.max(1),
    )
    predictions = predictions.sort_index().reset_index(drop=True)
    metrics: dict[str, Any] = classification_scores(predictions, positive)
    metrics["folds"] = [
        {"fold": int(n), **classification_scores(part, positive)} for n, part in predictions.groupby("fold")
    ]
    metrics |= {"positive": positive, "model": recipe.model, "patches": len(patches)}
    trained_on = {
        "eggs": dict(
            zip(eggs.classes, np.bincount(eggs.target[egg_folds[-1].train], minlength=classes).tolist(), strict=True)
        ),
        "radius_px": float(eggs.table.radius.median()),
        "seed": seed,
        "balanced_accuracy": metrics["balanced_accuracy"],
    }
    model = Classifier(
        recipe, eggs.classes, positive, fitted.variables[-1], priors[-1], fit_temperature(logits, target), trained_on
    )
    return EggTraining(predictions, metrics, model, fitted.curves)
