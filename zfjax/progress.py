"""What a run tells its user. Both the log and the bars are silent until the logger is set to INFO."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("zfjax")


def progress_bar(items: Iterable[Any] | None, title: str, unit: str, **counts: Any) -> tqdm:
    """A bar with the time left. `counts` are tqdm's `total` and `initial`."""
    return tqdm(
        items,
        desc=title,
        unit=unit,
        disable=not log.isEnabledFor(logging.INFO),
        mininterval=0.2 if sys.stderr.isatty() else 15,
        delay=1,
        **counts,
    )
