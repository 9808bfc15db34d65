"""The manifest: which files belong to which embryo, and what is known of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from zfjax.errors import InputError
from zfjax.io.files import TABLE_SUFFIXES, listed_path, suffix
from zfjax.io.options import Reading
from zfjax.io.tables import TableSource, open_table, read_cells

VOXEL_COLUMNS = ["voxel_x", "voxel_y", "voxel_z"]
NUMBER_COLUMNS = ["frame", "hpf", "first_hpf", "last_hpf", "minutes_per_frame", "temperature_c", *VOXEL_COLUMNS]


def is_manifest(source: object) -> bool:
    if isinstance(source, Path | str) and not (Path(source).is_file() and suffix(Path(source)) in TABLE_SUFFIXES):
        return False
    try:
        return isinstance(source, TableSource) and bool(
            open_table(source, lambda keys: "path" in keys and "x" not in keys, "a path")
        )
    except InputError:
        return False


def reading_for(row: pd.Series, reading: Reading) -> Reading:
    """How to read one row's file: its own voxel size, if it has one, wins."""
    return replace(reading, voxel_size=tuple(row[VOXEL_COLUMNS])) if row[VOXEL_COLUMNS].notna().all() else reading


def read_manifest(source: TableSource) -> pd.DataFrame:
    """`embryo`, `path`, `group` and `NUMBER_COLUMNS`, with NaN for what is not given."""
    cells = read_cells(source, ("embryo", "path"), ("group", "voxel_size", *NUMBER_COLUMNS))
    folder = Path() if isinstance(source, pd.DataFrame) else Path(source).parent
    table = pd.DataFrame(
        {
            "embryo": cells.texts("embryo"),
            "path": [listed_path(text, folder).resolve() for text in cells.texts("path")],
            "group": cells.texts("group", required=False),
            **{column: cells.numbers(column, required=False) for column in NUMBER_COLUMNS},
        }
    )
    if "voxel_size" in cells:
        written = pd.Series(cells.texts("voxel_size", required=False))
        number = r"(\d*\.?\d+)"
        sides = written.str.extract(rf"^[(\[]?{number}(?:[ ,;x]+{number}[ ,;x]+{number})?[)\]]?$").astype(float)
        if (unclear := (written != "") & sides[0].isna()).any():
            cells.refuse(
                unclear, "voxel_size", "write X Y Z in µm with decimal points, or use voxel_x, voxel_y, voxel_z"
            )
        table[VOXEL_COLUMNS] = table[VOXEL_COLUMNS].fillna(sides.ffill(axis=1).set_axis(VOXEL_COLUMNS, axis=1))
    by_embryo = table.groupby("embryo")
    checks = [
        (~np.array([path.exists() for path in table.path]), "path", f"there is no such file, seen from {folder}"),
        (table.duplicated(["path", "frame"]), "path", "that file is listed twice, so remove one row"),
        (table.groupby("path").embryo.transform("nunique") > 1, "path", "that file is listed for two embryos"),
        (table.frame.notna() & (table.frame % 1 != 0), "frame", "it must be a whole number"),
        (table.last_hpf < table.first_hpf, "last_hpf", "it must not be less than first_hpf"),
        (table.first_hpf.notna() & table.last_hpf.isna(), "first_hpf", "give last_hpf with it"),
        (table.last_hpf.notna() & table.first_hpf.isna(), "last_hpf", "give first_hpf with it"),
        (table.minutes_per_frame <= 0, "minutes_per_frame", "it must be above 0"),
        (by_embryo.group.transform("nunique") > 1, "embryo", "its rows name different groups, so give it one"),
        (
            table[VOXEL_COLUMNS].notna().any(axis=1) & ~(table[VOXEL_COLUMNS] > 0).all(axis=1),
            "embryo",
            "give it voxel_x, voxel_y and voxel_z, all above 0",
        ),
        (
            table.groupby(table.embryo.str.casefold()).embryo.transform("nunique") > 1,
            "embryo",
            "another row spells it in another letter case, so use one spelling, or two distinct names",
        ),
    ]
    for wrong, column, why in checks:
        if wrong.any():
            cells.refuse(wrong, column, why)
    return table
