"""One pure training step for one fold, and the ways to lift it over all folds and devices."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, PyTree

from zfjax.cores import cpu_cores
from zfjax.kernels import device
from zfjax.training.task import Shared, Task, Variables

Layout = Literal["vmap", "in_turn", "threads"]
# The most steps that one call takes.
CHUNK = 64
DEVICES = "devices"
# A larger model fills the cores by itself, and each step that runs beside another takes gigabytes more.
_SIDE_BY_SIDE_BYTES = 256 << 20


class FoldState(NamedTuple):
    variables: Variables
    optimizer: Any
    key: Array  # as raw bits, which a checkpoint can hold
    step: Any
    settings: dict[str, Array] | None = None


Advance = Callable[
    [list[FoldState], Shared, Int[np.ndarray, "folds steps batch"]],
    tuple[list[FoldState], Float[np.ndarray, "folds steps"]],
]


def train_step(
    task: Task, state: FoldState, shared: Shared, rows: Int[Array, " batch"]
) -> tuple[FoldState, Float[Array, ""]]:
    task = task.with_settings(state.settings) if task.with_settings and state.settings else task
    draw_key, loss_key = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step))
    batch = task.draw(draw_key, shared, rows)
    params = state.variables.params

    def objective(params: PyTree) -> tuple[Array, PyTree]:
        return task.loss(state.variables._replace(params=params), batch, loss_key)

    (loss, next_state), gradient = jax.value_and_grad(objective, has_aux=True)(params)
    optimizer = optax.with_extra_args_support(task.optimizer)
    updates, moments = optimizer.update(gradient, state.optimizer, params, value=loss)
    variables = Variables(optax.apply_updates(params, updates), next_state)
    return state._replace(variables=variables, optimizer=moments, step=state.step + 1), loss


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), (DEVICES,)), PartitionSpec(*axes))


def on_every_device(arrays: PyTree) -> PyTree:
    if jax.device_count() == 1:
        return jax.device_put(arrays)
    whole = functools.partial(jax.make_array_from_process_local_data, _sharding())
    return jax.tree.map(lambda array: whole(np.asarray(array), np.shape(array)), arrays)


def on_host(arrays: PyTree) -> PyTree:
    """NumPy copies, which outlive the steps that overwrite their state in place."""
    return jax.tree.map(np.array, arrays)


def lift(task: Task, layout: Layout | None = None) -> Advance:
    """A function that takes all folds through up to `CHUNK` steps. It consumes the states it is given."""
    if layout is None:
        one_cpu = device.on_cpu() and jax.device_count() == 1
        layout = "threads" if one_cpu else "in_turn" if task.convolutional else "vmap"
    step = functools.partial(train_step, task)
    if layout == "vmap":
        return _looped(functools.partial(vmapped_steps, step))
    in_loop = layout == "in_turn" or not task.convolutional
    one_fold = _looped(functools.partial(spread_steps, step)) if in_loop else _step_by_step(step)

    def advance(states: list[FoldState], shared: Shared, rows: np.ndarray) -> tuple[list[FoldState], np.ndarray]:
        def run(fold: int) -> tuple[FoldState, np.ndarray]:
            return one_fold(states[fold], shared, rows[fold])

        # One thread to spare keeps the cores busy when the folds do not divide among them.
        small = sum(leaf.nbytes for leaf in jax.tree.leaves(states[0].variables)) < _SIDE_BY_SIDE_BYTES
        with ThreadPoolExecutor(cpu_cores() + 1) as pool:
            after, losses = zip(
                *(pool.map if layout == "threads" and small else map)(run, range(len(states))), strict=True
            )
        return list(after), np.stack(losses)

    return advance


def _looped(steps: Callable) -> Callable:
    """`steps` compiled once for any number of steps up to `CHUNK`."""
    loop = device.compiled(steps, donate_argnums=0, out_shardings=_sharding() if jax.device_count() > 1 else None)

    def advance(states: Any, shared: Shared, rows: Int[np.ndarray, "*folds steps batch"]) -> tuple[Any, np.ndarray]:
        count = rows.shape[-2]
        states, losses = loop(states, shared, rows.take(np.arange(CHUNK), -2, mode="clip"), count)
        return states, np.asarray(losses)[..., :count]

    return advance


def _step_by_step(step: Callable) -> Callable:
    """For convolutions on a CPU, whose gradients are slow inside a compiled loop."""
    compiled = device.compiled(step, least_memory=True, donate_argnums=0)

    def advance(state: FoldState, shared: Shared, rows: Int[np.ndarray, "steps batch"]) -> tuple[FoldState, np.ndarray]:
        losses = np.empty(len(rows), np.float32)
        for n, batch in enumerate(rows):
            state, losses[n] = compiled(state, shared, batch)
        return state, losses

    return advance


def _repeat(step: Callable, states: Any, shared: Shared, rows: Array, count: Array) -> tuple[Any, Array]:
    """Many steps in one program, with no host in the loop."""

    def body(n: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        states, loss = step(carry[0], shared, rows[..., n, :])
        return states, carry[1].at[..., n].set(loss)

    return jax.lax.fori_loop(0, count, body, (states, jnp.zeros(rows.shape[:-1])))


def vmapped_steps(
    step: Callable, states: list[FoldState], shared: Shared, rows: Array, count: Array
) -> tuple[list[FoldState], Array]:
    """Each device takes its own folds. Repeats of the first folds fill up the last devices."""
    folds = np.arange(len(states) + -len(states) % jax.device_count()) % len(states)
    stacked = jax.tree.map(lambda *leaves: jnp.stack([leaves[n] for n in folds]), *states)
    run = functools.partial(_repeat, jax.vmap(step, in_axes=(0, None, 0)))
    if jax.device_count() > 1:
        own, whole = PartitionSpec(DEVICES), PartitionSpec()
        run = jax.shard_map(
            run, mesh=_sharding().mesh, in_specs=(own, whole, own, whole), out_specs=own, check_vma=False
        )
    stacked, losses = run(stacked, shared, rows[folds], count)
    changed = stacked._replace(settings=None)
    after = [jax.tree.map(lambda leaf, n=n: leaf[n], changed) for n in range(len(states))]
    return [new._replace(settings=old.settings) for new, old in zip(after, states, strict=True)], losses[: len(states)]


def spread_steps(
    step: Callable, state: FoldState, shared: Shared, rows: Array, count: Array
) -> tuple[FoldState, Array]:
    """One fold, with each batch spread over the devices."""

    def spread_step(state: FoldState, shared: Shared, batch: Array) -> tuple[FoldState, Array]:
        if jax.device_count() > 1:
            batch = jax.lax.with_sharding_constraint(batch, _sharding(DEVICES))
        return step(state, shared, batch)

    return _repeat(spread_step, state, shared, rows, count)
