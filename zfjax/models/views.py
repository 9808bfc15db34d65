"""How a cloud or an image becomes the views that a network learns from, and that a prediction averages."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from zfjax.kernels.device import compiled
from zfjax.kernels.launches import images_per_launch, in_batches
from zfjax.models.histogram import Histogram
from zfjax.ops.projection import NETWORK_PX
from zfjax.settings import Settings

if TYPE_CHECKING:
    from zfjax.models.model import Model


class Variables(NamedTuple):
    """One fold's model: `params` get gradients, and `state` (scaling, batch statistics, frozen layers) does not."""

    params: Any
    state: Any

    def with_state(self, **more: Any) -> "Variables":
        return self._replace(state=self.state | more)


class Encoded(NamedTuple):
    by_row: PyTree  # arrays with one entry per row, or a `CloudStore`
    example: Int[np.ndarray, " rows"]  # which example each row shows
    # The rows that are a prediction's very views, if there are such. Held-out examples then need no second pass.
    predicted_from: Int[np.ndarray, "examples samples"] | None = None


@dataclass(frozen=True)
class Views:
    """`encode`, `scaling`, `for_prediction` and `predict` run on the host. The others are pure, and are compiled."""

    model: "Model"
    settings_class: ClassVar[type[Settings]] = Settings
    in_colour: ClassVar[bool] = False  # whether an egg's crop is RGB
    # Whether a class's share of the training eggs counts in its favour.
    favours_common_classes: ClassVar[bool] = True

    @property
    def settings(self) -> Any:
        return self.model.settings

    @property
    def balances_classes(self) -> bool:
        return True

    @property
    def histogram(self) -> Histogram | None:
        return self.model.readout if isinstance(self.model.readout, Histogram) else None

    def picture_px(self, around_eggs: bool) -> int:
        """The side of the pictures that a stager is given, of whole images or cut around eggs."""
        return max(NETWORK_PX, self.model.values.get("image_px", 0))

    def encodes_with(self, setting: str) -> bool:
        """Whether `encode` reads that number, so that a sweep must take its values in turn."""
        return False

    @property
    def view_shape(self) -> tuple[int, ...]:
        """Of one view, as `augment` and any frozen layers read it."""
        raise NotImplementedError

    def encode(self, examples: Sequence[np.ndarray], targets: np.ndarray, pretrained: PyTree) -> Encoded:
        """Once for all folds and seeds."""
        raise NotImplementedError

    def scaling(self, by_row: PyTree, rows: Int[np.ndarray, " rows"]) -> dict[str, np.ndarray]:
        """What is measured on a fold's training rows, and kept in its state."""
        return {}

    def draw(self, key: PRNGKeyArray, by_row: PyTree, frozen: PyTree, rows: Array, train: bool) -> PyTree:
        """One view of each row, augmented if `train`."""
        return by_row["features"][rows]

    def ensemble(self, key: PRNGKeyArray, frozen: PyTree, example: Array) -> PyTree:
        """A prediction's views of one example, in the form that `draw` gives."""
        raise NotImplementedError

    def ensembles(self, key: PRNGKeyArray, frozen: PyTree, examples: Array) -> PyTree:
        """Those of several examples, end to end. A subclass gives either this or `ensemble`."""
        return jax.tree.map(jnp.concatenate, jax.vmap(functools.partial(self.ensemble, key, frozen))(examples))

    def scaled(self, state: PyTree, views: PyTree, key: PRNGKeyArray | None = None) -> PyTree:
        """What the module reads. There is a `key` only in training."""
        return views

    def mean_outputs(self, variables: Variables, views: PyTree, examples: int) -> Float[Array, "examples *outputs"]:
        outputs = self.model.forward(variables, self.scaled(variables.state, views))
        return outputs.reshape(examples, -1, *outputs.shape[1:]).mean(1)

    def apply(self, variables: Variables, key: PRNGKeyArray, examples: Array) -> Float[Array, "examples *outputs"]:
        return self.mean_outputs(variables, self.ensembles(key, variables.state["frozen"], examples), len(examples))

    # One fixed key, so that an answer does not depend on the example's place in a movie.
    launch = compiled(lambda self, variables, batch: self.apply(variables, jax.random.key(0), batch), static_argnums=0)
    launch_views = compiled(mean_outputs, static_argnums=(0, 3))

    def for_prediction(self, variables: Variables) -> Variables:
        """The form in which `predict` takes them, made once for many calls."""
        return variables

    def predict(self, variables: Variables, examples: Sequence[np.ndarray]) -> Float[np.ndarray, "examples *outputs"]:
        """`apply` with key 0 for many examples, in the device's fastest way."""
        return np.concatenate([self.launch(variables, example[None]) for example in examples])

    def predict_images(self, variables: Variables, images: np.ndarray, view_px: int) -> np.ndarray:
        size = images_per_launch(self.settings.samples * view_px**2) if len(images) > 1 else 1
        return in_batches(functools.partial(self.launch, variables), images, size, "Predicting")

    def augmented(self, key: PRNGKeyArray, views: Array) -> Array:
        """Through the model's own `augment`, if it has one."""
        if self.model.augment is None:
            return views
        keys = jax.random.split(jax.random.fold_in(key, 1), len(views))
        return jax.vmap(lambda key, view: self.model.hook("augment", key, view))(keys, views)
