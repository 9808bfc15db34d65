"""A few rows that stand for many."""

import numpy as np
from jaxtyping import Int


def evenly(count: int, most: int) -> Int[np.ndarray, " rows"]:
    """At most that many of `count` rows, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def some_rows(count: int, most: int) -> slice:
    """As `evenly`, with no copy, and perhaps only half as many."""
    return slice(None, None, -(-count // most))
