"""Every egg classifier's settings, by preset. Free of JAX, so that help is instant."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from zfjax.errors import require_choice
from zfjax.settings import with_settings

EggModelName = Literal["resnet18", "vgg16-gap", "vgg16-dense"]
EggPreset = Literal["quick", "paper"]


@dataclass(frozen=True)
class EggRecipe:
    """A head is trained on the frozen network; then the stages after `freeze`, if any, are tuned with it."""

    model: str
    image_px: int
    freeze: str
    # paper: RMSprop, then SGD, with the best epoch kept. fast: Adam on a cosine schedule.
    schedule: Literal["paper", "fast"]
    # paper: its rotations and flips, more for the rarer class. turns: `samples` views of every egg.
    augment: Literal["paper", "turns", "none"]
    samples: int = 1
    batch: int = 32
    head_epochs: int = 50
    epochs: int = 50
    epoch_steps: int = 0  # of tuning; 0 is a pass over all patches
    learning_rate: float = 1e-4  # of tuning
    weights: str = "imagenet"


_DEFAULT = EggRecipe("resnet18", 128, "layer4", "fast", "turns", samples=4, epochs=3, learning_rate=3e-4)
_PAPER = EggRecipe("vgg16-gap", 150, "block3", "paper", "paper")
_QUICK = replace(_PAPER, image_px=64, head_epochs=12, epochs=4, epoch_steps=4, batch=16)


def choose_egg_recipe(model: str, preset: str, **settings: Any) -> EggRecipe:
    require_choice("egg model", model, get_args(EggModelName))
    require_choice("preset", preset, get_args(EggPreset))
    recipe = _DEFAULT if model == "resnet18" else replace(_QUICK if preset == "quick" else _PAPER, model=model)
    return with_settings(recipe, settings)
