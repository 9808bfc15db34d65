"""The default egg classifier: a linear head on several stages' frozen features of the egg in colour."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Real

from zfjax.errors import InputError
from zfjax.kernels.device import compiled
from zfjax.kernels.launches import images_per_launch, in_batches
from zfjax.models.frozen import PATCH_PX, backbone_weights, frozen_features
from zfjax.models.model import Collections, Model
from zfjax.models.pretrained import load_pretrained
from zfjax.models.resnet18 import ResNet18
from zfjax.models.views import Encoded, Variables, Views
from zfjax.ops.feature_scaling import feature_scaling
from zfjax.ops.warps import in_disc, turns
from zfjax.settings import Settings, bounded

FEATURES = {"resnet18": 896, "dinov2-small": 2304}


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(Settings):
    backbone: Literal["resnet18", "dinov2-small"] = "resnet18"
    weights: str = "imagenet"  # or another ResNet-18, by its name on the Hub or as a safetensors file
    image_px: int = bounded(96, 32, 1024)
    samples: int = bounded(4, 1, 64)  # turns of an egg, whose features are averaged
    steps: int = bounded(1000, 0, 10_000_000)
    batch: int = bounded(128, 1, 4096)
    learning_rate: float = bounded(3e-3, 1e-12, 1e6)
    weight_decay: float = bounded(0.01, 0, 1e3)

    def implied_by(self, changes: dict[str, Any]) -> dict[str, Any]:
        if changes.get("backbone") != "dinov2-small":
            return super().implied_by(changes)
        if changes.get("image_px", 0) % PATCH_PX:
            raise InputError(f"DINOv2 reads patches of {PATCH_PX} px. Give an `image_px` that is a multiple of that.")
        return super().implied_by(changes) | {"image_px": 8 * PATCH_PX}


class PooledStages(ResNet18):
    """What `frozen_features` gives of a ResNet-18, from weights that a model holds itself."""

    def __call__(self, x: Real[Array, "images px px 3"], train: bool = False) -> Float[Array, "images features"]:
        x, pooled = (x - jnp.array([[[self.MEAN]]])) / jnp.array([[[self.DEVIATION]]]), []
        for name in self.STAGES:
            x = getattr(self, name)(x, False)
            pooled.append(jnp.sqrt(x.astype(jnp.float32).mean((1, 2)) + 1e-8))
        return jnp.concatenate(pooled[2:], 1)


def other_weights(settings: FeatureSettings) -> dict[str, Collections]:
    if settings.weights == "imagenet":
        return {}
    if settings.weights == "none":
        raise InputError("`weights='none'` would give random features. To train from scratch, give `model='resnet18'`.")
    if settings.backbone != "resnet18":
        raise InputError(f"`weights` are those of a ResNet-18, and do nothing for {settings.backbone}. Leave them out.")
    return {"backbone": load_pretrained(ResNet18(), settings.image_px, settings.weights)}


class FrozenFeatures(Views):
    """The usual backbones stay in the Hub's cache. Other `weights` are kept in the model's folder."""

    settings_class = FeatureSettings
    in_colour = True
    # A treated well need not have the training set's shares, so a rare class is called as readily as a common one.
    favours_common_classes = False

    @property
    def view_shape(self) -> tuple[int, ...]:
        return (FEATURES[self.settings.backbone],)

    def ensembles(self, key: PRNGKeyArray | None, frozen: PyTree, examples: Real[Array, "eggs px px 3"]) -> Array:
        def views(channel: Array) -> Array:
            return jax.vmap(in_disc)(turns(channel, self.settings.samples))

        turned, name = jax.lax.collapse(jax.vmap(jax.vmap(views, -1, -1))(examples), 0, 2), self.settings.backbone
        own = self.settings.weights != "imagenet"
        features = PooledStages().apply(frozen, turned) if own else frozen_features(name, self._or_hub(frozen), turned)
        return jnp.reshape(jnp.asarray(features), (len(examples), self.settings.samples, -1)).mean(1)

    _describe = compiled(ensembles, static_argnums=0)

    def _or_hub(self, frozen: PyTree) -> PyTree:
        return frozen or backbone_weights(self.settings.backbone)

    def encode(self, examples: Sequence[np.ndarray], targets: np.ndarray, pretrained: PyTree) -> Encoded:
        describe = functools.partial(self._describe, None, self._or_hub(pretrained["backbone"]))
        size, rows = images_per_launch(self.settings.samples * self.settings.image_px**2), np.arange(len(examples))
        features = in_batches(describe, np.asarray(examples), size, "Describing")
        return Encoded({"features": features}, rows, rows[:, None])

    def scaling(self, by_row: PyTree, rows: Int[np.ndarray, " rows"]) -> dict[str, np.ndarray]:
        return feature_scaling(by_row["features"][np.unique(rows)])

    def scaled(self, state: PyTree, views: Array, key: PRNGKeyArray | None = None) -> Array:
        return (views - state["centre"][None]) / state["scale"][None]

    def for_prediction(self, variables: Variables) -> Variables:
        return variables.with_state(frozen=self._or_hub(variables.state["frozen"]))

    def predict(self, variables: Variables, examples: Sequence[np.ndarray]) -> Float[np.ndarray, "eggs classes"]:
        return self.predict_images(variables, np.asarray(examples), self.settings.image_px)


class LinearHead(nn.Module):
    classes: int = 2

    @nn.compact
    def __call__(self, features: Float[Array, "eggs features"]) -> Float[Array, "eggs classes"]:
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name="output")(features)


def ridge_adam(schedule: optax.Schedule, settings: FeatureSettings) -> optax.GradientTransformation:
    return optax.chain(optax.add_decayed_weights(settings.weight_decay), optax.adam(schedule))


classifier = Model(
    LinearHead(), "images", optimizer=ridge_adam, pretrained=other_weights, views=FrozenFeatures, name="features"
)
