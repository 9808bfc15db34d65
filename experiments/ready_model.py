"""Remakes the ready model `zebrafish` and its card, from the public images that the card names."""

import tempfile
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro

from zfjax.cli.process import entry_point

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

# Early stages pass faster, so their labels are blurred less.
SETTINGS: dict[str, Any] = {"views": 6, "steps": 3000, "blur": 0.01, "blur_growth": 6.0}
SOURCES = {
    "EmbryoNet": "mueller-lab/EmbryoNet at ebeffa1, `Demo`; Čapek et al. 2023; GPL-3.0",
    "TwinNet": "mueller-lab/TwinNet at 0e2b292; Toulany et al. 2023; GPL-3.0",
    "KimmelNet, movie": "djpbarry/KimmelNET at ebe8b7b, `images/Animation.mp4`; Jones, Renshaw and Barry; GPL-3.0",
    "KimmelNet, stills": "djpbarry/KimmelNET at 8169ac2, `test_data`; Jones, Renshaw and Barry; GPL-3.0",
}
LIMITS = (
    "The ready model has seen bright-field images of zebrafish in their chorions, 1.4 to 52 hpf, from two labs: "
    "ten movies and 46 stills. It has seen no fluorescence, no hatched or dechorionated embryo, and only one "
    "movie beyond 26 hpf."
)
CARD = """# The ready model `zebrafish`

An `atlas` stager. Its backbone is `facebook/dinov2-small` (Oquab et al. 2024; Apache-2.0), which is fetched from the
Hugging Face Hub. This folder holds no image. `python -m experiments.ready_model DATA` remakes it.

{limits}

Its range is {low:.1f} to {high:.1f} hpf. Labels are hours on each microscope's clock, at 28 to 28.5 °C.
The start of the EmbryoNet movies is nominal, and that of the TwinNet movie is a model's estimate from its first cells.
The eight EmbryoNet embryos share a well and have a Wnt defect. What it knows of dead eggs comes from the two that die
in that well, as EmbryoNet's authors labelled them.

## Sources, and the error on each when it is left out

The errors are mean deviations in hours, over the frames within the range of the other sources. The two KimmelNet
sources come from one lab, and the other two from another.

| source | origin, credit and licence | embryos | frames | hpf | frame, to 23 hpf | movie, to 23 hpf | frame, later |
|---|---|---|---|---|---|---|---|
{rows}

With a quarter of the embryos held out, a frame is {error:.2f} h off, and {coverage:.0%} lie in their 90 % interval.
"""


def listed(folder: Path) -> "pd.DataFrame":
    import pandas as pd

    table = pd.read_csv(folder / "manifest.csv")
    return table.assign(path=[str((folder / path).resolve()) for path in table.path])


def _later_frames(well: Path, earlier: "pd.DataFrame", crops: Path) -> "pd.DataFrame":
    """The well's images follow the same living embryos on from where their own crops end."""
    import pandas as pd
    import PIL.Image

    eggs = pd.read_csv(well / "eggs.csv")
    eggs = eggs.assign(embryo=eggs.group.str.replace("egg", "embryo"), frame=eggs.image.str[6:9].astype(int))
    eggs = eggs[eggs.embryo.isin(earlier.embryo) & (eggs.frame > earlier.frame.max())]
    eggs["path"] = [str(crops / f"{egg.embryo}-{egg.frame}.png") for egg in eggs.itertuples()]
    for egg in eggs.itertuples():
        side = 1.15 * egg.radius
        PIL.Image.open(well / egg.image).crop((egg.x - side, egg.y - side, egg.x + side, egg.y + side)).save(egg.path)
    eggs["hpf"] = earlier.hpf.min() + (eggs.frame - earlier.frame.min()) * 2 / 60
    return eggs[["embryo", "path", "frame", "hpf"]]


