"""What a model computes, as a checksum that any edit to its layers, loss, augmentation or optimizer changes."""

import contextlib
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

import zfjax
from zfjax.errors import ZfjaxError
from zfjax.io.run_folder import checksum
from zfjax.kernels import device
from zfjax.models.finding import failure_in_own_code, in_a_library, is_own_code
from zfjax.models.model import Collections, Model
from zfjax.models.views import Variables
from zfjax.training.model_task import batch_loss, first_variables
from zfjax.training.objectives import objective_of


def _traced(model: Model, frozen: Collections, settings: Sequence[str] = ()) -> Any:
    """Everything of a model's own, once each."""

    def everything(key: PRNGKeyArray, frozen: Collections, views: Array, values: dict[str, Array]) -> Any:
        own, objective = model.with_values(**values), objective_of(model)
        inputs = own.frozen_layers(frozen, own.pipeline.augmented(key, views))
        params, state = first_variables(model, key, frozen, {})
        variables = Variables(params, state | objective.scaling(np.arange(2.0)))
        loss = batch_loss(own, variables, inputs, jnp.zeros(len(views), int if own.classes else float), key)
        optimizer = own.make_optimizer(1000, 10)
        update = optax.with_extra_args_support(optimizer).update(params, optimizer.init(params), params, value=loss[0])
        outputs = own.forward(variables, inputs)
        return loss, update, own.hook("readout", outputs, otherwise=outputs)

    views = jax.ShapeDtypeStruct((3, *model.pipeline.view_shape), jnp.float32)
    return jax.jit(everything).trace(jax.random.key(0), frozen, views, dict.fromkeys(settings, np.float32(0)))


def computation_checksum(model: Model, pretrained: dict[str, Collections]) -> str:
    """It also finds a user's mistakes before any work is done."""
    try:
        program = _traced(model, pretrained["backbone"]).lower().as_text()
    except ZfjaxError:
        raise
    except Exception as error:
        if not is_own_code(model):
            raise
        raise failure_in_own_code(model.name, error) from error
    weights = (np.ravel(leaf).view(np.uint8) for leaf in jax.tree.leaves(pretrained))
    return checksum([program, _own_source([model.views, model.warm_up]), *weights])


def can_trace(model: Model, pretrained: dict[str, Collections], setting: str) -> bool:
    """Whether that number can be an argument of one compiled program."""
    if not isinstance(model.values[setting], float) or model.pipeline.encodes_with(setting):
        return False
    try:
        _traced(model, pretrained["backbone"], [setting])
    except Exception:  # it sets a shape, or Python branches on it
        return False
    return True


def environment() -> str:
    """`computation_checksum` can be compared only within one. The kernels change how a model is computed, not what."""
    kernels = checksum(path.read_text("utf-8") for path in sorted(Path(device.__file__).parent.glob("*.py")))
    versions = [f"{library.__name__} {library.__version__}" for library in (zfjax, jax, flax, optax)]
    return ", ".join(
        [*versions, jax.local_devices()[0].device_kind, str(jnp.dtype(device.fast_dtype())), f"kernels {kernels}"]
    )


def source_checksum(model: Model) -> str:
    """Of the user's files that define the model. It stands in for the computation's in another environment."""
    module = model.module if inspect.isfunction(model.module) else type(model.module)
    return checksum([_own_source([module, model.loss, model.optimizer, model.augment, model.readout, model.views])])


def _own_source(parts: Sequence[Any]) -> str:
    files = set()
    for part in parts:
        with contextlib.suppress(TypeError, OSError):
            files.add(Path(inspect.getfile(part)))
    return "".join(ascii(file.read_bytes()) for file in sorted(files) if file.is_file() and not in_a_library(str(file)))
