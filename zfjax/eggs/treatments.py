"""Does a treatment change the share of eggs with some label? The well is the replicate."""

from dataclasses import asdict, dataclass, fields

import numpy as np
import pandas as pd
from scipy import stats

from zfjax.eggs.dose_response import DoseResponse, fit_dose_response
from zfjax.eggs.well_counts import eggs_at_one_time, treated_wells
from zfjax.eggs.well_variation import LEVEL, well_variation, wilson_interval
from zfjax.io.plate_maps import PlateMap, control_wells

GROUP = ["treatment", "concentration"]


@dataclass(frozen=True, eq=False)
class EggComparison:
    """What `zfjax.compare_eggs` finds."""

    treatments: pd.DataFrame  # as treatments.csv
    dose_response: pd.DataFrame  # as dose_response.csv
    wells: pd.DataFrame  # each mapped well's counts
    positive: str
    unit: str  # of the concentrations, if the plate map gives one
    notes: list[str]


def _own_control(wells: pd.DataFrame, treatment: str) -> pd.Series:
    """A treatment's own wells at concentration 0 where those are controls, and otherwise all controls."""
    own = wells.control & (wells.treatment == treatment)
    return own if own.any() else wells.control


def _holm(p: pd.Series) -> pd.Series:
    return (p.sort_values() * np.arange(len(p), 0, -1)).cummax().clip(upper=1)


def compare_shares(wells: pd.DataFrame) -> pd.DataFrame:
    """A row for each treatment and concentration, from wells with `eggs`, `positive`, `flagged` and `control`.

    Intervals are Wilson's and tests are score tests, both on counts weighted for the likeness of a well's eggs.
    """
    counted = wells[wells.eggs > 0]
    totals = counted.groupby(GROUP, dropna=False)[["positive", "eggs"]].transform("sum")
    columns = (counted.positive, counted.eggs, totals.positive / totals.eggs, counted.eggs / totals.eggs)
    variation = well_variation(*(column.to_numpy(float) for column in columns))
    weights = variation.weights(wells.eggs.clip(lower=1).to_numpy())
    weighted, alpha = wells[["positive", "eggs"]].mul(weights, axis=0), stats.chi2.sf(variation.critical, 1)
    rows = []
    for (treatment, concentration), own in wells.groupby(GROUP, dropna=False, sort=False):
        (positive, eggs), base = weighted.loc[own.index].sum(), weighted[_own_control(wells, treatment)].sum()
        share, is_control = own.positive.sum() / own.eggs.sum() if eggs else np.nan, bool(own.control.all())
        low = high = p = np.nan
        if eggs and np.isfinite(alpha):
            low, high = wilson_interval(share, eggs, stats.chi2.isf(max(alpha, 1e-15), 1))
        if eggs and base.eggs and not is_control:
            both = (positive + base.positive) / (eggs + base.eggs)
            variance = both * (1 - both) * (1 / eggs + 1 / base.eggs)
            squared = (positive / eggs - base.positive / base.eggs) ** 2
            p = variation.p_value(squared / variance if 1e-9 < both < 1 - 1e-9 else 0)
        rows.append(
            {"treatment": treatment, "concentration": concentration, "eggs": own.eggs.sum()}
            | {"share": share, "share_low": min(low, share), "share_high": max(high, share), "p": p}
            | {"wells": (own.eggs > 0).sum(), "positive": own.positive.sum(), "flagged": own.flagged.sum()}
            | {"control": is_control, "control_share": base.positive / base.eggs if base.eggs else np.nan}
        )
    table = pd.DataFrame(rows)
    tested = table.p.notna()
    table.insert(7, "p_adjusted", np.nan)
    if tested.any():
        table.loc[tested, "p_adjusted"] = _holm(table.p[tested])
    table.insert(8, "different", (table.p_adjusted < 1 - LEVEL).astype("boolean").where(tested))
    order = np.lexsort((table.concentration, pd.factorize(table.treatment)[0], ~table.control))
    return table.iloc[order].reset_index(drop=True)


def dose_responses(wells: pd.DataFrame, unit: str = "") -> pd.DataFrame:
    """A row for each treatment that has concentrations."""
    rows = []
    for treatment in wells.treatment[(wells.concentration > 0) & ~wells.control].unique():
        base = _own_control(wells, treatment)
        own = wells[(base | ((wells.treatment == treatment) & wells.concentration.notna())) & (wells.eggs > 0)]
        dose, positive, eggs = (
            part.to_numpy(float) for part in (own.concentration.mask(base, 0), own.positive, own.eggs)
        )
        rows.append({"treatment": treatment} | asdict(fit_dose_response(dose, positive, eggs, unit)))
    return pd.DataFrame(rows, columns=["treatment", *(field.name for field in fields(DoseResponse))])


def compare_treatments(
    name: str, eggs: pd.DataFrame, layout: PlateMap, positive: str, control: str | None, time: float | None
) -> EggComparison:
    """`eggs` has plate, well, label and flag."""
    layout, unit = layout.with_treatments()
    eggs, notes = eggs_at_one_time(name, eggs, time)
    wells, left_out = treated_wells(eggs, layout, positive)
    wells["control"] = control_wells(layout.cells.name, wells, control)
    treatments = compare_shares(wells)
    if not wells.eggs[wells.control].any():
        notes.append("No control well has an egg to count, so no treatment is tested against one.")
    elif treatments.share_low.isna().all():
        notes.append("Every group has one well, so nothing shows how wells differ, and no share is tested. Add wells.")
    return EggComparison(treatments, dose_responses(wells, unit), wells, positive, unit, notes + left_out)
