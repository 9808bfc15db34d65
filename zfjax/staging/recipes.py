"""Every staging model's settings, by preset. Free of JAX, so that help is instant."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from zfjax.errors import require_choice
from zfjax.settings import with_settings

ModelName = Literal["invariant", "pointnet", "vgg-simple", "vgg16", "resnet18", "googlenet"]
Preset = Literal["quick", "full", "paper"]
CLOUD_MODELS = ("invariant", "pointnet")


@dataclass(frozen=True)
class Recipe:
    """See `zfjax.cli.staging.Tuning` for what each setting means."""

    model: str
    batch: int
    learning_rate: float
    samples: int
    steps: int = 0  # 0: as many as `epochs` asks for
    epochs: int = 100
    most_steps: int = 10_000_000  # of those that `epochs` asks for
    width: int = 64
    points: int = 4096
    stretch: float = 0.0
    upright: bool = False
    views: int = 0
    image_px: int = 224
    weights: str = "none"
    freeze: str = "none"
    # Batch norm on a small batch removes the batch's mean stage, which a regression then has to guess.
    batch_statistics: Literal["batch", "pretrained"] = "batch"
    loss: Literal["squared", "huber"] = "squared"
    augment: Literal["none", "paper", "any"] = "none"

    @property
    def takes_clouds(self) -> bool:
        return self.model in CLOUD_MODELS

    def step_count(self, frames: int) -> int:
        return self.steps or min(math.ceil(self.epochs * frames / self.batch), self.most_steps)


def _presets(paper: Recipe, quick: dict[str, Any], full: dict[str, Any]) -> dict[str, Recipe]:
    return {"paper": paper, "quick": replace(paper, **quick), "full": replace(paper, **full)}


_EASED = {"stretch": 0.18, "upright": True}
_CNN_QUICK = {"loss": "huber", "batch": 16, "augment": "any", "freeze": "none", "samples": 8}
_CNN_FULL = {"loss": "huber", "batch": 32, "augment": "any", "freeze": "none", "samples": 8, "steps": 3000}
_RECIPES = {
    "invariant": _presets(
        Recipe(
            "invariant",
            batch=32,
            learning_rate=3e-3,
            samples=8,
            epochs=350,
            loss="huber",
            most_steps=10_000,
            points=2048,
            stretch=0.25,
        ),
        quick={},
        full={},
    ),
    "pointnet": _presets(
        Recipe("pointnet", batch=32, learning_rate=5e-4, samples=25),
        quick={"steps": 5000, "batch": 16, "width": 8, "points": 512, "learning_rate": 6e-3} | _EASED,
        full={"steps": 7000} | _EASED,
    ),
    "vgg-simple": _presets(
        Recipe("vgg-simple", batch=16, learning_rate=1e-4, samples=1, augment="paper"),
        quick=_CNN_QUICK | {"steps": 300, "image_px": 32, "learning_rate": 1e-3},
        full=_CNN_FULL,
    ),
    "vgg16": _presets(
        Recipe("vgg16", batch=8, learning_rate=1e-5, samples=1, augment="paper", weights="imagenet", freeze="block3"),
        quick=_CNN_QUICK | {"steps": 100, "image_px": 32, "freeze": "block5", "learning_rate": 1e-4, "views": 4},
        full=_CNN_FULL | {"freeze": "block3", "learning_rate": 5e-5},
    ),
    "resnet18": _presets(
        Recipe("resnet18", batch=32, learning_rate=1e-4, samples=1, weights="imagenet", freeze="layer2"),
        quick=_CNN_QUICK | {"steps": 650, "image_px": 96, "learning_rate": 2e-4, "batch_statistics": "pretrained"},
        full=_CNN_FULL | {"learning_rate": 2e-4, "batch_statistics": "pretrained"},
    ),
    "googlenet": _presets(
        Recipe("googlenet", batch=8, learning_rate=1e-4, samples=1, augment="paper"),
        quick=_CNN_QUICK | {"steps": 150, "image_px": 32, "learning_rate": 1e-3},
        full=_CNN_FULL | {"learning_rate": 1e-3},
    ),
}


def choose_recipe(model: str, preset: str, **settings: Any) -> Recipe:
    require_choice("model", model, get_args(ModelName))
    require_choice("preset", preset, get_args(Preset))
    if settings.get("epochs") and not settings.get("steps"):
        settings |= {"steps": 0, "most_steps": Recipe.most_steps}
    if settings.get("weights") == "none" and not settings.get("freeze"):
        settings |= {"freeze": "none", "batch_statistics": "batch"}
    return with_settings(_RECIPES[model][preset], settings)
