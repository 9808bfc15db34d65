"""Plate maps: what each well was given."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from zfjax.errors import InputError
from zfjax.io.cells import Cells, plain_spelling
from zfjax.io.plate_names import well_name
from zfjax.io.tables import TableSource, column_key, read_cells
from zfjax.io.units import split_unit

_NUMBER_AND_UNIT = r"^([+-]?[\d.,]+(?:[eE][+-]?\d+)?)\s*([^\W\d].*|%)$"
_CONTROL_NAMES = (
    r"((neg(ative)?\.?|solvent|vehicle|water)[ _-]?)?(control|ctrl)|untreated|vehicle|solvent|dmso|none|e3|water"
)


def read_wells(cells: Cells, required: bool = True) -> pd.Series:
    """The column `well`, with each as `A01`."""
    text = pd.Series(cells.texts("well", required), dtype="str")
    wells = text.map({own: well_name(own) for own in text.unique()}).astype("str")
    if (wrong := wells.isna() & (text != "")).any():
        cells.refuse(wrong, "well", "write a well such as A01")
    return wells


@dataclass(frozen=True, eq=False)
class PlateMap:
    cells: Cells
    table: pd.DataFrame  # `well`, and every other column as text; by position among the cells

    def column(self, *names: str) -> str | None:
        """The user's heading for the first of those that the map has."""
        headings = {column_key(heading): heading for heading in self.table}
        return next((headings[name] for name in names if name in headings), None)

    def on_plates(self, plates: list[str]) -> pd.DataFrame:
        """The map with a row for each of those plates and each well. A map that names no plates serves for all."""
        heading = self.column("plate")
        if heading is None or (len(plates) == 1 and self.table.well.is_unique):
            table = self.table.rename(columns={"plate": "plate_in_map"})
            return pd.concat([table.assign(plate=plate) for plate in plates], ignore_index=True)
        known = {PurePosixPath(plate).name.casefold(): plate for plate in plates} | {p.casefold(): p for p in plates}
        named = self.table[heading].str.casefold().map(known)
        if unknown := [plate for plate in plates if plate not in set(named)]:
            raise InputError(
                f"{self.cells.name}: it maps the plates {', '.join(self.table[heading].unique())}, but not "
                f"{unknown[0] or 'the one that the eggs are from'}. Name each as its folder, or give one plate's map."
            )
        return self.table.drop(columns=heading).assign(plate=named).dropna(subset="plate")

    def with_treatments(self) -> tuple["PlateMap", str]:
        """The map as `treatment` and numeric `concentration`, less its unused wells; and the concentrations' unit."""
        if (heading := self.column("treatment")) is None:
            raise InputError(f"{self.cells.name}: there is no treatment column. Add one.")
        table = self.table[["well", *filter(None, [self.column("plate")])]].assign(concentration=np.nan)
        spellings = self.table[heading].groupby(plain_spelling(self.table[heading]).str.casefold())
        table["treatment"], unit = spellings.transform("first"), ""
        if heading := self.column("concentration", "conc", "dose") or self._with_unit_in_heading():
            table["concentration"], unit = self._concentrations(heading)
        return PlateMap(self.cells, table[table.treatment != ""]), unit

    def _with_unit_in_heading(self) -> str | None:
        return next((own for own in self.table if re.match(r"(conc|concentration|dose)[ _]", own, re.I)), None)

    def _concentrations(self, heading: str) -> tuple[pd.Series, str]:
        """Cells may carry their unit, as `10 µM` does, if it is always the same."""
        text = self.cells.frame[heading].astype("str").replace(r"^'?[-–—]$", None, regex=True)
        parts = text.str.extract(_NUMBER_AND_UNIT).where(pd.to_numeric(text, errors="coerce").isna())
        bare = Cells(self.cells.name, parts[0].fillna(text).astype("str").to_frame(heading), self.cells.separator)
        values = pd.Series(bare.numbers(heading, required=False))
        units = parts[1].astype("str").str.replace(r"^[uμ]", "µ", regex=True).where(values.to_numpy() > 0)
        unit = next(iter(units.dropna()), "")
        for wrong, why in (
            (units.notna() & (units != unit), f"other rows are in {unit}, so give all in one unit"),
            (values < 0, "give the concentration itself, not its logarithm"),
        ):
            if wrong.any():
                self.cells.refuse(wrong, heading, why)
        return values, unit or split_unit(heading)[1] or "".join(re.split("[ _]", heading, maxsplit=1)[1:])


def read_plate_map(source: TableSource) -> PlateMap:
    cells = read_cells(source, ("well",), None)
    table = pd.DataFrame(
        {name: cells.texts(name, required=False) for name in cells.frame if column_key(name) != "index"}
    )
    if cells.separator == ";":  # such files have decimal commas
        table = table.replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True)
    layout = PlateMap(cells, table.assign(well=read_wells(cells)))
    repeated = layout.table.duplicated()
    if (again := layout.table.duplicated(["well", *filter(None, [layout.column("plate")])]) & ~repeated).any():
        cells.refuse(again, "well", "an earlier row says otherwise of that well; remove one, or add a plate column")
    return PlateMap(cells, layout.table[~repeated])


def control_wells(name: str, wells: pd.DataFrame, control: str | None, noun: str = "treatment") -> pd.Series:
    """Which wells are the control: those of the treatment named, or named like one, or else at concentration 0."""
    names, undosed = wells.treatment.unique().tolist(), ~(wells.concentration > 0)
    # A solvent that is itself tested at several concentrations is no control by its name alone.
    plain = [own for own in names if wells.concentration[(wells.treatment == own) & ~undosed].nunique() < 2]
    matches = [
        own
        for own in (names if control else plain)
        if re.fullmatch(re.escape(control or "") or _CONTROL_NAMES, own, re.I)
    ]
    if len(matches) == 1:
        named = wells.treatment == matches[0]
        return named & undosed if (named & undosed).any() else named
    if matches or control or wells.concentration.isna().all():
        raise InputError(f"{name}: say which {noun} is the control with `control`, from: {', '.join(names)}.")
    return wells.concentration == 0
