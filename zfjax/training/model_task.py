"""A `Model` as the trainer's `Task`."""

import functools
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PRNGKeyArray, PyTree

from zfjax.models.model import Collections, Model
from zfjax.models.views import Variables
from zfjax.training.folds import Fold
from zfjax.training.objectives import objective_of
from zfjax.training.task import Shared, Task


def pretrained_variables(model: Model) -> dict[str, Collections]:
    return {"backbone": {}, "module": {}} | model.hook("pretrained", otherwise={})


def _initialised(model: Model, key: PRNGKeyArray, frozen: Collections) -> dict[tuple[str, ...], Array]:
    return flatten_dict(model.init(key, model.frozen_layers(frozen, jnp.ones((2, *model.pipeline.view_shape)))))


_jitted_init = jax.jit(_initialised, static_argnums=0)


def variable_shapes(model: Model, frozen: Collections) -> dict[tuple[str, ...], jax.ShapeDtypeStruct]:
    return _jitted_init.eval_shape(model, jax.random.key(0), frozen)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _initialised_at(model: Model, paths: tuple, key: PRNGKeyArray, frozen: Collections) -> list[Array]:
    """Only these initialisers are compiled."""
    made = _jitted_init(model, key, frozen)
    return [made[path] for path in paths]


def first_variables(model: Model, key: PRNGKeyArray, frozen: Collections, given: Collections) -> Variables:
    """Those that are `given`, and the rest from the module's own initialisers."""
    known, paths = flatten_dict(given), variable_shapes(model, frozen)
    if missing := tuple(path for path in paths if path not in known):
        known |= dict(zip(missing, _initialised_at(model, missing, key, frozen), strict=True))
    state = unflatten_dict({path: known[path] for path in paths})
    return Variables(state.pop("params", {}), state)


def batch_loss(model: Model, variables: Variables, inputs: PyTree, targets: Array, key: PRNGKeyArray) -> tuple:
    """The loss, and the next state."""
    outputs, penalty, changed = model.forward_in_training(variables, inputs, key)
    loss = objective_of(model).loss(variables.state, outputs, targets)
    loss = loss.mean() if loss.ndim else loss
    return loss if penalty is None else loss + penalty, variables.state | changed


def model_task(
    model: Model, shared: Shared, start: Callable[[Fold], Collections], steps: int, epoch_steps: int
) -> Task:
    """`shared.by_row` is the encoded data and their targets. `start` gives the variables that a fold is handed."""
    by_row, targets = shared.by_row

    def init(key: PRNGKeyArray, fold: Fold) -> Variables:
        # The learning rate is no part of the network, and would only make it compile again.
        own = model.with_values(**{name: value for name, value in fold.settings.items() if name != "learning_rate"})
        params, state = first_variables(own, key, shared.constant, start(fold))
        scaling = own.pipeline.scaling(by_row, fold.train) | objective_of(own).scaling(targets[fold.train])
        return Variables(params, state | scaling)

    def with_settings(values: dict[str, Array]) -> Task:
        own = model.with_values(**values)

        def draw(key: PRNGKeyArray, shared: Shared, rows: Array) -> tuple[PyTree, Array]:
            return own.pipeline.draw(key, shared.by_row[0], shared.constant, rows, True), shared.by_row[1][rows]

        def loss(variables: Variables, batch: PyTree, key: PRNGKeyArray) -> tuple[Array, PyTree]:
            inputs = own.pipeline.scaled(variables.state, batch[0], key)
            return batch_loss(own, variables, inputs, batch[1], key)

        return Task(init, draw, loss, own.make_optimizer(steps, epoch_steps))

    shapes = variable_shapes(model, shared.constant)
    convolves = any(shape.ndim > 3 or "Conv" in "".join(path) for path, shape in shapes.items())
    runs_backbone = bool(shared.constant) and "images" in by_row
    return replace(with_settings({}), convolutional=convolves or runs_backbone, with_settings=with_settings)
