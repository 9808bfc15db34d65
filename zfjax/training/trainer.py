"""The training loop: all folds together, resumable, with a progress bar."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PyTree

from zfjax.errors import TrainingError
from zfjax.progress import log, progress_bar
from zfjax.training.checkpoints import Checkpoints
from zfjax.training.folds import Fold, batch_rows
from zfjax.training.step import CHUNK, FoldState, Layout, lift
from zfjax.training.task import Task, Variables


@dataclass(frozen=True)
class Validation:
    """Scores each fold `every` so many steps. The variables with the lowest first score are kept."""

    every: int
    names: tuple[str, ...]
    score: Callable[[Variables, Fold], Sequence[float]]


class Trained(NamedTuple):
    variables: list[Variables]
    losses: Float[np.ndarray, "folds steps"]
    scores: Float[np.ndarray, "folds validations names"]


def first_states(task: Task, folds: Sequence[Fold], seed: int) -> list[FoldState]:
    start_optimizer = jax.jit(task.optimizer.init)

    def first(fold: Fold) -> FoldState:
        init_key, steps_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), fold.stream))
        # Steps overwrite their state in place, so no two folds may share an array.
        variables = jax.device_put(jax.tree.map(np.array, task.init(init_key, fold)))
        step = jax.device_put(np.int32(0))
        return FoldState(variables, start_optimizer(variables.params), jax.random.key_data(steps_key), step)

    return [first(fold) for fold in folds]


def train_folds(
    task: Task,
    shared: PyTree,
    folds: Sequence[Fold],
    *,
    steps: int,
    batch: int,
    seed: int = 0,
    checkpoints: Path | None = None,
    validation: Validation | None = None,
    layout: Layout | None = None,
) -> Trained:
    """Train every fold. The result of each depends only on the seed, its number and its rows."""
    states = first_states(task, folds, seed)
    every = validation.every if validation else steps
    record = Trained(
        [_on_host(state.variables) for state in states] if validation else [],
        np.zeros((len(folds), steps), np.float32),
        np.full((len(folds), steps // every, len(validation.names) if validation else 1), np.inf, np.float32),
    )
    store = Checkpoints(checkpoints)
    done, (states, record) = store.restore((states, record))
    if done:
        log.info("Resuming at step %d of %d.", done, steps)
    states, shared = jax.device_put((states, shared))
    advance, chunk = lift(task, layout), 1

    with progress_bar(None, "Training", "step", total=steps, initial=done) as bar:
        while done < steps:
            span = range(done, min(done + chunk, steps, (done // every + 1) * every))
            started = time.monotonic()
            states, losses = advance(
                states, shared, np.stack([batch_rows(f, seed, span, batch) for f in folds])
            )
            # About a second per call keeps the bar alive and Ctrl-C quick.
            chunk = int(np.clip(len(span) / (time.monotonic() - started + 1e-6), 1, CHUNK))
            _require_finite(losses, folds, span)
            record.losses[:, span.start : span.stop] = losses
            done = span.stop
            if validation and done % every == 0:
                _validate(validation, states, folds, record, done // every - 1)
            store.save_if_due(done, (states, record))
            bar.set_postfix(loss=f"{losses.mean():.3g}", refresh=False)
            bar.update(len(span))
    return record if validation else record._replace(variables=[state.variables for state in states])


def _on_host(variables: Variables) -> Variables:
    return jax.tree.map(np.array, variables)


def _validate(
    validation: Validation, states: list[FoldState], folds: Sequence[Fold], record: Trained, turn: int
) -> None:
    for n, (state, fold) in enumerate(zip(states, folds, strict=True)):
        record.scores[n, turn] = validation.score(state.variables, fold)
        if record.scores[n, :, 0].argmin() == turn:
            record.variables[n] = _on_host(state.variables)


def _require_finite(losses: Float[np.ndarray, "folds steps"], folds: Sequence[Fold], span: range) -> None:
    if not np.isfinite(losses).all():
        step, fold = np.argwhere(~np.isfinite(losses.T))[0]
        raise TrainingError(
            f"The loss of {folds[fold].name} is no longer finite at step {span[step] + 1}, so training stopped. "
            "Lower --learning-rate, and check the data for extreme values."
        )
