"""The training loop: all folds together, resumable, with a progress bar."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from zfjax.cores import cpu_cores
from zfjax.errors import TrainingError
from zfjax.kernels.device import release_freed_memory
from zfjax.progress import log, progress_bar
from zfjax.training.checkpoints import Checkpoints
from zfjax.training.feeding import feed
from zfjax.training.folds import Fold, batch_rows
from zfjax.training.step import FoldState, Layout, lift, on_every_device, on_host
from zfjax.training.task import Shared, Task, Variables


@dataclass(frozen=True)
class Validation:
    """Scores each fold `every` so many steps, and at the end. The variables with the lowest first score are kept."""

    every: int
    names: tuple[str, ...]
    score: Callable[[Variables, Fold], Sequence[float]]


@dataclass(frozen=True)
class Monitor:
    """As `Validation`, for a figure that is only looked at. Beside a validation, it follows that one's steps."""

    every: int
    score: Callable[[Variables, Fold], float]


class Trained(NamedTuple):
    variables: list[Variables]
    losses: Float[np.ndarray, "folds steps"]
    scores: Float[np.ndarray, "folds validations names"]
    monitored: Float[np.ndarray, "folds looks"]


def first_state(task: Task, fold: Fold, seed: int) -> FoldState:
    init_key, steps_key = jax.random.split(jax.random.fold_in(jax.random.key(fold.seed_or(seed)), fold.stream))
    # Steps overwrite their state in place, and `init` may hand the same arrays to every fold.
    variables = jax.device_put(task.init(init_key, fold), may_alias=False)
    if task.convolutional:  # a step's one large buffer cannot reuse what the initialisers took
        jax.block_until_ready(variables)
        release_freed_memory()
    moments, settings = jax.jit(task.optimizer.init)(variables.params), jax.tree.map(np.float32, fold.settings)
    return FoldState(variables, moments, jax.random.key_data(steps_key), np.int32(0), settings)


def train_folds(
    task: Task,
    shared: Shared,
    folds: Sequence[Fold],
    *,
    steps: int,
    batch: int,
    seed: int = 0,
    checkpoints: Path | None = None,
    validation: Validation | None = None,
    monitor: Monitor | None = None,
    tolerate_divergence: bool = False,
    layout: Layout | None = None,
) -> Trained:
    """Train every fold. The result of each depends only on the seed, its number, its rows and its settings."""
    states = _side_by_side(lambda fold: first_state(task, fold, seed), folds, in_turn=task.convolutional)
    every = validation.every if validation else monitor.every if monitor else steps
    looks = -(-steps // every)
    record = Trained(
        [on_host(state.variables) for state in states] if validation else [],
        np.zeros((len(folds), steps), np.float32),
        np.full((len(folds), *((looks, len(validation.names)) if validation else (1, 1))), np.inf, np.float32),
        np.full((len(folds), looks), np.nan, np.float32),
    )
    store, settings = Checkpoints(checkpoints), [state.settings for state in states]
    done, (progress, record) = store.restore(([state[:-1] for state in states], record))
    if done:
        log.info("Resuming at step %d of %d.", done, steps)
    states = on_every_device([FoldState._make((*own, values)) for own, values in zip(progress, settings, strict=True)])
    del progress
    advance = lift(task, layout)

    def rows_of(span: range) -> np.ndarray:
        return np.stack([batch_rows(fold, seed, span, batch) for fold in folds])

    def look(n: int) -> None:
        variables, number = _local(states[n].variables), (done - 1) // every
        if monitor:
            record.monitored[n, number] = monitor.score(variables, folds[n])
        if validation:
            record.scores[n, number] = validation.score(variables, folds[n])
            if record.scores[n, :, 0].argmin() == number:
                record.variables[n] = on_host(variables)

    with progress_bar(None, "Training", "step", total=steps, initial=done) as bar:
        for span, data, rows in feed(shared, rows_of, range(done, steps), every):
            states, losses = advance(states, data, rows)
            if not tolerate_divergence:
                _require_finite(losses, folds, span)
            record.losses[:, span.start : span.stop] = losses
            done = span.stop
            if done % every == 0 or done == steps:
                _side_by_side(look, range(len(folds)), in_turn=task.convolutional or validation is not None)
            store.save_if_due(done, ([state[:-1] for state in states], record))
            bar.set_postfix(loss=f"{losses.mean():.3g}", refresh=False)
            bar.update(len(span))
    chosen = record.variables or [_local(state.variables) for state in states]
    return record._replace(variables=jax.device_put(chosen))


def _local(variables: Variables) -> Variables:
    """Off the mesh of devices, so that any one device can use them."""
    return variables if jax.device_count() == 1 else on_host(variables)


def _side_by_side(work: Callable[[Any], Any], items: Sequence[Any], in_turn: bool) -> list[Any]:
    """A fold's scaling and scoring may take as long as its steps. A CNN's fill the cores, and take gigabytes."""
    with ThreadPoolExecutor(min(cpu_cores(), 4)) as pool:
        return list((map if in_turn else pool.map)(work, items))


def _require_finite(losses: Float[np.ndarray, "folds steps"], folds: Sequence[Fold], span: range) -> None:
    if not np.isfinite(losses).all():
        step, fold = np.argwhere(~np.isfinite(losses.T))[0]
        raise TrainingError(
            f"The loss of {folds[fold].name} is no longer finite at step {span[step] + 1}, so training stopped. "
            "Lower `learning_rate`, and check the data for extreme values."
        )
