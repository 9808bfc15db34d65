"""What a user can say about files that do not say it themselves."""

import math
from dataclasses import dataclass
from pathlib import Path

from zfjax.errors import InputError


@dataclass(frozen=True)
class Reading:
    """How to read the input."""

    voxel_size: tuple[float, float, float] | None = None
    """The size of a voxel in µm, as X Y Z. Coordinates that state their own unit are not scaled again."""
    columns: tuple[str, ...] = ()
    """Unusual column names, such as x=PosX frame=Tp. frame=none reads a table as one frame."""
    links: Path | None = None
    """The edges table of a TrackMate or Mastodon export, if it does not lie beside the spots."""
    axes: str | None = None
    """The axes of an image whose metadata lack them, such as TZYX."""
    channel: int | None = None
    """The channel to use, counted from 0, in an image with several."""

    def __post_init__(self) -> None:
        size = self.voxel_size
        if size is not None and not (len(size) == 3 and all(0 < side < math.inf for side in size)):
            raise InputError(f"The voxel size {size} cannot be used. Give three positive numbers: X Y Z in µm.")
