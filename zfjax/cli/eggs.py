"""The commands for eggs."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

import zfjax
from zfjax.cli.common import ReadingCommand
from zfjax.cli.process import keep_freed_memory
from zfjax.eggs.recipes import EggModelName, EggPreset


@dataclass(frozen=True, kw_only=True)
class PlateCommand(ReadingCommand):
    images: Positional[Path]
    """An image, or a folder of images."""
    diameter_px: Annotated[float | None, arg(name="diameter")] = None
    """An egg's diameter in pixels. By default it is worked out."""
    pattern: str | None = None
    """A regular expression with the group (?P<well>...), for unusual file names."""


@dataclass(frozen=True, kw_only=True)
class Detect(PlateCommand):
    """Find the eggs, and write a report in which to label them."""

    def run(self) -> None:
        eggs = zfjax.detect_eggs(**self.options())
        print(f"{len(eggs)} eggs in {eggs.image.nunique()} images. See {self.out / 'report.html'}.")


@dataclass(frozen=True)
class EggTuning:
    """Changes to the preset's recipe."""

    epochs: int | None = None
    """The most passes over the training eggs."""
    batch: int | None = None
    """Eggs per step and fold."""
    learning_rate: float | None = None
    image_px: int | None = None
    """The side of the crop that the network sees."""
    weights: str | None = None
    """imagenet, none, a Hugging Face model name, or a safetensors file."""
    freeze: str | None = None
    """The last stage of the network that stays as it is."""


@dataclass(frozen=True, kw_only=True)
class Train(ReadingCommand):
    """Train a classifier on labelled eggs, and score it on held-out ones."""

    labels: Positional[Path]
    """A table with the columns image, x, y, radius and label, as the report saves it."""
    model: EggModelName = "resnet18"
    folds: int | None = None
    """By default 5, or the number of groups if that is less."""
    seed: int = 0
    preset: EggPreset | None = None
    """By default quick on a CPU and paper on an accelerator."""
    positive: str | None = None
    """The class that sensitivity is about. By default unfertilised, or else the rarest."""
    image_folder: Path | None = None
    """Where the images are, if not beside the labels."""
    tuning: EggTuning = field(default_factory=EggTuning)

    def run(self) -> None:
        from zfjax.reports.text import egg_scores

        keep_freed_memory(one_heap=True)
        training = zfjax.train_eggs(**self.options("tuning"), **asdict(self.tuning))
        print(egg_scores(training.metrics).to_string(index=False))
        print(f"Positive: {training.metrics['positive']}. The model is {self.out / 'model'}.")


@dataclass(frozen=True, kw_only=True)
class Score(PlateCommand):
    """Find and classify the eggs of a plate."""

    model: Path
    """A model folder from `zfjax eggs train`."""
    plate_map: Path | None = None
    """A table with a well column, and any others such as treatment and dose."""
    corrections: Path | None = None
    """Labels saved from a report. They replace the model's calls, which are kept beside them."""

    def run(self) -> None:
        eggs = zfjax.score_eggs(**self.options())
        counts = ", ".join(f"{count} {label}" for label, count in eggs.label.value_counts().items())
        print(f"{len(eggs)} eggs: {counts or 'none to classify'}. See {self.out / 'report.html'}.")
