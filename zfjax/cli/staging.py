"""The commands that stage embryos."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import zfjax
from zfjax.cli.common import ReadingCommand
from zfjax.cli.process import keep_freed_memory


@dataclass(frozen=True, kw_only=True)
class _Staging(ReadingCommand):
    model: str | None = None
    """A model folder, or synthetic-gastrula to try nuclei. By default images go to the ready model, zebrafish."""
    model_code: str | None = None
    """FILE.py:NAME, for a model of your own."""
    minutes_per_frame: float | None = None
    """The time from one frame number to the next, if the files do not give it."""
    species: str | None = None
    """Say zebrafish if the model does not know it, for stage names and the temperature rule."""
    pattern: str | None = None
    """A regular expression for file names, with the groups well and perhaps site and time."""


@dataclass(frozen=True, kw_only=True)
class Stage(_Staging):
    """Give each embryo in each frame its hours post fertilisation, and each movie its tempo."""

    data: Positional[Path]
    """A plate's folder, an image or a movie, a tracker's export, or a manifest."""
    temperature_c: float | None = None
    """Adds the clock hours in which a zebrafish reaches each stage at this temperature."""

    def run(self) -> None:
        from zfjax.io.files import is_image
        from zfjax.reports.phrases import counted

        # Each thread's own heap would keep its large frames, and a video would take twice the memory.
        keep_freed_memory(one_heap=self.model is None or is_image(self.data))
        stages = zfjax.stage(**self.options())
        staged, dead = stages[stages.hpf.notna()], stages.embryo[stages.flag == "dead"].nunique()
        embryos = stages.embryo[stages.hpf.notna() | (stages.flag == "dead")].nunique()
        found = f", {staged.hpf.min():.2f} to {staged.hpf.max():.2f} hpf" if len(staged) else ""
        print(f"{counted(embryos, 'embryo')}, {counted(len(staged), 'frame')}{found}." + f" {dead} died." * (dead > 0))
        reasons = stages.flag[~stages.flag.isin(["", "dead"])].str.replace(
            r" \(.*\)|(?<=^unreadable).*", "", regex=True
        )
        for reason, count in reasons.value_counts().items():
            print(f"{count} flagged: {reason}.")
        print(f"See {self.out / 'stages.csv'} and {self.out / 'report.html'}.")


@dataclass(frozen=True, kw_only=True)
class Compare(_Staging):
    """Find out whether groups of embryos are late, slow or dying."""

    manifest: Positional[Path]
    """A manifest with the columns embryo, path and group; or, with --plate-map, a plate's folder."""
    plate_map: Path | None = None
    """A table with the columns well and treatment, and perhaps concentration."""
    control: str | None = None
    """The control group, unless it has a name such as control, wt, untreated or DMSO."""

    def run(self) -> None:
        from zfjax.reports.comparison_page import group_answer, group_notes

        comparison = zfjax.compare(**self.options())
        print(*map(group_answer, comparison.itertuples()), *group_notes(comparison), sep="\n")
        print(f"See {self.out / 'comparison.csv'} and {self.out / 'report.html'}.")
