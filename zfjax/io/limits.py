"""The largest inputs that are read. All lie far above real use."""

from pathlib import Path

from zfjax.errors import InputError

MAX_POINTS = 200_000_000
MAX_POINTS_PER_FRAME = 2_000_000
MAX_TABLE_BYTES = 20_000_000_000
MAX_XML_BYTES = 10_000_000_000
MAX_PLANE_PIXELS = 170_000_000
MAX_COORDINATE_UM = 1e9


def require_at_most(source: Path | str, amount: float, limit: float, what: str) -> None:
    if amount > limit:
        raise InputError(f"{source}: {amount:,.0f} {what} is past the limit of {limit:,.0f}. Split or crop the input.")
