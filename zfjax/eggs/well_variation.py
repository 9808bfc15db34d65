"""Eggs of one well share its fate, so they count for less than as many independent eggs (Williams 1982)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import optimize, stats

LEVEL = 0.95
PerWell = Float[np.ndarray, " wells"]


@dataclass(frozen=True)
class WellVariation:
    """How much wells differ beyond chance. No test that uses it is bolder than one that takes eggs as independent."""

    correlation: float  # between two eggs of a well
    dispersion: float  # what remains after weighting by that; below 1 where wells agree better than chance
    degrees_of_freedom: float

    def weights(self, eggs: PerWell) -> PerWell:
        """What one egg of each well is worth."""
        return 1 / (1 + (eggs - 1) * self.correlation)

    def p_value(self, chi_square: float, tested: int = 1) -> float:
        by_wells = stats.f.sf(chi_square / tested / self.dispersion, tested, self.degrees_of_freedom)
        return float(np.maximum(stats.chi2.sf(chi_square, tested), by_wells))

    @property
    def critical(self) -> float:
        """The chi-square at the ends of an interval."""
        by_wells = self.dispersion * stats.f.ppf(LEVEL, 1, self.degrees_of_freedom)
        return float(np.maximum(stats.chi2.ppf(LEVEL, 1), by_wells))


def well_variation(positive: PerWell, eggs: PerWell, fitted: PerWell, leverage: PerWell) -> WellVariation:
    """From the scatter of wells about their `fitted` shares. With no replicates, its tests and intervals are NaN.

    `leverage` is the part that each well has in its own fitted share. Wells with shares near 0 or 1 show little of the
    scatter and matter little to any answer, so they weigh less.
    """
    if (eggs == 1).all():
        return WellVariation(0.0, 1.0, 1e9)
    variance, free = fitted * (1 - fitted), np.maximum(1 - leverage, 0)
    if free.sum() < 0.5:
        return WellVariation(0.0, 1.0, np.nan)
    if (expected := variance @ free) < 1e-6:  # each group is all positive, or all not
        return WellVariation(0.0, 1.0, free.sum())
    squares = (positive - eggs * fitted) ** 2 / eggs

    def dispersion(correlation: float) -> float:
        return max(float((squares / (1 + (eggs - 1) * correlation)).sum() / expected), 1e-9)

    correlation = 0.0 if dispersion(0) <= 1 else 1.0
    if dispersion(0) > 1 > dispersion(1):
        correlation = optimize.brentq(lambda value: dispersion(value) - 1, 0, 1)
    # Satterthwaite's count, for a weighted sum of squares.
    return WellVariation(correlation, dispersion(correlation), max(1.0, expected**2 / (variance**2 @ free)))


def wilson_interval(share: Any, eggs: Any, chi_square: float) -> tuple[Any, Any]:
    """SciPy's takes only whole numbers of eggs, and these are weighted."""
    middle, half = eggs * share + chi_square / 2, (chi_square * (eggs * share * (1 - share) + chi_square / 4)) ** 0.5
    return np.maximum(0, (middle - half) / (eggs + chi_square)), np.minimum(1, (middle + half) / (eggs + chi_square))