def dead_eggs(well: Path, side_px: int) -> list["np.ndarray"]:
    import pandas as pd

    from zfjax.eggs.crops import crop_egg
    from zfjax.io.frames import read_frames

    eggs = pd.read_csv(well / "eggs.csv").query("label == 'dead'")[::2]
    return [
        crop_egg(read_frames(well / egg.image).inputs[0], (egg.x, egg.y, egg.radius), side_px)
        for egg in eggs.itertuples()
    ]


def all_images(data: Path, crops: Path) -> "pd.DataFrame":
    import pandas as pd

    well, movies = listed(data / "brightfield"), listed(data / "timelapses")
    parts = [
        pd.concat([well, _later_frames(data / "egg_well", well, crops)]),
        movies[movies.embryo == "twinnet"],
        movies[movies.embryo == "kimmelnet"],
        listed(data / "other_lab_stills"),
    ]
    return pd.concat(part.assign(group=source) for part, source in zip(parts, SOURCES, strict=True))


def main(data: tyro.conf.Positional[Path], out: Path = Path("zfjax/staging/built_in/zebrafish")) -> None:
    """DATA holds the folders brightfield, egg_well, timelapses and other_lab_stills."""
    import numpy as np
    import pandas as pd

    from zfjax.io.frames import read_frames
    from zfjax.models.atlas import stager, with_death_axis
    from zfjax.staging.labelled import LabelledFrames, labelled_frames
    from zfjax.training.cross_validation import Study
    from zfjax.training.model_task import pretrained_variables
    from zfjax.training.problem import Trial

    class BySource(LabelledFrames):
        def held_out_in(self, seed: int) -> "pd.Series":
            return self.frames.index.group.map(list(SOURCES).index).to_numpy()

    trial = Trial(stager.configured(**SETTINGS), 0)
    with tempfile.TemporaryDirectory() as crops:
        problem = labelled_frames(read_frames(all_images(data, Path(crops))), 4, "all", 0, "zebrafish")
        study = Study(problem, trial.model, pretrained_variables(trial.model))
        training = problem.result(study.cross_validate([trial], (), None)[0])
        study.problem = BySource(**{part.name: getattr(problem, part.name) for part in fields(problem)})
        left_out = study.problem.result(study.cross_validate([trial], (), None)[0]).predictions

    def row(fold: int, source: str) -> str:
        own, others = left_out[left_out.fold == fold], left_out.true_hpf[left_out.fold != fold]
        fair = own[own.true_hpf.between(others.min(), others.max())]
        young, old = fair[fair.true_hpf <= 23.1], fair[fair.true_hpf > 23.1]
        parts = (young, "hpf"), (young, "hpf_smooth"), (old, "hpf")
        errors = [(part[column] - part.true_hpf).abs().mean() for part, column in parts]
        cells = [
            source,
            SOURCES[source],
            own.embryo.nunique(),
            len(own),
            f"{own.true_hpf.min():.1f} to {own.true_hpf.max():.1f}",
        ]
        return "| " + " | ".join([*map(str, cells), *("" if pd.isna(e) else f"{e:.2f}" for e in errors)]) + " |"

    model, metrics = training.model, training.metrics
    pictures = dead_eggs(data / "egg_well", model.input_px)
    dead = trial.model.pipeline.encode(pictures, np.zeros(len(pictures)), {})
    variables = with_death_axis(model.variables, study.encoded.by_row["features"], dead.by_row["features"])
    replace(model, variables=variables, trained_on=model.trained_on | {"card": LIMITS}).save(out)
    (low, high), rows = model.hpf_range, "\n".join(row(*source) for source in enumerate(SOURCES))
    card = CARD.format(
        limits=LIMITS, low=low, high=high, rows=rows, error=metrics["mean_deviation_h"], coverage=metrics["coverage"]
    )
    (out / "README.md").write_text(card, encoding="utf-8")
    print(card)


if __name__ == "__main__":
    with entry_point():
        tyro.cli(main)
