"""Zebrafish stage names, and the pace of development at other temperatures (Kimmel et al. 1995)."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from zfjax.errors import InputError

# Each stage's start in hours at 28.5 °C, in the order of the ZFS ontology's ids.
_STARTS = {
    "1-cell": 0, "2-cell": 0.75, "4-cell": 1, "8-cell": 1.25, "16-cell": 1.5, "32-cell": 1.75, "64-cell": 2,
    "128-cell": 2.25, "256-cell": 2.5, "512-cell": 2.75, "1k-cell": 3, "high": 3.33, "oblong": 3.66, "sphere": 4,
    "dome": 4.33, "30%-epiboly": 4.66, "50%-epiboly": 5.25, "germ-ring": 5.66, "shield": 6, "75%-epiboly": 8,
    "90%-epiboly": 9, "bud": 10, "1-4 somites": 10.33, "5-9 somites": 11.66, "10-13 somites": 14,
    "14-19 somites": 16, "20-25 somites": 19, "26+ somites": 22, "prim-5": 24,
}  # fmt: skip
PRIM_5_END_HPF = 30
STAGES = pd.DataFrame(
    {"stage": _STARTS.keys(), "zfs_id": [f"ZFS:{n + 1:07}" for n in range(len(_STARTS))], "stage_hpf": _STARTS.values()}
)


def stage_names(hpf: Float[np.ndarray, " frames"]) -> pd.DataFrame:
    """`stage` and `zfs_id` for standard hours; empty outside the table."""
    row = np.where(hpf < PRIM_5_END_HPF, np.searchsorted(STAGES.stage_hpf, hpf, side="right") - 1, -1)
    return STAGES[["stage", "zfs_id"]].reindex(row, fill_value="").reset_index(drop=True)


def pace(temperature_c: Float[np.ndarray, " frames"]) -> Float[np.ndarray, " frames"]:
    """Standard hours per clock hour; NaN where the temperature is."""
    outside = temperature_c[(temperature_c < 25) | (temperature_c > 33)]
    if len(outside):
        raise InputError(f"The temperature rule holds from 25 to 33 °C, and {outside[0]:g} was given. Leave it out.")
    return 0.055 * temperature_c - 0.57
