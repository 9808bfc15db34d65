"""90 % intervals, from the errors that cross-validation made on held-out embryos."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

COVERAGE = 0.9


class Intervals(NamedTuple):
    hpf: Float[np.ndarray, " knots"]
    half_width_h: Float[np.ndarray, " knots"]

    def half_width(self, hpf: Float[np.ndarray, " frames"]) -> Float[np.ndarray, " frames"]:
        return np.interp(hpf, self.hpf, self.half_width_h)


def calibrate_intervals(
    hpf: Float[np.ndarray, " frames"], true_hpf: Float[np.ndarray, " frames"], embryos: Shaped[np.ndarray, " frames"]
) -> Intervals:
    """Conformal intervals whose width follows the typical error at each predicted stage."""
    error = np.abs(hpf - true_hpf)
    knots = np.linspace(hpf.min(), hpf.max(), 16)
    nearness = np.exp(-0.5 * ((knots[:, None] - hpf) / (0.12 * np.ptp(hpf) + 1e-9)) ** 2) + 1e-9
    typical = 0.6 * nearness @ error / nearness.sum(1) + 0.4 * error.mean() + 1e-9
    # Frames of one embryo err together, so few embryos understate what the next one may do.
    level = COVERAGE + 0.1 / len(np.unique(embryos))
    return Intervals(knots, typical * np.quantile(error / np.interp(hpf, knots, typical), level))
