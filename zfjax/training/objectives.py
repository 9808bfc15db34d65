"""What a model is asked for, a stage or a class, and how its outputs become answers and errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import optax
from jaxtyping import Array, Float, Int
from scipy.special import log_softmax

from zfjax.models.histogram import SPAN
from zfjax.models.model import Model
from zfjax.ops.optimizers import huber

State = dict[str, Any]


def class_weights(strata: Int[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    """Of each error in a mean in which every class counts the same."""
    weights = 1 / np.bincount(strata)[strata]
    return weights / weights.sum()


@dataclass(frozen=True)
class Regression:
    """A network learns standardised stages. Its answers are hours."""

    model: Model
    scores = ("error",)  # what `score` gives; the first picks the best epoch

    def scaling(self, targets: np.ndarray) -> State:
        binned = self.model.pipeline.histogram  # whose bins lie evenly over the range
        middle, spread = (targets.min() + targets.max()) / 2, np.ptp(targets) / SPAN
        middle, spread = (middle, spread) if binned else (targets.mean(), targets.std())
        return {"hpf_scale": np.array([middle, spread or 1], np.float32)}

    def strata(self, targets: np.ndarray) -> Int[np.ndarray, " rows"]:
        return np.zeros(len(targets), int)

    def loss(self, state: State, outputs: Array, targets: Array) -> Array:
        standard = (targets - state["hpf_scale"][0]) / state["hpf_scale"][1]
        return self.model.hook("loss", outputs, standard) if self.model.loss else huber(outputs, standard)

    def answers(self, state: State, outputs: Any) -> Any:
        """Of a batch, in NumPy or JAX."""
        middle, spread = outputs.__array_namespace__().asarray(state["hpf_scale"], float)
        return middle + spread * self.model.hook("readout", outputs, otherwise=outputs)

    def errors(self, answers: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, " rows"]:
        return np.abs(answers - targets)

    def score(self, answers: np.ndarray, targets: np.ndarray) -> tuple[float, ...]:
        return (self.errors(answers, targets).mean(),)


@dataclass(frozen=True)
class Classification:
    """A network learns from balanced classes. Its answers are logits for their real shares."""

    model: Model
    scores = ("loss", "accuracy")

    def scaling(self, targets: np.ndarray) -> State:
        return {}

    def strata(self, targets: np.ndarray) -> Int[np.ndarray, " rows"]:
        return targets

    def loss(self, state: State, outputs: Array, targets: Array) -> Array:
        usual = optax.softmax_cross_entropy_with_integer_labels
        return self.model.hook("loss", outputs, targets) if self.model.loss else usual(outputs, targets)

    def answers(self, state: State, outputs: Any) -> Any:
        prior = state.get("log_prior", np.zeros(self.model.classes))
        return outputs + outputs.__array_namespace__().asarray(prior, float)[None]

    def errors(self, answers: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, " rows"]:
        return np.where(np.isfinite(answers).all(1), answers.argmax(1) != targets, np.nan)

    def score(self, answers: np.ndarray, targets: np.ndarray) -> tuple[float, ...]:
        losses, weights = -log_softmax(answers, axis=1)[np.arange(len(targets)), targets], class_weights(targets)
        return weights @ losses, 1 - weights @ self.errors(answers, targets)


def objective_of(model: Model) -> Regression | Classification:
    return Classification(model) if model.classes else Regression(model)


def log_prior(natural: np.ndarray, sampled: np.ndarray, classes: int) -> Float[np.ndarray, " classes"]:
    """What undoes the difference between the real shares of the classes and those that training saw."""
    real, seen = (np.bincount(targets, minlength=classes) + 0.5 for targets in (natural, sampled))
    return np.log(real / real.sum() * seen.sum() / seen).astype(np.float32)
