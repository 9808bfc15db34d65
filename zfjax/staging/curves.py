"""Robust lines and monotone curves through a movie's stages."""

import numpy as np
from jaxtyping import Float
from scipy.optimize import isotonic_regression

Series = Float[np.ndarray, " frames"]
KNOTS = 48
# Reaches of the smoother, as shares of the movie. The first is a straight line.
REACHES = (3.0, 0.2, 0.13, 0.09, 0.06, 0.04, 0.025)


def _robust_fit(basis: np.ndarray, values: Series, penalty: np.ndarray) -> Float[np.ndarray, " coefficients"]:
    """Penalised least squares, reweighted so that outliers count for ever less (Huber, then Cauchy)."""
    weight = np.ones(len(values))
    for turn in range(20):
        weighted = basis.T * (weight / weight.sum())
        coefficients = np.linalg.lstsq(weighted @ basis + penalty, weighted @ values, rcond=None)[0]
        miss = np.abs(values - basis @ coefficients)
        miss /= 1.4826 * np.median(miss) + 1e-9
        weight = 1 / np.maximum(1, miss / 1.345) if turn < 10 else 1 / (1 + (miss / 2.385) ** 2)
    return coefficients


def robust_line(x: Series, values: Series) -> tuple[float, float]:
    """The value at x = 0, and the slope."""
    at_mean, slope = _robust_fit(np.column_stack([np.ones(len(x)), x - x.mean()]), values, np.zeros((2, 2)))
    return float(at_mean - slope * x.mean()), float(slope)


def spline_basis(x: Series) -> tuple[Float[np.ndarray, "frames knots"], Float[np.ndarray, "knots knots"]]:
    """Values at rising `x` from values at even knots, and the form that integrates their squared curvature."""
    position = (x - x[0]) / (x[-1] - x[0]) * (KNOTS - 1)
    bend = np.diff(np.eye(KNOTS), 2, axis=0)
    return np.maximum(0, 1 - np.abs(position[:, None] - np.arange(KNOTS))), (KNOTS - 1) ** 3 * bend.T @ bend


def smooth_curve(x: Series, values: Series, reach: float) -> Series:
    """A robust, rising spline through `values` at rising `x`, that averages over about `reach` of their span."""
    basis, bend = spline_basis(x)
    return isotonic_regression(basis @ _robust_fit(basis, values, reach**4 * bend)).x


def monotone_curve(x: Series, values: Series, tolerance: Series) -> Series:
    """The stiffest rising curve that `values` do not leave by more than `tolerance` for long.

    A movie that develops evenly gets a line, which averages best, and one that stalls gets a bend.
    """
    if len(x) < 5:
        return isotonic_regression(values).x
    window = max(3, len(x) // 6)
    for reach in REACHES:
        curve = smooth_curve(x, values, reach)
        stretches = np.lib.stride_tricks.sliding_window_view((values - curve) / tolerance, window)
        if np.abs(np.median(stretches, axis=1)).max() <= 1:
            break
    return curve
