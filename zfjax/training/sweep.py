"""Every combination of some settings, cross-validated, and each one's paired difference from the best."""

import itertools
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from zfjax.errors import InputError, TrainingError
from zfjax.models.model import Model
from zfjax.progress import log
from zfjax.settings import require_seed
from zfjax.training.checkpoints import Checkpoints
from zfjax.training.computation import can_trace
from zfjax.training.cross_validation import Study
from zfjax.training.model_task import pretrained_variables
from zfjax.training.objectives import class_weights, objective_of
from zfjax.training.problem import Problem, Trial

# Each setting's values, of which all combinations are tried; or several such grids.
Grid: TypeAlias = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]]
MAX_COMBINATIONS = 10_000
# The variables of a program's lanes, before the optimizer's moments.
MAX_LANE_BYTES = 1 << 30
LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class Plan:
    combinations: list[dict[str, Any]]
    trials: list[Trial]
    traced: list[str]  # the settings that are lanes
    programs: list[list[int]]  # the trials that run together


def plan_trials(
    model: Model, preset: str | None, settings: dict[str, Any], seed: int | None, grid: Grid | None
) -> Plan:
    """With no `grid`, the one trial of an ordinary training."""
    given = {name: value for name, value in (settings | {"seed": seed}).items() if value is not None}
    combinations = _combinations(grid or {}, given)
    trials = []
    for combination in combinations:
        changes = given | combination
        require_seed(own_seed := changes.pop("seed", 0))
        trials.append(Trial(model.configured(preset, **changes), int(own_seed)))
    if len(set(trials)) < len(trials):
        raise InputError("`sweep` names some settings twice. Give each value once.")
    first = trials[0].model
    # Traced in every run, so that a lane of a sweep is the very program of a run by itself.
    traced = ["learning_rate"] if first.follows_learning_rate else []
    swept = sorted({name for combination in combinations for name in combination} - {"seed", "learning_rate"})
    if numbers := [name for name in swept if isinstance(first.values[name], float)]:
        pretrained = pretrained_variables(first)
        traced += [name for name in numbers if can_trace(first, pretrained, name)]
    programs = defaultdict(list)
    for n, trial in enumerate(trials):
        programs[repr({name: value for name, value in trial.model.values.items() if name not in traced})].append(n)
    return Plan(combinations, trials, traced, list(programs.values()))


def _combinations(grid: Grid, given: dict[str, Any]) -> list[dict[str, Any]]:
    combinations: list[dict[str, Any]] = []
    for part in [grid] if isinstance(grid, Mapping) else grid:
        for name, values in part.items():
            if name in given:
                raise InputError(f"`{name}` is both given and swept. Leave one out.")
            if isinstance(values, str) or not (hasattr(values, "__len__") and len(values)):
                raise InputError(f"`sweep` has no list of values for {name}. Give some.")
        if len(combinations) + np.prod([len(values) for values in part.values()], dtype=float) > MAX_COMBINATIONS:
            raise InputError(f"`sweep` has over {MAX_COMBINATIONS:,} combinations. Give fewer values.")
        combinations += [dict(zip(part, values, strict=True)) for values in itertools.product(*part.values())]
    return combinations


def run_sweep(problem: Problem, plan: Plan, checkpoints: Path | None) -> tuple[pd.DataFrame, int, Study | None]:
    """The table, its best row, and that one's encoded data if they are still at hand."""
    store, objective = Checkpoints(checkpoints and checkpoints / "errors"), objective_of(plan.trials[0].model)
    # NaN where a row is not held out, and infinite where training diverged.
    done, errors = store.restore(np.full((len(plan.trials), len(problem.targets)), np.nan, np.float32))
    finished, study = 0, None
    for program in plan.programs:
        model, study = plan.trials[program[0]].model, None
        if finished + len(program) <= done:
            finished += len(program)
            continue
        study = Study(problem, model, pretrained_variables(model))
        size = max(1, MAX_LANE_BYTES // (study.variable_bytes * problem.plan["folds"]))
        for together in (program[first : first + size] for first in range(0, len(program), size)):
            finished += len(together)
            if finished <= done:
                continue
            log.info("Settings %d to %d of %d.", finished - len(together) + 1, finished, len(plan.trials))
            own = checkpoints and checkpoints / f"up-to-{finished}"
            runs = study.cross_validate([plan.trials[n] for n in together], plan.traced, own, sweeping=True)
            for n, run in zip(together, runs, strict=True):
                for fold, _, _, answers in run.folds:
                    found = objective.errors(answers, problem.targets[fold.test])
                    errors[n, fold.test] = np.where(np.isfinite(found), found, np.inf)
            store.save_if_due(finished, errors)
            if own:
                shutil.rmtree(own, ignore_errors=True)
    table, best = _table(problem, plan, errors.astype(float))
    return table, best, study if best in plan.programs[-1] else None


def _table(problem: Problem, plan: Plan, errors: Float[np.ndarray, "trials rows"]) -> tuple[pd.DataFrame, int]:
    strata, held_out, rows = objective_of(plan.trials[0].model).strata(problem.targets), ~np.isnan(errors), []
    means = np.array([class_weights(strata[some]) @ own[some] for own, some in zip(errors, held_out, strict=True)])
    if not np.isfinite(means).any():
        raise TrainingError("Training diverged at every setting. Sweep over lower values of `learning_rate`.")
    best = int(means.argmin())
    for n, combination in enumerate(plan.combinations):
        row = dict(combination)
        if np.isfinite(means[n]):
            own, both = held_out[n], held_out[n] & held_out[best]
            row |= problem.scores(errors[n, own], class_weights(strata[own]))
            if both.any():
                difference = (errors[n] - errors[best])[both]
                interval = paired_interval(difference, class_weights(strata[both]), problem.groups[both])
                row |= dict(zip(("behind_best", "behind_best_low", "behind_best_high"), interval, strict=True))
        rows.append(row | {"flag": "" if np.isfinite(means[n]) else "training diverged"})
    table = pd.DataFrame(rows)
    return table[[*table.columns.drop("flag"), "flag"]], best


def paired_interval(
    differences: Float[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"], groups: Shaped[np.ndarray, " rows"]
) -> tuple[float, float, float]:
    """The weighted mean and its 95 % interval, with the group as the replicate, as in a paired t-test."""
    from scipy.special import stdtrit

    mean = float(weights @ differences)
    shares = np.bincount(np.unique(groups, return_inverse=True)[1], weights * (differences - mean))
    if (count := len(shares)) < 2:
        return mean, np.nan, np.nan
    half = stdtrit(count - 1, (1 + LEVEL) / 2) * np.sqrt(count / (count - 1) * shares @ shares)
    return mean, mean - half, mean + half
