"""An experiment's design: each frame's group, and its time on a clock that all groups share."""

from dataclasses import replace

import numpy as np
import pandas as pd

from zfjax.errors import InputError
from zfjax.io.frames import Frames
from zfjax.io.plate_maps import PlateMap, control_wells
from zfjax.progress import log
from zfjax.staging.kimmel import pace

# One group with such a name is the control, even beside a solvent's.
_PLAIN_CONTROLS = r"control|ctrl|wt|wild[ _-]?type|untreated"


def _control_rows(name: str, table: pd.DataFrame, control: str | None, noun: str) -> pd.Series:
    plain = table.treatment[table.treatment.str.fullmatch(_PLAIN_CONTROLS, case=False)].unique()
    return control_wells(name, table, control or (plain[0] if len(plain) == 1 else None), noun)


def choose_control(name: str, groups: pd.Series, control: str | None) -> str:
    names = sorted(set(groups))
    if "" in names or len(names) < 2:
        raise InputError(
            f"{name}: comparing needs a group for every embryo, and two groups. "
            "Fill in a manifest's group column, or give `plate_map`."
        )
    if len({group.casefold() for group in names}) < len(names):
        raise InputError(f"{name}: some groups differ only in letter case ({', '.join(names)}). Use one spelling.")
    table = pd.DataFrame({"treatment": names, "concentration": np.nan})
    return table.treatment[_control_rows(name, table, control, "group")].item()


def with_plate_map(frames: Frames, layout: PlateMap, control: str | None) -> tuple[Frames, str]:
    """The frames of the mapped wells, in a group for each treatment and concentration; and the control's name."""
    name, index = layout.cells.name, frames.index
    if (index.group != "").any():
        raise InputError(f"{frames.name}: it names groups, and so does {name}. Leave out one of them.")
    if layout.column("treatment") is None and (heading := layout.column("group")):
        layout = replace(layout, table=layout.table.rename(columns={heading: "treatment"}))
    treatments, unit = layout.with_treatments()
    numbers = {
        column: pd.Series(layout.cells.numbers(heading, required=False))
        for column in ("clock_h", "temperature_c")
        if (heading := layout.column(column.replace("_", ""), column))
    }
    wells = replace(treatments, table=treatments.table.assign(**numbers)).on_plates(index.plate.unique().tolist())
    is_control = _control_rows(name, wells, control, "treatment")
    doses = wells.concentration.map(lambda dose: "" if np.isnan(dose) else f" {dose:g} {unit}".rstrip())
    wells["group"] = wells.treatment + doses.where(
        wells.groupby("treatment").concentration.transform("nunique") > 1, ""
    )
    control = wells.group[is_control].iloc[0] if wells.group[is_control].nunique() == 1 else "control"
    wells["group"] = wells.group.mask(is_control, control)
    mapped = index[["plate", "well"]].merge(wells, "left", ["plate", "well"])
    if mapped.group.isna().all():
        raise InputError(f"{name}: none of its wells is in {frames.name}. Check the map, or give `pattern`.")
    for left_out, why in (
        (index.well[mapped.group.isna()].replace("", "no well"), "have no treatment in the plate map"),
        (wells.well[~wells.well.isin(index.well)], "are in the plate map, and have no image"),
    ):
        if len(left_out):
            log.warning("%s: these wells %s: %s.", name, why, ", ".join(left_out.unique()))
    index = index.assign(group=mapped.group)
    if "temperature_c" in numbers:
        index["temperature_c"] = mapped.temperature_c.fillna(index.temperature_c)
    if "clock_h" in numbers:
        index["clock_h"] = mapped.clock_h + index.clock_h.where(index.timed, 0)
        index["clock_from"] = np.where(index.clock_h.notna(), "manifest", "")
    return replace(frames, index=index).take(np.flatnonzero(mapped.group.notna())), control


def shared_clock(name: str, index: pd.DataFrame, zebrafish: bool) -> pd.Series:
    """Each frame's hours; for a zebrafish, at the standard temperature. NaN for movies that only share their frames.

    All embryos take their clock from one source, so that one blank cell cannot shift the others.
    """
    if index.timed.any() and not index.timed.all():
        raise InputError(
            f"{name}: embryo {index.embryo[~index.timed].iloc[0]} is no movie, as the others are. "
            "Give each of its images a frame, or leave it out."
        )
    stated = index.clock_h.where(index.clock_from == "manifest")
    if stated.notna().any() and index.timed.all():
        first = index.assign(stated=stated).groupby("embryo")[["stated", "listed_hpf"]].first()
        if first.stated.nunique() == 1 and first.listed_hpf.nunique() > 1:
            raise InputError(
                f"{name}: by minutes_per_frame its movies start together, and by their hpf they do not. If those are "
                "ages on the clock, give each movie's as clock_h; if they are stages, remove them."
            )
    sources = {
        "minutes_per_frame or clock_h": stated,
        "hpf, or first_hpf and last_hpf": index.listed_hpf.where(~index.named_stage),
        "time in its files": index.clock_h,
    }
    source, clock = next(((what, own) for what, own in sources.items() if own.notna().any()), ("", stated))
    if source and clock.isna().any():
        raise InputError(
            f"{name}: embryo {index.embryo[clock.isna()].iloc[0]} has no {source}, as the others have. Fill it in."
        )
    if (stuck := index.embryo[index.timed & (clock.groupby(index.embryo).diff() <= 0)]).size:
        raise InputError(
            f"{name}: the {source} of embryo {stuck.iloc[0]} does not advance with its frames. Correct it."
        )
    if not source and not index.timed.any():
        log.warning("%s gives no times, so its embryos are taken to be of one age.", name)
        return clock.fillna(0)
    if not source and index.groupby("embryo").frame.agg(tuple).nunique() > 1:
        raise InputError(
            f"{name}: the time of each frame is not known. Give `minutes_per_frame`, and in a manifest also each "
            "movie's clock_h if they do not start at the same age."
        )
    if not zebrafish or index.temperature_c.isna().all():
        return clock
    if index.temperature_c.isna().any():
        raise InputError(f"{name}: only some embryos have temperature_c. Give it for all, or for none.")
    if not source:
        raise InputError(f"{name}: temperature_c can only correct a clock. Give `minutes_per_frame`.")
    return clock * pace(index.temperature_c.to_numpy())
