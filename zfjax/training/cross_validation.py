"""The one cross-validation: folds, seeds and swept numbers as lanes of one program, scored on held-out groups."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float, Int, PyTree

from zfjax.errors import InputError
from zfjax.kernels.hosts import over_devices
from zfjax.models.model import Collections, Model
from zfjax.models.views import Variables
from zfjax.training.feeding import take_rows
from zfjax.training.folds import FINAL, Fold, assign_balanced_folds, make_folds
from zfjax.training.model_task import model_task, variable_shapes
from zfjax.training.objectives import class_weights, log_prior, objective_of
from zfjax.training.problem import CrossValidation, Fitted, Problem, Trial
from zfjax.training.task import Shared
from zfjax.training.trainer import Monitor, Validation, train_folds

# One part in so many of a fold's training groups picks its best epoch.
VALIDATION_PARTS = 6
ROWS_PER_LAUNCH = 32
Rows = Int[np.ndarray, " rows"]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Lane(Fold):
    """Its rows are encoded ones, and in `train` rare classes are repeated."""

    trial: int
    model: Model
    split: Fold  # of the problem's rows
    validation: Rows
    prior: dict[str, np.ndarray]
    start: Collections


@functools.partial(jax.jit, static_argnums=0)
def _plain_views(model: Model, by_row: PyTree, frozen: Collections) -> PyTree:
    return model.pipeline.draw(jax.random.key(0), by_row, frozen, jax.numpy.arange(ROWS_PER_LAUNCH), False)


def _overlaid(base: Collections, top: Collections) -> Collections:
    return unflatten_dict(flatten_dict(base) | flatten_dict(top))


class Study:
    """A problem, encoded once for a model and all its variants that differ only in their seed and traced numbers."""

    def __init__(self, problem: Problem, model: Model, pretrained: dict[str, Collections]) -> None:
        self.problem, self.model = problem, model
        self.examples, source = problem.examples(model)
        self.frozen, self.given = jax.device_put(pretrained["backbone"]), pretrained["module"]
        self.encoded = model.pipeline.encode(
            self.examples, problem.targets[source], pretrained | {"backbone": self.frozen}
        )
        self.source = source[self.encoded.example]
        self.targets = problem.targets[self.source]
        self.first_row = np.unique(self.source, return_index=True)[1]

    @property
    def variable_bytes(self) -> int:
        return 1 + sum(shape.size * shape.dtype.itemsize for shape in variable_shapes(self.model, self.frozen).values())

    def cross_validate(
        self, trials: Sequence[Trial], traced: Sequence[str], checkpoints: Path | None, sweeping: bool = False
    ) -> list[CrossValidation]:
        """While `sweeping` there is no final model and no curve, and a lane that diverges stops no other."""
        lanes = [
            self._lane(n, trial, split)
            for n, trial in enumerate(trials)
            for split in make_folds(self.problem.held_out_in(trial.seed), self.problem.plan["only"])
            if not (sweeping and split.number == FINAL)
        ]
        if warm_up := self.model.hook("warm_up"):
            early = [
                replace(lane, model=lane.model.with_values(**lane.model.hook("warm_up").changes)) for lane in lanes
            ]
            # Its backbone may reach into the pretrained layers that the main phase tunes.
            deeper = _overlaid(self.given, self.frozen)
            warmed, head = self._train(early, deeper, traced, checkpoints and checkpoints / "head", sweeping)
            starts = (_overlaid(self.given, warm_up.hand_over(own)) for own in warmed)
            lanes = [replace(lane, start=start) for lane, start in zip(lanes, starts, strict=True)]
            checkpoints = checkpoints and checkpoints / "tuning"
        trained, curves = self._train(lanes, self.frozen, traced, checkpoints, sweeping)
        if warm_up:
            curves = pd.concat(
                [head.assign(phase="head"), curves.assign(phase="tuning", step=curves.step + head.step.max())]
            )
        curves = curves.sort_values(["fold", "step"], ignore_index=True)

        def result(n: int) -> CrossValidation:
            fitted = [self._fitted(lane, own) for lane, own in zip(lanes, trained, strict=True) if lane.trial == n]
            own_curves = curves[curves.trial == n].drop(columns="trial")
            return CrossValidation(trials[n], fitted, own_curves, len(self.source), self.outputs_of)

        return list(map(result, range(len(trials))))

    def _predicting(self, lane: _Lane) -> Model:
        """Lanes that differ only in how they learn share the programs that predict."""
        return lane.model.with_values(learning_rate=self.model.settings.learning_rate)

    def _lane(self, number: int, trial: Trial, split: Fold) -> _Lane:
        (model, seed), targets = trial, self.problem.targets
        train, validation, strata = split.train, split.train[:0], objective_of(model).strata(targets)
        if model.keep_best_epoch:
            groups = self.problem.groups[train]
            if (parts := min(VALIDATION_PARTS, len(set(groups)))) < 2:
                raise InputError(f"{self.problem.name}: too few groups to pick a best epoch. Use the default model.")
            apart = assign_balanced_folds(groups, strata[train], parts, seed) == parts - 1
            train, validation = train[~apart], train[apart]
        # What only adds to training, such as a simulation, follows its source.
        rows = np.flatnonzero(np.isin(self.source, train))
        if model.pipeline.balances_classes:
            counts = np.bincount(own := strata[self.source[rows]])
            rows = np.repeat(rows, np.rint(counts.max() / counts[own]).astype(int))
        natural = targets[split.train] if model.pipeline.favours_common_classes else self.targets[rows]
        prior = {"log_prior": log_prior(natural, self.targets[rows], model.classes)} if model.classes else {}
        own_parts = {"trial": number, "model": model, "split": split, "validation": self.first_row[validation]}
        return _Lane(split.number, rows, self.first_row[split.test], seed, prior=prior, start=self.given, **own_parts)

    def _views(self, model: Model, rows: Rows) -> list[PyTree]:
        launches = np.resize(rows, (-(-len(rows) // ROWS_PER_LAUNCH), ROWS_PER_LAUNCH))
        return [_plain_views(model, take_rows(self.encoded.by_row, some), self.frozen) for some in launches]

    def _outputs(self, model: Model, variables: Variables, views: list[PyTree], count: int) -> np.ndarray:
        return np.concatenate([model.pipeline.launch_views(variables, some, ROWS_PER_LAUNCH) for some in views])[:count]

    def _train(
        self, lanes: list[_Lane], frozen: Collections, traced: Sequence[str], checkpoints: Path | None, sweeping: bool
    ) -> tuple[list[Variables], pd.DataFrame]:
        lanes = [replace(lane, settings={name: lane.model.values[name] for name in traced}) for lane in lanes]
        model, count, objective = lanes[0].model, self.problem.plan["folds"], objective_of(self.model)
        rows, batch = len(self.source) * (count - 1) // count, model.settings.batch
        steps, epoch = model.settings.step_count(rows), model.settings.epoch_length(rows)
        # Looking at held-out rows costs a few percent of the training.
        every = epoch if model.keep_best_epoch else -(-steps // int(np.clip(steps * batch // 640, 5, 25)))
        looked_at = int(np.clip(every * batch // 10, ROWS_PER_LAUNCH, 256))

        @functools.cache
        def sample(lane: _Lane, part: str) -> tuple[Model, Rows, list[PyTree]]:
            own, rows = self._predicting(lane), getattr(lane, part)
            stride = -(-len(rows) // (looked_at if part == "test" else len(lane.validation)))
            rows = rows[np.argsort(self.targets[rows], kind="stable")][::stride]
            return own, rows, self._views(own, rows)

        def judged(variables: Variables, lane: _Lane, part: str) -> tuple[np.ndarray, np.ndarray]:
            own, rows, views = sample(lane, part)
            outputs = self._outputs(own, variables, views, len(rows))
            return np.asarray(objective_of(own).answers(variables.state, outputs)), self.targets[rows]

        def score(variables: Variables, lane: Any) -> list[float]:
            """With no prior, as the balanced training sees them."""
            return [one for part in ("validation", "train") for one in objective.score(*judged(variables, lane, part))]

        def held_out_error(variables: Variables, lane: Any) -> float:
            if not len(lane.test):
                return np.nan
            answers, targets = judged(variables.with_state(**lane.prior), lane, "test")
            return class_weights(objective.strata(targets)) @ objective.errors(answers, targets)

        names = tuple(f"{part}_{name}" for part in ("validation", "training") for name in objective.scores)
        shared = Shared((self.encoded.by_row, self.targets), frozen)
        trained = train_folds(
            model_task(model, shared, operator.attrgetter("start"), steps, epoch),
            shared,
            lanes,
            steps=steps,
            batch=batch,
            checkpoints=checkpoints,
            validation=Validation(every, names, score) if model.keep_best_epoch else None,
            monitor=None if sweeping else Monitor(every, held_out_error),
            tolerate_divergence=sweeping,
        )
        ends = np.minimum(np.arange(every, steps + every, every), steps)

        def curve(n: int) -> pd.DataFrame:
            losses = [part.mean() for part in np.split(trained.losses[n], ends[:-1])]
            table = pd.DataFrame({"trial": lanes[n].trial, "fold": lanes[n].number, "step": ends, "train_loss": losses})
            table["held_out_error"] = np.nan if sweeping else trained.monitored[n]
            picked = {"epoch": table.index + 1} | dict(zip(names, trained.scores[n].T, strict=False))
            return table.assign(**picked) if model.keep_best_epoch else table

        return trained.variables, pd.concat(map(curve, range(len(lanes))))

    def outputs_of(self, model: Model, variables: Variables, rows: Rows) -> Float[np.ndarray, "rows *outputs"]:
        """The mean over a prediction's views."""
        if (stored := self.encoded.predicted_from) is None:
            predict = functools.partial(model.pipeline.predict, model.pipeline.for_prediction(variables))
            return np.array(over_devices(predict, [self.examples[n] for n in rows]))
        by_view = self._outputs(model, variables, self._views(model, stored[rows].ravel()), stored[rows].size)
        return by_view.reshape(len(rows), stored.shape[1], *by_view.shape[1:]).mean(1)

    def _fitted(self, lane: _Lane, trained: Variables) -> Fitted:
        model, variables = self._predicting(lane), trained.with_state(**jax.device_put(lane.prior), frozen=self.frozen)
        if not len(lane.test):
            return Fitted(lane.split, variables, np.zeros(0), np.zeros(0))
        outputs = self.outputs_of(model, variables, lane.split.test)
        answers = np.asarray(objective_of(model).answers(variables.state, outputs))
        return self.problem.with_other_evidence(model, Fitted(lane.split, variables, outputs, answers))
