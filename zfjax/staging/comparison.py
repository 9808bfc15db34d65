"""Is a group late, slow, or dying? Each against a control, with the well as the replicate, or else the embryo."""

from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted
from scipy import stats

from zfjax.eggs.well_variation import LEVEL, well_variation, wilson_interval
from zfjax.staging.movies import ARRESTED, NEVER_DEVELOPED
from zfjax.staging.stages import DEAD, Staged

MIN_REPLICATES = 3
# An embryo that lives through less than this share of the time has too few frames for a tempo.
MIN_TEMPO_SPAN = 0.25
EMBRYO_COLUMNS = [
    "embryo", "group", "frames", "flagged", "start_hpf", "middle_hpf", "tempo", "end_hpf", "well", "course", "dead",
    "dead_from_h", "followed_h", "used",
]  # fmt: skip
Estimate = tuple[float, float, float, float]  # the value, its interval and its p-value


def embryo_table(staged: Staged, control: str) -> pd.DataFrame:
    """`EMBRYO_COLUMNS` and `replicate`. Stages are read over the time that all movies cover."""
    frames = staged.frames
    frames = frames.assign(shared_h=frames.clock_h.fillna(frames.frame), flagged=frames.flag != "")
    frames = frames[frames.groupby("embryo").hpf.transform("count").gt(0) | (frames.flag == DEAD)]
    well = frames.well.where(frames.plate == "", frames.plate + "/" + frames.well)
    frames = frames.assign(replicate=well.where(frames.well != "", frames.field), dead=frames.flag == DEAD)
    if not frames.timed.any():
        return _still_table(frames, control)
    spans = frames.groupby("embryo").shared_h.agg(["min", "max"])
    start, movies, rows = spans["min"].max(), staged.movies.set_index("embryo"), []
    moments = np.linspace(start, max(start, spans["max"].min()), 3)
    for embryo, movie in frames.groupby("embryo", sort=False):
        clock, first = movie.shared_h.to_numpy(), movie.iloc[0]
        row = first[["embryo", "group", "well", "replicate"]].to_dict() | {"course": movies.course[embryo]}
        row |= {"frames": len(movie), "flagged": movie.flagged.sum(), "used": embryo in staged.courses}
        died = movie.shared_h[movie.dead].min()
        row |= {"dead": died <= moments[-1], "dead_from_h": died, "followed_h": clock[-1]}
        if row["used"]:
            course, good = staged.courses[embryo], np.flatnonzero(~movie.flagged)[[0, -1]]
            stages = course.at(moments)
            row |= dict(
                zip(("start_hpf", "middle_hpf", "end_hpf"), np.where(moments >= died, np.nan, stages), strict=True)
            )
            if np.ptp(clock[good]) >= MIN_TEMPO_SPAN * np.ptp(moments) or np.isnan(died):
                row["tempo"] = np.ptp(course.at(clock[good])) / np.ptp(clock[good])
        rows.append(row)
    return pd.DataFrame(rows, columns=[*EMBRYO_COLUMNS, "replicate"])


def _still_table(frames: pd.DataFrame, control: str) -> pd.DataFrame:
    """Stills of different ages are brought to their mean age, at the controls' pace if that can be measured."""
    hpf, age = frames.hpf.where(~frames.flagged), frames.shared_h - frames.shared_h.mean()
    controls = hpf.notna() & (frames.group == control)
    measurable = age[controls].nunique() > 1 and np.ptp(age[controls]) >= 0.5 * np.ptp(age)
    pace = np.polyfit(age[controls], hpf[controls], 1)[0] if measurable else 1.0
    by_embryo = frames.assign(hpf=hpf - pace * age).groupby("embryo", sort=False)
    table = by_embryo[["group", "well", "replicate"]].first()
    table = table.assign(frames=by_embryo.size(), flagged=by_embryo.flagged.sum(), course="", dead=by_embryo.dead.any())
    table = table.assign(start_hpf=by_embryo.hpf.mean(), followed_h=by_embryo.shared_h.max())
    table = table.assign(middle_hpf=table.start_hpf, used=table.start_hpf.notna())
    return table.reset_index().reindex(columns=[*EMBRYO_COLUMNS, "replicate"])


def _welch(own: pd.Series, base: pd.Series) -> tuple[float, float, float]:
    """The variances of both means, and the degrees of freedom of their difference."""
    first, second = (max(part.var() / len(part), 1e-18) for part in (own, base))
    return first, second, (first + second) ** 2 / (first**2 / (len(own) - 1) + second**2 / (len(base) - 1))


def _difference(own: pd.Series, base: pd.Series) -> Estimate:
    """Of the means, by Welch's test."""
    gap = own.mean() - base.mean()
    if min(len(own), len(base)) < MIN_REPLICATES:
        return gap, np.nan, np.nan, np.nan
    first, second, freedom = _welch(own, base)
    error = np.sqrt(first + second)
    reach = error * stats.t.ppf((1 + LEVEL) / 2, freedom)
    return gap, gap - reach, gap + reach, 2 * stats.t.sf(abs(gap) / error, freedom)


