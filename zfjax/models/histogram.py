"""Outputs that are a distribution over stages, where a plain regression gives one number."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

# Stages are scaled so that the trained range is -SPAN / 2 to SPAN / 2, which gives even labels unit variance.
SPAN = 12**0.5
# The bins reach this share of the range beyond each end, so that a stage at the end has a whole peak.
OVERHANG = 0.1
MIN_HEIGHT, SHARPENING = 1e-3, 1.5


@dataclass(frozen=True)
class Histogram:
    """A `readout` for a module that returns (batch, bins): one number for each of some even bins of stage.

    A frame may then look like two stages, and its movie settles which.

    Args:
        blur: The standard deviation of each label's peak, as a share of the trained range.
        blur_growth: How many times as wide the last stage's peak is as the first's.
        fit: With "cross-entropy" the outputs are logits. With "squares" they are the peak's heights, which stay
            low for a frame that is unlike any seen, where logits would be confident.
        with_distance: One more output, the last, says how far the frame lies from the training data.
        with_death: One more, before that, is near 0 for a living embryo and near 1 for a dead one.

    Example:
        >>> bins = zfjax.Histogram()
        >>> model = zfjax.Model(NetWith96Outputs(), takes="images", readout=bins, loss=bins.loss)
    """

    blur: float = 1 / 48
    blur_growth: float = 1.0
    fit: Literal["cross-entropy", "squares"] = "cross-entropy"
    with_distance: bool = False
    with_death: bool = False

    def _bins(self, outputs: Any) -> Any:
        return outputs[..., : outputs.shape[-1] - self.with_distance - self.with_death]

    def edges(self, outputs: Any) -> Float[np.ndarray, " edges"]:
        return np.linspace(-0.5 - OVERHANG, 0.5 + OVERHANG, self._bins(outputs).shape[-1] + 1) * SPAN

    def loss(self, outputs: Float[Array, "batch bins"], targets: Float[Array, " batch"]) -> Float[Array, ""]:
        edges, outputs, targets = self.edges(outputs)[None], self._bins(outputs), targets[:, None]
        blur = self.blur * (1 + (self.blur_growth - 1) * (targets / SPAN + 0.5))
        log_peak = -0.5 * (((edges[:, 1:] + edges[:, :-1]) / 2 - targets) / (blur * SPAN)) ** 2
        if self.fit == "squares":
            return (optax.squared_error(outputs, jnp.exp(log_peak)) / blur).mean()
        return optax.softmax_cross_entropy(outputs, jax.nn.softmax(log_peak)).mean()

    def logits(self, outputs: Any) -> Any:
        """NumPy in gives NumPy out, which spares a compilation for each length of movie."""
        if self.fit == "squares":
            return SHARPENING * outputs.__array_namespace__().log(self._bins(outputs).clip(MIN_HEIGHT))
        return self._bins(outputs)

    @property
    def clean_temperature(self) -> float:
        """The highest at which `logits` show no ripples away from their peaks."""
        return 0.5 if self.fit == "squares" else 1.0

    def __call__(self, outputs: Any) -> Any:
        """The median."""
        logits, edges = self.logits(outputs), self.edges(outputs)
        mass = outputs.__array_namespace__().exp(logits - logits.max(-1, keepdims=True))
        mass = mass / mass.sum(-1, keepdims=True)
        filled = ((0.5 - (mass.cumsum(-1) - mass)) / (mass + 1e-9)).clip(0, 1)
        return float(edges[0]) + float(edges[1] - edges[0]) * filled.sum(-1)
