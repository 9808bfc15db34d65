"""The commands that stage embryos."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

import zfjax
from zfjax.cli.common import ReadingCommand
from zfjax.cli.process import keep_freed_memory
from zfjax.staging.recipes import ModelName, Preset


@dataclass(frozen=True)
class Tuning:
    """Changes to the preset's recipe."""

    steps: int | None = None
    """Training steps."""
    epochs: int | None = None
    """Passes over the training frames, instead of --steps."""
    batch: int | None = None
    """Frames per step and fold."""
    learning_rate: float | None = None
    """The peak of the schedule."""
    samples: int | None = None
    """Samples of a cloud, or turns of an image, that one prediction averages."""
    points: int | None = None
    """Nuclei in one sample of a cloud."""
    width: int | None = None
    """Width of a cloud model's first layer. The paper's PointNet has 64."""
    stretch: float | None = None
    """Stretch training clouds by up to this share along random axes; invariant also bends them."""
    upright: bool | None = None
    """Turn PointNet's samples onto their principal axes."""
    views: int | None = None
    """Augmented views of each frame that are computed once and stored."""
    image_px: int | None = None
    """The side of the image that a CNN sees."""
    weights: str | None = None
    """A CNN's start: imagenet, none, a Hugging Face model name, or a safetensors file."""
    freeze: str | None = None
    """The last stage of a CNN that stays as it is, or none."""
    augment: Literal["none", "paper", "any"] | None = None
    """Images: none, the paper's, or that with any rotation and changes of light."""


@dataclass(frozen=True, kw_only=True)
class Train(ReadingCommand):
    """Train a stager on labelled embryos, and score it on held-out ones."""

    data: Positional[Path]
    """A manifest: a table with the columns embryo and path."""
    model: ModelName | None = None
    """By default invariant for nuclei and resnet18 for images."""
    folds: int | None = None
    """Folds of embryos. By default one per embryo for up to 10 movies of nuclei, else 5; 4 for images."""
    seed: int = 0
    preset: Preset | None = None
    """By default quick on a CPU and full on an accelerator."""
    simulate: int = 0
    """Also train on this many backward simulations of each tracked embryo."""
    species: str | None = None
    """With zebrafish, the model also names stages."""
    tuning: Tuning = field(default_factory=Tuning)

    def run(self) -> None:
        from zfjax.reports.text import staging_scores
        from zfjax.staging.frames import lists_images

        if lists_images(self.data):
            keep_freed_memory(one_heap=True)
        training = zfjax.train(**self.options("tuning"), **asdict(self.tuning))
        print(staging_scores(training.metrics).to_string(index=False))
        print(f"The model is {self.out / 'model'}. See {self.out / 'report.html'}.")


@dataclass(frozen=True, kw_only=True)
class Stage(ReadingCommand):
    """Give each frame its hours post fertilisation."""

    data: Positional[Path]
    """A tracker's export, an image, a folder or a manifest."""
    model: str
    """A model folder, or synthetic-gastrula to try things out."""
    minutes_per_frame: float | None = None
    """Gives each movie's tempo."""
    temperature_c: float | None = None
    """Adds the clock hours in which a zebrafish reaches each stage at this temperature."""
    species: str | None = None
    """With zebrafish, stages are named even if the model does not know its species."""

    def run(self) -> None:
        stages = zfjax.stage(**self.options())
        print(f"{len(stages)} frames, {stages.hpf.min():.2f} to {stages.hpf.max():.2f} hpf.")
        for reason, count in (
            stages.flag[stages.flag != ""].str.replace(r" \(.*\)", "", regex=True).value_counts().items()
        ):
            print(f"{count} flagged: {reason}.")
        print(f"See {self.out / 'stages.csv'} and {self.out / 'report.html'}.")


@dataclass(frozen=True, kw_only=True)
class Align(ReadingCommand):
    """Match the frames of two movies of nuclei, with no labels and no model."""

    reference: Positional[Path]
    movie: Positional[Path]
    seed: int = 0

    def run(self) -> None:
        alignment = zfjax.align(**self.options())
        first, last = alignment.reference_frame.iloc[[0, -1]]
        flagged = (alignment.flag != "").sum()
        print(f"{len(alignment)} frames match reference frames {first:g} to {last:g}; {flagged} flagged.")
        print(f"See {self.out / 'alignment.csv'} and {self.out / 'report.html'}.")


@dataclass(frozen=True, kw_only=True)
class Compare(ReadingCommand):
    """Find out whether groups of embryos are late or slow."""

    manifest: Positional[Path]
    """With the columns embryo, path, group and minutes_per_frame."""
    model: str
    """A model folder."""
    control: str | None = None
    """The control group, unless it is called control, ctrl, wt, wild type or untreated."""

    def run(self) -> None:
        comparison = zfjax.compare(**self.options()).set_index("group")
        print(comparison.map(lambda value: f"{value:.3g}" if isinstance(value, float) else value).T.to_string())
        print(f"See {self.out / 'comparison.csv'} and {self.out / 'report.html'}.")
