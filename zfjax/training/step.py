"""One pure training step for one fold, and the ways to lift it over all folds."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from zfjax.ops import device
from zfjax.training.task import Task, Variables

Layout = Literal["vmap", "unrolled", "threads"]
# The most steps that one call takes.
CHUNK = 64


class FoldState(NamedTuple):
    variables: Variables
    optimizer: Any
    key: Array  # as raw bits, which a checkpoint can hold
    step: Array


Advance = Callable[
    [list[FoldState], PyTree, Int[np.ndarray, "folds steps batch"]],
    tuple[list[FoldState], Float[np.ndarray, "folds steps"]],
]


def train_step(
    task: Task, state: FoldState, shared: PyTree, rows: Int[Array, " batch"]
) -> tuple[FoldState, Float[Array, ""]]:
    draw_key, loss_key = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step))
    batch = task.draw(draw_key, shared, rows)
    params = state.variables.params

    def objective(params: PyTree) -> tuple[Array, PyTree]:
        return task.loss(state.variables._replace(params=params), shared, batch, loss_key)

    (loss, next_state), gradient = jax.value_and_grad(objective, has_aux=True)(params)
    optimizer = optax.with_extra_args_support(task.optimizer)
    updates, moments = optimizer.update(gradient, state.optimizer, params, value=loss)
    variables = Variables(optax.apply_updates(params, updates), next_state)
    return FoldState(variables, moments, state.key, state.step + 1), loss


def lift(task: Task, layout: Layout | None = None) -> Advance:
    """A function that takes all folds through up to `CHUNK` steps. It consumes the states it is given."""
    if layout is None:
        layout = "threads" if device.on_cpu() else "unrolled" if task.convolutional else "vmap"
    step = functools.partial(train_step, task)
    return _in_threads(step) if layout == "threads" else _in_one_loop(step, layout)


def _in_threads(step: Callable) -> Advance:
    """For a CPU: one compiled step, and a host thread per core that takes whole folds through it."""
    compiled = jax.jit(step, donate_argnums=0)

    def advance(
        states: list[FoldState], shared: PyTree, rows: np.ndarray
    ) -> tuple[list[FoldState], np.ndarray]:
        states, losses = list(states), np.empty(rows.shape[:2], np.float32)

        def run(fold: int) -> None:
            for n, batch in enumerate(rows[fold]):
                states[fold], losses[fold, n] = compiled(states[fold], shared, batch)

        with ThreadPoolExecutor(device.cpu_cores()) as pool:
            list(pool.map(run, range(len(states))))
        return states, losses

    return advance


def _in_one_loop(step: Callable, layout: Layout) -> Advance:
    """For an accelerator: all folds and many steps in one program, with no host in the loop."""

    def unrolled(states: list[FoldState], shared: PyTree, rows: Array) -> tuple[list[FoldState], Array]:
        results = [step(state, shared, batch) for state, batch in zip(states, rows, strict=True)]
        return [state for state, _ in results], jnp.stack([loss for _, loss in results])

    @functools.partial(jax.jit, donate_argnums=0)
    def loop(
        states: list[FoldState], shared: PyTree, rows: Array, count: Array
    ) -> tuple[list[FoldState], Array]:
        all_folds = jax.vmap(step, in_axes=(0, None, 0)) if layout == "vmap" else unrolled

        def body(n: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            current, loss = all_folds(carry[0], shared, rows[:, n])
            return current, carry[1].at[:, n].set(loss)

        first = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states) if layout == "vmap" else states
        last, losses = jax.lax.fori_loop(0, count, body, (first, jnp.zeros(rows.shape[:2])))
        if layout == "vmap":
            last = [jax.tree.map(lambda leaf, n=n: leaf[n], last) for n in range(len(states))]
        return last, losses

    def advance(
        states: list[FoldState], shared: PyTree, rows: np.ndarray
    ) -> tuple[list[FoldState], np.ndarray]:
        count = rows.shape[1]
        states, losses = loop(states, shared, np.pad(rows, ((0, 0), (0, CHUNK - count), (0, 0))), count)
        return states, np.asarray(losses)[:, :count]

    return advance
