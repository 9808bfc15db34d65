"""A noisy linear regression, which exercises the trainer in milliseconds."""

import jax
import numpy as np
import optax

from zfjax.training.folds import make_folds
from zfjax.training.task import Shared, Task, Variables
from zfjax.training.trainer import train_folds

X = np.random.default_rng(0).normal(size=(90, 3)).astype(np.float32)
TRUTH = np.float32([1, -2, 3])


def init(key, fold):
    return Variables(jax.random.normal(key, (3,)), {})


def draw(key, shared, rows):
    x, y = shared.by_row
    return x[rows] + 0.01 * jax.random.normal(key, (len(rows), 3)), y[rows]


def loss(variables, batch, key):
    return ((batch[0] @ variables.params - batch[1]) ** 2).mean(), variables.state


def train(only="all", y=X @ TRUTH, steps=150, convolutional=False, **options):
    task = Task(init, draw, loss, optax.adam(0.1), convolutional)
    return train_folds(task, Shared((X, y)), make_folds(np.arange(90) % 3, only), steps=steps, batch=8, **options)


def weights(trained):
    return np.array([variables.params for variables in trained.variables])
