"""Images at random turns and in changing light. Frozen layers run once for all folds where they can."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt8

from zfjax.errors import InputError
from zfjax.kernels.device import compiled
from zfjax.kernels.launches import images_per_launch, in_batches
from zfjax.models.views import Encoded, Variables, Views
from zfjax.ops.projection import resized
from zfjax.ops.warps import augment, in_disc, turns
from zfjax.settings import Settings, bounded

# Frozen layers' maps are stored up to this size, and computed at each step beyond it.
MAX_STORED_BYTES = 4 << 30


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    image_px: int = bounded(64, 16, 2048)
    augment: Literal["none", "paper", "any"] = "any"
    views: int = bounded(0, 0, 1000)  # augmented ones of each image, stored after the frozen layers; 0: fresh ones
    turn_span_deg: float = bounded(360.0, 0, 360)  # of the turns that a prediction averages

    def implied_by(self, changes: dict[str, Any]) -> dict[str, Any]:
        """A prediction shows a network only the turns that it was trained on."""
        by_augment: dict[Any, dict[str, Any]] = {
            "none": {"samples": 1},
            "paper": {"turn_span_deg": 180.0},
            "any": {"turn_span_deg": 360.0},
        }
        return super().implied_by(changes) | by_augment.get(changes.get("augment"), {})


class ImageViews(Views):
    settings_class: ClassVar[type[Settings]] = ImageSettings

    @property
    def _stored_views(self) -> int:
        if self.model.hook("backbone") is None:
            return 0
        return 1 if self.settings.augment == "none" and self.model.augment is None else self.settings.views

    def encodes_with(self, setting: str) -> bool:
        return bool(self._stored_views and self.model.augment) and setting != "learning_rate"

    @property
    def view_shape(self) -> tuple[int, ...]:
        return self.settings.image_px, self.settings.image_px, 1

    def at_network_size(self, images: Sequence[np.ndarray]) -> UInt8[np.ndarray, "images px px"]:
        px = self.settings.image_px
        return np.stack([i if i.shape == (px, px) else np.rint(resized(i, px, px)).astype(np.uint8) for i in images])

    def _maps(self, key: PRNGKeyArray, frozen: PyTree, images: UInt8[Array, "batch px px"], rows: Array) -> Array:
        varied = jax.vmap(lambda image, row: augment(jax.random.fold_in(key, row), image, self.settings.augment))
        return self.model.frozen_layers(
            frozen, self.augmented(jax.random.fold_in(key, rows[0]), varied(images, rows)[..., None])
        )

    _compiled_maps = compiled(_maps, static_argnums=0)

    def encode(self, examples: Sequence[np.ndarray], targets: np.ndarray, pretrained: PyTree) -> Encoded:
        images, rows, key = self.at_network_size(examples), np.arange(len(examples)), jax.random.key(0)
        if self.settings.views > self._stored_views:
            raise InputError(
                "`views` stores augmented images after frozen layers, and this run has no such. Give `views=0`."
            )
        frozen = pretrained["backbone"]
        one = jax.eval_shape(self._maps, key, frozen, images[:1], rows[:1])
        if not 0 < one.size * one.dtype.itemsize * self._stored_views * len(images) <= MAX_STORED_BYTES:
            return Encoded({"images": images}, rows)

        def view(key: PRNGKeyArray) -> np.ndarray:
            size = images_per_launch(images[0].size)
            return in_batches(lambda n: self._compiled_maps(key, frozen, images[n], n), rows, size, "Frozen layers")

        return Encoded({"maps": np.stack([view(key) for key in jax.random.split(key, self._stored_views)], 1)}, rows)

    def _plain(self, frozen: PyTree, grey: Float[Array, "images px px"]) -> Array:
        grey = jax.vmap(in_disc)(grey) if self.settings.augment == "any" else grey
        return self.model.frozen_layers(frozen, grey[..., None])

    def draw(self, key: PRNGKeyArray, by_row: PyTree, frozen: PyTree, rows: Int[Array, " batch"], train: bool) -> Array:
        if "maps" in by_row:
            return by_row["maps"][rows, jax.random.randint(key, rows.shape, 0, by_row["maps"].shape[1]) if train else 0]
        images = by_row["images"][rows]
        return self._maps(key, frozen, images, jnp.arange(len(rows))) if train else self._plain(frozen, images / 255.0)

    def ensembles(self, key: PRNGKeyArray, frozen: PyTree, examples: Array) -> Array:
        px, samples = self.settings.image_px, self.settings.samples
        small = jax.image.resize(examples.astype(jnp.float32), (len(examples), px, px), "linear")
        grey = jax.vmap(lambda image: turns(image, samples, self.settings.turn_span_deg))(small)
        return self._plain(frozen, jax.lax.collapse(grey, 0, 2))

    def predict(self, variables: Variables, examples: Sequence[np.ndarray]) -> Float[np.ndarray, "examples *outputs"]:
        return self.predict_images(variables, self.at_network_size(examples), self.settings.image_px)
