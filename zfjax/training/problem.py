"""Labelled data as cross-validation sees them, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from zfjax.models.model import Model
from zfjax.models.views import Variables
from zfjax.training.folds import Fold


class Trial(NamedTuple):
    model: Model
    seed: int


class Fitted(NamedTuple):
    fold: Fold  # its rows are the problem's
    variables: Variables
    outputs: Float[np.ndarray, "held_out *outputs"]  # the module's own, as the mean over views
    answers: Float[np.ndarray, "held_out *classes"]  # hours, or logits


class CrossValidation(NamedTuple):
    trial: Trial
    folds: list[Fitted]  # the user's model is the last
    curves: pd.DataFrame
    rows: int  # that an epoch over all examples has
    outputs_of: Callable[[Model, Variables, np.ndarray], np.ndarray]  # of those rows, from what is already encoded


@dataclass(frozen=True, eq=False)
class Training:
    """What `zfjax.train` and `zfjax.train_eggs` return. After a sweep, all but `sweep` is of the best settings."""

    predictions: pd.DataFrame  # all held out
    metrics: dict[str, Any]
    model: Any  # a `Stager` or `Classifier`, trained on everything unless one fold was asked for
    curves: pd.DataFrame  # fold, step, train_loss, held_out_error
    fold_variables: Sequence[Variables] = ()  # by fold; they are not stored with a run
    sweep: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Problem(ABC):
    name: str
    files: Sequence[Path]
    targets: Shaped[np.ndarray, " rows"]
    groups: Shaped[np.ndarray, " rows"]  # no split cuts one
    plan: dict[str, Any]  # `folds`, `only`, and whatever else tells this run from another on the same data

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def format_1_fingerprint(self, model: Model) -> str: ...

    @abstractmethod
    def held_out_in(self, seed: int) -> Int[np.ndarray, " rows"]: ...

    @abstractmethod
    def examples(self, model: Model) -> tuple[Sequence[np.ndarray], Int[np.ndarray, " examples"]]:
        """Each row's cloud or image, then any that only add to training; and the row that each stands for."""

    def with_other_evidence(self, model: Model, fitted: Fitted) -> Fitted:
        """A problem may know more than the model sees, as staging knows the nucleus counts."""
        return fitted

    @abstractmethod
    def scores(self, errors: Float[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"]) -> dict[str, float]:
        """A sweep's columns. The first is the one that settings are ranked by."""

    @abstractmethod
    def result(self, run: CrossValidation) -> Training: ...
