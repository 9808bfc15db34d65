"""Transfer learning for eggs: a new head on the stored features of fixed patches, then the last stages with it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from zfjax.errors import InputError
from zfjax.kernels.device import compiled
from zfjax.kernels.launches import images_per_launch, in_batches
from zfjax.models.image_views import ImageViews
from zfjax.models.model import Collections, WarmUp
from zfjax.models.transfer import TransferSettings
from zfjax.models.views import Encoded, Variables
from zfjax.ops.feature_scaling import feature_scaling
from zfjax.ops.warps import warp


@dataclass(frozen=True, kw_only=True)
class PatchSettings(TransferSettings):
    weights: str = "imagenet"
    # paper: its rotations and flips, more for the rarer class. turns: `samples` views of every egg.
    augment: Literal["paper", "turns", "none"] = "turns"
    turn_span_deg: ClassVar[float] = 360.0
    LAST_STAGE: ClassVar[str]

    @property
    def head_only(self) -> bool:
        return self.freeze == self.LAST_STAGE

    @property
    def warms_up(self) -> bool:
        return not self.head_only and self.weights != "none"

    def head_phase(self) -> dict[str, Any]:
        """How the settings differ while the head trains alone."""
        raise NotImplementedError

    def implied_by(self, changes: dict[str, Any]) -> dict[str, Any]:
        return super().implied_by(changes) | ({"samples": 1} if changes.get("augment") == "none" else {})


def head_first(settings: PatchSettings) -> WarmUp | None:
    return (
        WarmUp(settings.head_phase() | {"freeze": settings.LAST_STAGE}, _unscaled_head) if settings.warms_up else None
    )


def _unscaled_head(variables: Variables) -> Collections:
    """The head with the features' standardisation folded into its first layer."""
    head = jax.device_get(variables.params["head"])
    centre, scale = (np.ravel(variables.state[name]) for name in ("centre", "scale"))
    first = "fc1" if "fc1" in head else "output"
    kernel = head[first]["kernel"] / scale[:, None]
    return {"params": {"head": head | {first: {"kernel": kernel, "bias": head[first]["bias"] - centre @ kernel}}}}


def patch_table(targets: Int[np.ndarray, " eggs"], settings: PatchSettings) -> tuple[np.ndarray, ...]:
    """The egg, degrees and flip of every training patch. Each egg's first patch is the egg as it is.

    The paper turns the common class 3 times by 60° and the rare one 18 times by 10°, and flips every patch.
    A class that is less rare than its 1 in 7 gets as many turns as balance it.
    """
    counts = np.bincount(targets)

    def views(count: int) -> list[tuple[float, bool]]:
        if settings.augment == "paper":
            rotations = min(18, round(4 * counts.max() / count) - 1)
            return [(180 * n / rotations, flip) for n in range(rotations + 1) for flip in (False, True)]
        turns = settings.samples if settings.augment == "turns" else 1
        return [(360 * n / turns, n % 2 == 1) for n in range(turns)]

    by_class = [views(count) for count in counts]
    patches = [(egg, *view) for egg, target in enumerate(targets) for view in by_class[target]]
    return tuple(map(np.array, zip(*patches, strict=True)))


class Patches(ImageViews):
    """The head reads standardised `features`, and the stages to be tuned read `maps`."""

    settings_class = PatchSettings

    @property
    def balances_classes(self) -> bool:
        return self.settings.augment == "turns"

    @functools.partial(compiled, static_argnums=0)
    def _describe(self, pretrained: PyTree, crops: Array, degrees: Array, flip: Array) -> dict[str, Array]:
        maps = self.model.frozen_layers(pretrained["backbone"], jax.vmap(warp)(crops, degrees, flip)[..., None])
        if self.settings.head_only:
            return {"features": maps.astype(jnp.float32)}
        stored = {"maps": maps.astype(jnp.float16)}
        if self.settings.warms_up:
            features = self.model.network.clone(stop=-1).apply(pretrained["module"], maps)
            stored["features"] = jnp.asarray(features, jnp.float32)
        return stored

    def encode(self, examples: Sequence[np.ndarray], targets: np.ndarray, pretrained: PyTree) -> Encoded:
        if self.model.augment is not None:
            raise InputError(f"{self.model.name} trains on fixed patches, and takes no `augment` function.")
        crops, (egg, degrees, flip) = self.at_network_size(examples), patch_table(targets, self.settings)
        describe, size = functools.partial(self._describe, jax.device_put(pretrained)), images_per_launch(crops[0].size)
        rows, samples = np.arange(len(egg)), self.settings.samples
        by_row = in_batches(lambda n: describe(crops[egg[n]], degrees[n], flip[n]), rows, size, "Frozen layers")
        first = np.searchsorted(egg, np.arange(len(crops)))[:, None]
        stored = self.settings.augment == "turns" or samples == 1
        return Encoded(by_row, egg, first + np.arange(samples) if stored else None)

    def scaling(self, by_row: PyTree, rows: Int[np.ndarray, " rows"]) -> dict[str, np.ndarray]:
        if not self.settings.head_only:
            return {}
        return feature_scaling(by_row["features"][np.unique(rows)])

    def draw(self, key: PRNGKeyArray, by_row: PyTree, frozen: PyTree, rows: Int[Array, " batch"], train: bool) -> Array:
        return by_row["features" if self.settings.head_only else "maps"][rows]

    def scaled(self, state: PyTree, views: Array, key: PRNGKeyArray | None = None) -> Float[Array, "batch _ _ _"]:
        views = views.astype(jnp.float32)
        return (views - state["centre"][None]) / state["scale"][None] if "centre" in state else views
