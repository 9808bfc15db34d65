"""The staging paper's search over batch size, augmentation and freezing point (section 3.2)."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal

import zfjax
from experiments.options import Experiment, launch
from experiments.staging import CNNS, load


@dataclass(frozen=True, kw_only=True)
class Sweep(Experiment):
    """Cross-validate each CNN at each setting. Runs that have finished are read back, not repeated."""

    model: Literal["vgg-simple", "vgg16", "resnet18", "googlenet", "all"] = "all"
    data: str = "synthetic"
    """synthetic, or a manifest of images."""
    batches: tuple[int, ...] = (8, 16, 32, 64)
    googlenet_weights: str | None = None
    """A safetensors file of torchvision's GoogLeNet. Without it, GoogLeNet is only trained from scratch."""
    steps: int | None = None
    """Training steps, instead of the preset's."""

    def starts(self, model: str) -> list[tuple[str, str]]:
        """From scratch, and from pretrained weights frozen at each of the paper's 5, 5 or 9 points."""
        from zfjax.models.networks import NETWORKS

        network = NETWORKS[model]
        weights = self.googlenet_weights if model == "googlenet" else network.HUB_MODEL and "imagenet"
        return [("none", "none"), *((weights, stage) for stage in network.STAGES[-9:] if weights)]

    def run(self) -> None:
        import pandas as pd

        from experiments.synthetic_data import projected
        from zfjax.io.outputs import write_csv

        frames, out, rows = load(self.data), self.folder("sweep"), []
        frames = projected(frames) if frames.synthetic else frames
        self.introduce(frames.name, frames.synthetic)
        grid = [
            (model, *setting)
            for model in (CNNS if self.model == "all" else [self.model])
            for setting in itertools.product(self.batches, ("none", "paper"), self.starts(model))
        ]
        for number, (model, batch, augment, (weights, freeze)) in enumerate(grid, 1):
            setting: dict[str, Any] = {"batch": batch, "augment": augment, "weights": weights, "freeze": freeze}
            name = f"{model}-batch-{batch}-augment-{augment}-freeze-{freeze}"
            print(f"Run {number} of {len(grid)}: {name}.", flush=True)
            metrics = zfjax.train(
                frames,
                model,
                fold=self.fold,
                seed=self.seed,
                preset=self.chosen_preset,
                steps=self.steps,
                out=out / name,
                overwrite=self.overwrite,
                **setting,
            ).metrics
            scores = {key: metrics[key] for key in ("mean_deviation_h", "std_deviation_h", "rmsd_h", "synthetic")}
            rows.append({"model": model, **setting, **scores})
            write_csv(out / "sweep.csv", pd.DataFrame(rows))
        print(pd.DataFrame(rows).sort_values(["model", "mean_deviation_h"]).to_string(index=False))
        print(f"See {out / 'sweep.csv'}.")


if __name__ == "__main__":
    launch(Sweep)