def _ratio(own: pd.Series, base: pd.Series) -> Estimate:
    """Of the means, with Fieller's interval. Unlike a mean of logarithms, it allows for embryos that stand still."""
    above, below, p = own.mean(), base.mean(), _difference(own, base)[3]
    ratio = above / below if below > 0 else np.nan
    if np.isnan(p):
        return ratio, np.nan, np.nan, p
    first, second, freedom = _welch(own, base)
    squared_t = stats.t.ppf((1 + LEVEL) / 2, freedom) ** 2
    if (lead := below**2 - squared_t * second) <= 0:  # the controls may not develop at all
        return ratio, np.nan, np.nan, p
    reach = np.sqrt(max(0, (above * below) ** 2 - lead * (above**2 - squared_t * first)))
    return ratio, max(0, (above * below - reach) / lead), (above * below + reach) / lead, p


def _survival_difference(own: pd.DataFrame, base: pd.DataFrame) -> Estimate:
    """Newcombe's interval and Fisher's test, on counts weighted for the likeness of a well's embryos."""
    wells = [part.groupby("replicate").dead.agg(["sum", "size"]) for part in (own, base)]
    own_share, base_share = 1 - own.dead.mean(), 1 - base.dead.mean()
    if min(map(len, wells)) < MIN_REPLICATES:
        return own_share - base_share, np.nan, np.nan, np.nan
    dead, size = (np.concatenate([part[column] for part in wells]).astype(float) for column in ("sum", "size"))
    fitted = np.repeat([1 - own_share, 1 - base_share], [len(part) for part in wells])
    variation = well_variation(dead, size, fitted, np.concatenate([p["size"] / p["size"].sum() for p in wells]))
    counts = np.array([variation.weights(part["size"].to_numpy()) @ part["size"] for part in wells])
    shares = np.array([own_share, base_share])
    low, high = wilson_interval(shares, counts, variation.critical)
    down, up, gap = shares - low, high - shares, own_share - base_share
    pooled = shares @ counts / counts.sum()
    by_wells = variation.p_value(gap**2 / (pooled * (1 - pooled) * (1 / counts).sum() + 1e-12))
    exact = stats.fisher_exact(np.rint([shares * counts, (1 - shares) * counts]).astype(int)).pvalue
    return gap, gap - np.hypot(down[0], up[1]), gap + np.hypot(up[0], down[1]), max(exact, by_wells)


def _notes(embryos: pd.DataFrame) -> list[str]:
    unused, replicates = embryos.embryo[~embryos.used & ~embryos.dead], embryos.replicate[embryos.used].nunique()
    what = "wells" if embryos.replicate.duplicated().any() else "embryos"
    flagged = embryos.flagged[embryos.used & embryos.dead_from_h.isna()].sum()
    notes = {
        f"too few {what} for an interval: each group needs {MIN_REPLICATES}": replicates < MIN_REPLICATES,
        f"left out as mostly flagged: {', '.join(unused[:12])}{' and more' * (len(unused) > 12)}": len(unused),
        f"{flagged} flagged frames left out": flagged,
    }
    return [note for note, holds in notes.items() if holds]


def compare_groups(embryos: pd.DataFrame, control: str, with_survival: bool = False) -> pd.DataFrame:
    """One row per other group. `different` errs in at most 5 % of experiments, over all groups and measures."""
    base, rows = embryos[embryos.group == control], []
    others = [group for group in natsorted(set(embryos.group)) if group != control]
    for group in others:
        own = embryos[embryos.group == group]
        means = [
            part[part.used].groupby("replicate")[["start_hpf", "middle_hpf", "tempo"]].mean() for part in (own, base)
        ]
        row: dict[str, Any] = {"group": group, "control": control}
        row |= {"embryos": own.used.sum(), "control_embryos": base.used.sum()}
        for name, column in (("delay", "start_hpf"), ("middle_delay", "middle_hpf")):
            names = (f"{name}_min", f"{name}_low_min", f"{name}_high_min", f"{name}_p")
            row |= zip(names, _difference(*(-60 * part[column].dropna() for part in means)), strict=True)
        tempo = _ratio(*(part.tempo.dropna() for part in means))
        row |= zip(("tempo", "tempo_low", "tempo_high", "tempo_p"), tempo, strict=True)
        survival = _survival_difference(own, base) if with_survival and len(base) else (np.nan,) * 4
        tested = [p for p in (row["delay_p"], tempo[3], survival[3]) if not np.isnan(p)]
        row["different"] = bool(min(tested) < (1 - LEVEL) / (len(tested) * len(others))) if tested else None
        row["note"] = "; ".join(_notes(own) + [f"control: {note}" for note in _notes(base)])
        for prefix, part in (("", own), ("control_", base)):
            row[f"{prefix}wells"] = part.replicate[part.used].nunique()
            row[f"{prefix}arrested"] = part.course.isin([ARRESTED, NEVER_DEVELOPED]).sum()
            row[f"{prefix}dead"] = part.dead.sum()
            row[f"{prefix}survival"] = 1 - part.dead.mean() if with_survival else np.nan
        rows.append(
            row
            | dict(zip(("survival_difference", "survival_low", "survival_high", "survival_p"), survival, strict=True))
        )
    return pd.DataFrame(rows)
