"""The table of CNNs by name, and a CNN cut into a frozen front and a back that trains."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, PRNGKeyArray

from zfjax.errors import require_choice
from zfjax.models.googlenet import GoogLeNet
from zfjax.models.layers import StagedNetwork
from zfjax.models.resnet import ResNet18
from zfjax.models.vgg import Vgg16, Vgg16Dense, Vgg16Gap, VggSimple

NETWORKS: dict[str, type[StagedNetwork]] = {
    "vgg-simple": VggSimple,
    "vgg16": Vgg16,
    "resnet18": ResNet18,
    "googlenet": GoogLeNet,
    "vgg16-gap": Vgg16Gap,
    "vgg16-dense": Vgg16Dense,
}
# Flax's collections "params" and "batch_stats", each by stage.
Collections = dict[str, dict[str, Any]]


def only_stages(collections: Collections, stages: tuple[str, ...]) -> Collections:
    return {kind: {name: tree[name] for name in stages if name in tree} for kind, tree in collections.items()}


def overlay(base: Collections, top: Collections) -> Collections:
    return unflatten_dict(flatten_dict(base) | flatten_dict(top))


@dataclass(frozen=True)
class SplitNetwork:
    """`freeze` names the last frozen stage. The front has no gradient, and its batch norm keeps its statistics."""

    name: str
    outputs: int
    image_px: int
    freeze: str = "none"

    def __post_init__(self) -> None:
        require_choice(f"stage of {self.name} called", self.freeze, ("none", *self.module.STAGES))

    @property
    def module(self) -> StagedNetwork:
        return NETWORKS[self.name](self.outputs)

    @property
    def front_stages(self) -> tuple[str, ...]:
        stages = self.module.STAGES
        return () if self.freeze == "none" else stages[: stages.index(self.freeze) + 1]

    @property
    def back_stages(self) -> tuple[str, ...]:
        return (*self.module.STAGES[len(self.front_stages) :], "head")

    @functools.cached_property
    def shapes(self) -> Collections:
        grey = jnp.zeros((1, self.image_px, self.image_px))
        return jax.eval_shape(lambda: self.module.init(jax.random.key(0), self.module.normalise(grey)))

    def first_variables(self, key: PRNGKeyArray, pretrained: Collections) -> Collections:
        """The back's variables: pretrained where there are any, else as the layers' initialisers define them.

        They are drawn by NumPy, since compiling the initialisers takes longer than many a run.
        """
        rng, known = np.random.default_rng(np.asarray(jax.random.key_data(key))), flatten_dict(pretrained)

        def first(path: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
            if path[-1] == "kernel" and path[-2] != "output":
                return (rng.random(shape, np.float32) * 2 - 1) * np.float32(6 / np.prod(shape[:-1])) ** 0.5
            return np.full(shape, path[-1] in ("scale", "var"), np.float32)

        wanted = flatten_dict(only_stages(self.shapes, self.back_stages))
        return unflatten_dict(
            {path: known[path] if path in known else first(path, s.shape) for path, s in wanted.items()}
        )

    def front(self, frozen: Collections, grey: Float[Array, "images px px"]) -> Float[Array, "images _ _ _"]:
        return jnp.asarray(self.module.apply(frozen, self.module.normalise(grey), False, self.front_stages))

    def back(self, variables: Collections, maps: Float[Array, "images _ _ _"]) -> Float[Array, "images outputs"]:
        return jnp.asarray(self.module.apply(variables, maps, False, self.back_stages))

    def train_back(
        self, variables: Collections, maps: Float[Array, "images _ _ _"], key: PRNGKeyArray, own_statistics: bool = True
    ) -> tuple[Float[Array, "images outputs"], Any]:
        """The outputs and the next batch statistics. Without `own_statistics`, it runs as at prediction."""
        return self.module.apply(
            variables, maps, own_statistics, self.back_stages, rngs={"dropout": key}, mutable=["batch_stats"]
        )
