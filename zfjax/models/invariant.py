"""A small set network over features that no rotation changes, learnt from views with nuclei dropped at random."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from zfjax.errors import InputError
from zfjax.kernels.dense import training_product
from zfjax.models.histogram import Histogram
from zfjax.models.model import Model
from zfjax.models.views import Encoded, Variables, Views
from zfjax.ops.invariants import FEATURES
from zfjax.ops.optimizers import huber_or_squared
from zfjax.ops.views import ANCHORS, cloud_views, whole_views
from zfjax.settings import Settings, bounded

MAX_MISSED = 0.35
# The size of a training view's quadratic deformation, against its stretch.
BEND = 0.13
# Unless `views` says how many, views are made until about this many nuclei have been looked at.
VIEW_BUDGET = 4e7
CLOUDS_AT_ONCE = 16
BINS, HISTOGRAM = 128, Histogram(blur=1 / 64)
Features = Float[Array, "views anchors features"]


class AnchorNet(nn.Module):
    """Each anchor is read alone, then again in the light of all the others, and the readings are averaged."""

    width: int = 64
    bins: int = 1

    @nn.compact
    def __call__(self, features: Features, train: bool = False) -> Float[Array, "views bins"]:
        product = training_product if train else None

        def dense(name: str, x: Array, width: int = self.width) -> Array:
            layer = nn.Dense(width, kernel_init=nn.initializers.lecun_uniform(), dot_general=product, name=name)
            return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], width)

        alone = nn.relu(dense("anchor", features))
        informed = nn.relu(dense("own", alone) + dense("context", alone.mean(1))[:, None])
        pooled = nn.relu(dense("reading", informed)).mean(1)
        return dense("output", nn.gelu(dense("cloud", pooled, 2 * self.width)), self.bins)


@dataclass(frozen=True, kw_only=True)
class InvariantSettings(Settings):
    width: int = bounded(64, 1, 1024)
    points: int = bounded(2048, 8, 32768)
    stretch: float = bounded(0.25, 0, 0.9)
    views: int = bounded(0, 0, 1000)  # stored for each frame
    # With "histogram" it gives a distribution over stages, which `zfjax.stage` joins with the nucleus count.
    loss: Literal["histogram", "squared", "huber"] = "histogram"
    use_count: bool = True

    def implied_by(self, changes: dict[str, Any]) -> dict[str, Any]:
        if "use_count" in changes and changes.get("loss", self.loss) != "histogram":
            raise InputError("`use_count` needs `loss='histogram'`. Leave one of them out.")
        return super().implied_by(changes)


class InvariantViews(Views):
    """The anchor features of `zfjax.ops.invariants`, computed once for a fixed number of views of each cloud."""

    settings_class = InvariantSettings

    @property
    def histogram(self) -> Histogram | None:
        return HISTOGRAM if self.settings.loss == "histogram" else None

    def encodes_with(self, setting: str) -> bool:
        return setting == "stretch"

    @property
    def view_shape(self) -> tuple[int, ...]:
        return ANCHORS, FEATURES

    def encode(self, examples: Sequence[np.ndarray], targets: np.ndarray, pretrained: PyTree) -> Encoded:
        points, stretch = self.settings.points, self.settings.stretch
        cost = sum(min(len(cloud), points) + 200 for cloud in examples)
        count = self.settings.views or int(np.clip(VIEW_BUDGET / cost, 8, 96))
        # A quarter of the views are whole.
        missed = np.linspace(-MAX_MISSED / 3, MAX_MISSED, count).clip(0)
        kept, moments = [], []
        for features in cloud_views(examples, list(1 - missed), points, stretch, seed=0, bend=BEND * stretch):
            kept.append(features.astype(np.float16))
            moments.append((features.mean((0, 1)), np.square(features).mean((0, 1))))
        return Encoded({"features": np.stack(kept), "moments": np.array(moments)}, np.arange(len(examples)))

    def scaling(self, by_row: PyTree, rows: Int[np.ndarray, " rows"]) -> dict[str, np.ndarray]:
        mean, square = by_row["moments"][rows].mean(0)
        return {"mean": mean, "deviation": np.sqrt((square - mean**2).clip(1e-6))}

    def draw(self, key: PRNGKeyArray, by_row: PyTree, frozen: PyTree, rows: Array, train: bool) -> Features:
        features = by_row["features"]
        return features[rows, jax.random.randint(key, rows.shape, 0, features.shape[1]) if train else 0]

    def ensemble(self, key: PRNGKeyArray, frozen: PyTree, example: Array) -> Features:
        return whole_views(key, example, self.settings.samples, self.settings.points)

    def scaled(self, state: PyTree, views: Features, key: PRNGKeyArray | None = None) -> Features:
        features = (views.astype(jnp.float32) - state["mean"][None, None]) / state["deviation"][None, None]
        return features if key is None else self.augmented(key, features)

    def predict(self, variables: Variables, examples: Sequence[np.ndarray]) -> Float[np.ndarray, "examples *outputs"]:
        views = cloud_views(examples, [1.0] * self.settings.samples, self.settings.points)
        outputs = []
        while some := list(itertools.islice(views, CLOUDS_AT_ONCE)):  # always as many, so that it compiles once
            padded = np.resize(some, (CLOUDS_AT_ONCE * len(some[0]), *self.view_shape))
            outputs.append(self.launch_views(variables, padded, CLOUDS_AT_ONCE))
        return np.concatenate(outputs)[: len(examples)]


def _loss(outputs: Array, targets: Array, settings: InvariantSettings) -> Array:
    return HISTOGRAM.loss(outputs, targets) if outputs.ndim == 2 else huber_or_squared(outputs, targets, settings)


stager = Model(
    lambda settings: AnchorNet(settings.width, BINS if settings.loss == "histogram" else 1),
    takes="clouds",
    loss=_loss,
    readout=lambda outputs, settings: HISTOGRAM(outputs) if settings.loss == "histogram" else outputs,
    optimizer=lambda schedule: optax.adamw(schedule, weight_decay=0.05),
    settings=InvariantSettings(learning_rate=3e-3, steps=0, epochs=350, max_steps=10_000),
    presets={"quick": {}, "full": {"samples": 32}},
    views=InvariantViews,
    name="invariant",
)
