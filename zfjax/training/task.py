"""What the trainer needs to know of a model and its data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from zfjax.training.folds import Fold


class Variables(NamedTuple):
    """One fold's model: `params` get gradients, and `state` (scaling, batch statistics) does not."""

    params: Any
    state: Any


class Shared(NamedTuple):
    """What all folds read and none changes. It lies once on each device."""

    by_row: Any  # arrays with one entry per row of the data, or a `CloudStore`
    constant: Any = None  # such as frozen weights


@dataclass(frozen=True)
class Task:
    """A learning problem, as functions of one fold."""

    # (key, fold) -> first variables. Anything measured on the data must come from `fold.train`.
    init: Callable[[PRNGKeyArray, Fold], Variables]
    # (key, shared, rows) -> batch. Sampling and augmentation go here, and run on the device.
    draw: Callable[[PRNGKeyArray, Shared, Int[Array, " batch"]], PyTree]
    # (variables, batch, key) -> (loss, next state)
    loss: Callable[[Variables, PyTree, PRNGKeyArray], tuple[Float[Array, ""], PyTree]]
    optimizer: optax.GradientTransformation
    # `vmap` turns convolutions into slow grouped ones, so such tasks' folds take turns instead.
    convolutional: bool = False


def clip_norm(most: float) -> optax.GradientTransformation:
    """As `optax.clip_by_global_norm`, with one factor, which fuses into the next update and spares a pass."""
    return optax.stateless(lambda steps, _: optax.tree.scale(most / jnp.maximum(optax.tree.norm(steps), most), steps))


def warmup_cosine(peak: float, steps: int) -> optax.Schedule:
    """A rate that rises for the first 5 % of `steps` and then falls to nearly nothing."""
    warmup = steps // 20
    return optax.warmup_cosine_decay_schedule(peak / 20, peak, warmup, steps, peak / 100)
