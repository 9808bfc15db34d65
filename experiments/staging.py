"""The staging paper's cross-validation: its table 1 and figure 3."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zfjax
from experiments.options import Experiment, launch
from zfjax.cli.training import StagerTuning, open_model, print_sweep

if TYPE_CHECKING:
    from zfjax.io.frames import Frames

CNNS = ("vgg-simple", "vgg16", "resnet18", "googlenet")


def settings_for(model: str, data: str, preset: str) -> dict[str, Any]:
    if data == "simulated":  # one embryo's simulations share its proportions, so stretching has nothing to teach
        return {"stretch": 0.0}
    if (model, data, preset) == ("resnet18", "synthetic", "quick"):  # the preset is sized for real images
        return {"steps": 100, "image_px": 64}
    return {}


def load(data: str) -> "Frames":
    from experiments import synthetic_data
    from zfjax.io.frames import read_frames

    named = {"synthetic": synthetic_data.synthetic_embryos, "simulated": synthetic_data.simulated_embryos}
    return named[data]() if data in named else read_frames(data)


@dataclass(frozen=True, kw_only=True)
class Staging(Experiment):
    """Cross-validate the staging paper's models, leaving embryos out."""

    model: str = "pointnet"
    """A model as `zfjax train` takes it, or all: every row of the paper's table 1 that the data allow."""
    data: str = "synthetic"
    """synthetic (four individuals), simulated (four simulations of one), or a manifest."""
    tuning: StagerTuning = field(default_factory=StagerTuning)

    def rows(self, frames: "Frames") -> list[tuple[str, str]]:
        """Each row's model and data."""
        if self.model != "all":
            return [(self.model, self.data)]
        models = [
            *(CNNS if frames.synthetic or not frames.are_clouds else ()),
            *(["pointnet"] if frames.are_clouds else []),
        ]
        return [(model, self.data) for model in models] + (
            [("pointnet", "simulated")] if self.data == "synthetic" else []
        )

    def run(self) -> None:
        import pandas as pd

        from experiments.synthetic_data import projected
        from zfjax.io.outputs import csv_bytes
        from zfjax.models.finding import find_model
        from zfjax.reports.figures import png
        from zfjax.reports.staging_figures import predicted_against_true
        from zfjax.reports.text import deviation_cells, staging_scores

        chosen = open_model(CNNS[0] if self.model == "all" else self.model, "stager")
        frames, images, settings = load(self.data), None, self.tuning.settings()
        self.introduce(frames.name, frames.synthetic)
        out = self.folder("staging", Path(self.model).name, Path(self.data).parent.name or Path(self.data).stem)
        rows = [
            (find_model(name, "stager") if self.model == "all" else chosen, data) for name, data in self.rows(frames)
        ]
        known = {name for model, _ in rows for name in model.values}
        table, predictions = [], {}
        # PointNet goes first: its small steps are slower in a heap that the CNNs have used.
        for model, data in sorted(rows, key=lambda row: row[0].takes == "images"):
            own = frames if data == self.data else load(data)
            if own.synthetic and model.takes == "images":
                own = images = images or projected(own)
            name, grid = model.name + ("-simulated" if data == "simulated" else ""), self.tuning.grid()
            # Each model takes the settings that it has. One that none has is refused.
            changes = {key: value for key, value in settings.items() if key in model.values or key not in known}
            usual = settings_for(model.name, data, self.chosen_preset)
            asked = {*changes, *grid, *(["steps"] if "epochs" in {*changes, *grid} else [])}
            training = zfjax.train(
                own,
                model,
                sweep=grid,
                species="zebrafish" if own.synthetic else None,
                out=out / name if self.model == "all" else out,
                **self.plan(model),
                **{key: value for key, value in usual.items() if key in model.values and key not in asked} | changes,
            )
            print_sweep(training)
            print(
                f"\n{model.name} on {own.name}\n{staging_scores(training.metrics).to_string(index=False)}\n", flush=True
            )
            modality = "3D point clouds" if own.are_clouds else "2D images"
            table.append(
                {"method": model.name, "modality": modality, "data": own.name, **deviation_cells(training.metrics)}
            )
            predictions[name + (" (synthetic)" if own.synthetic else "")] = training.predictions
            del training
        figure = png(predicted_against_true(predictions))
        self.write(out, {"table1.csv": csv_bytes(pd.DataFrame(table)), "figure3.png": figure})
        if len(table) > 1:
            print(pd.DataFrame(table).to_string(index=False))
        print(f"See {out / 'table1.csv'} and {out / 'figure3.png'}.")


if __name__ == "__main__":
    launch(Staging)
