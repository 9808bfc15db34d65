"""A CNN as a chain of named stages, of which the first may be pretrained and frozen."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from zfjax.errors import InputError, require_choice
from zfjax.models.image_views import ImageSettings, ImageViews
from zfjax.models.layers import FIXED, AverageHead, fixed_layers
from zfjax.models.model import Collections, Model
from zfjax.models.pretrained import load_pretrained
from zfjax.models.views import Variables
from zfjax.ops.optimizers import huber_or_squared
from zfjax.settings import Settings, bounded


class StagedNetwork(nn.Module):
    """A subclass's `setup` makes a module for each of `STAGES`, and a `head`."""

    outputs: int = 1
    # The stages to run, as a slice of `STAGES` and then the head.
    start: int = 0
    stop: int | None = None
    keep_statistics: bool = False  # batch norm runs as at prediction
    STAGES: ClassVar[tuple[str, ...]]
    # Grey values from 0 to 1 become one channel per entry.
    MEAN: ClassVar[tuple[float, ...]] = (0.485, 0.456, 0.406)
    DEVIATION: ClassVar[tuple[float, ...]] = (0.229, 0.224, 0.225)
    HUB_MODEL: ClassVar[str | None] = None

    @staticmethod
    def torch_names(path: tuple[str, ...]) -> tuple[str, ...]:
        """What PyTorch checkpoints may call the layer at `path`."""
        return ()

    def __call__(self, x: Float[Array, "images _ _ _"], train: bool = False) -> Array:
        names = (*self.STAGES, "head")[self.start : self.stop]
        if names[0] == self.STAGES[0]:
            x = (x - jnp.array([[[self.MEAN]]])) / jnp.array([[[self.DEVIATION]]])
        for name in names:
            x = getattr(self, name)(x, train and (name == "head" or not self.keep_statistics))
        if names[-1] == self.STAGES[-1] and isinstance(self.head, AverageHead):  # so that stored maps are small
            x = x.astype(jnp.float32).mean((1, 2), keepdims=True)
        return x


@dataclass(frozen=True, kw_only=True)
class TransferSettings(Settings):
    image_px: int = bounded(224, 32, 2048)
    weights: str = "none"  # imagenet, a name on the Hugging Face Hub, or a safetensors file
    freeze: str = "none"  # the last stage that stays as it is
    # Batch norm on a small batch removes the batch's mean stage, which a regression then has to guess.
    batch_statistics: Literal["batch", "pretrained"] = "batch"

    def implied_by(self, changes: dict[str, Any]) -> dict[str, Any]:
        from_scratch = {"freeze": "none", "batch_statistics": "batch"} if changes.get("weights") == "none" else {}
        return super().implied_by(changes) | from_scratch


@dataclass(frozen=True, kw_only=True)
class CnnSettings(TransferSettings, ImageSettings):
    """The defaults are what the staging paper's four networks share."""

    steps: int = bounded(0, 0, Settings.max_steps)
    samples: int = bounded(1, 1, 1000)
    augment: Literal["none", "paper", "any"] = "paper"
    turn_span_deg: float = bounded(180.0, 0, 360)
    loss: Literal["squared", "huber"] = "squared"

    def implied_by(self, changes: dict[str, Any]) -> dict[str, Any]:
        implied = super().implied_by(changes)
        after = vars(self) | implied | changes
        return implied | ({"views": 0} if "none" in (after["freeze"], after["augment"]) else {})


_BEYOND_PAPER = {"loss": "huber", "augment": "any", "turn_span_deg": 360.0, "samples": 8, "freeze": "none"}
QUICK, FULL = _BEYOND_PAPER | {"batch": 16, "image_px": 32}, _BEYOND_PAPER | {"batch": 32, "steps": 3000}


def frozen_count(network: type[StagedNetwork], settings: TransferSettings) -> int:
    choices = ("none", *network.STAGES)
    require_choice(f"stage of {network.__name__} called", settings.freeze, choices)
    return choices.index(settings.freeze)


def transfer_model(network: type[StagedNetwork], name: str, **parts: Any) -> Model:
    """The model whose `settings` say which `weights` it starts from, and up to where to `freeze` them."""

    def module(settings: TransferSettings, classes: int) -> StagedNetwork:
        keep_statistics = settings.batch_statistics == "pretrained"
        return network(classes or 1, start=frozen_count(network, settings), keep_statistics=keep_statistics)

    def backbone(settings: TransferSettings) -> StagedNetwork | None:
        return network(stop=count) if (count := frozen_count(network, settings)) else None

    def pretrained(settings: TransferSettings) -> dict[str, Collections]:
        front = network.STAGES[: frozen_count(network, settings)]
        weights = {} if settings.weights == "none" else load_pretrained(network(), settings.image_px, settings.weights)
        if front and not weights:
            raise InputError(
                f"`freeze={settings.freeze}` would keep random weights. Give `weights` or `freeze='none'`."
            )
        if settings.batch_statistics == "pretrained" and "batch_stats" not in weights:
            raise InputError(f"This {name} has no pretrained batch norm to keep. Set batch_statistics to 'batch'.")
        return split_stages(weights, front)

    return Model(module, "images", backbone=backbone, pretrained=pretrained, name=name, **parts)


class FixedToPredict(ImageViews):
    def for_prediction(self, variables: Variables) -> Variables:
        frozen = variables.state["frozen"]
        frozen = frozen and frozen | {FIXED: fixed_layers(frozen["params"])}
        return variables.with_state(frozen=frozen, **{FIXED: fixed_layers(variables.params)})


def cnn_stager(network: type[StagedNetwork], name: str, paper: CnnSettings, quick: dict, full: dict) -> Model:
    presets = {"paper": {}, "quick": QUICK | quick, "full": FULL | full}
    return transfer_model(network, name, loss=huber_or_squared, settings=paper, presets=presets, views=FixedToPredict)


def split_stages(whole: Collections, front: tuple[str, ...]) -> dict[str, Collections]:
    def part(in_front: bool) -> Collections:
        kept = {kind: {s: tree[s] for s in tree if (s in front) == in_front} for kind, tree in whole.items()}
        return {kind: tree for kind, tree in kept.items() if tree}

    return {"backbone": part(True), "module": part(False)}
