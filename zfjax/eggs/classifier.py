"""A trained egg classifier, whole."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy.special import softmax

from zfjax.eggs.crops import Cutting, at_size
from zfjax.eggs.detection import Detector, built_in_detector
from zfjax.eggs.familiarity import TrainingEggs, describing
from zfjax.errors import InputError
from zfjax.io.run_folder import checksum
from zfjax.kernels.hosts import over_devices
from zfjax.models.model import Model
from zfjax.models.one_pass import CropsAndScenes, tuned_detector
from zfjax.models.views import Variables
from zfjax.ops.warps import at_full_contrast, stretched
from zfjax.training.model_folder import open_model, save_model


def cutting_for(model: Model) -> Cutting:
    return Cutting(model.settings.image_px, model.pipeline.in_colour)


def _in_colour(crop: Array, side_px: int) -> Float[Array, "px px 3"]:
    """`crops.at_size` as a pure function with a gradient."""
    channels = jnp.atleast_3d(crop).astype(jnp.float32)
    channels = channels[..., :3] if channels.shape[-1] >= 3 else jnp.repeat(channels[..., :1], 3, -1)
    return stretched(jax.image.resize(channels, (side_px, side_px, 3), "linear"))


@dataclass(frozen=True, eq=False)
class Classifier:
    model: Model
    variables: Variables  # its `log_prior` undoes the balancing of classes
    classes: tuple[str, ...]
    positive: str
    temperature: float  # undoes the network's over- or underconfidence
    trained_on: dict[str, Any]
    training_eggs: TrainingEggs | None = None  # a folder of format 1 has none, and flags nothing

    @property
    def detector(self) -> Detector:
        is_tuned = isinstance(self.model.pipeline, CropsAndScenes)
        return Detector(tuned_detector(self.variables)) if is_tuned else built_in_detector()

    @functools.cached_property
    def prepared_variables(self) -> Variables:
        return self.model.pipeline.for_prediction(self.variables)

    def fingerprint(self) -> str:
        """Of everything that bears on its answers."""
        arrays = (np.ravel(leaf).view(np.uint8) for leaf in jax.tree.leaves([self.variables, self.training_eggs]))
        return checksum([ascii((self.model.name, self.model.plain_values, self.classes, self.temperature)), *arrays])

    def apply(self, variables: Variables, key: PRNGKeyArray, crop: ArrayLike) -> Float[Array, " classes"]:
        """One egg's probability for each of `classes`, as a pure function for `jax.jit`, `jax.vmap` and `jax.grad`.

        Args:
            variables: `classifier.variables`, or others of that form.
            key: For a model whose prediction draws random views.
            crop: A square around the egg, 1.1 times as wide as it, grey or RGB, of any size and depth.

        Example:
            >>> jax.vmap(classifier.apply, (None, None, 0))(classifier.variables, jax.random.key(0), crops)
        """
        side_px, colour = cutting_for(self.model)
        prepared = (_in_colour if colour else at_full_contrast)(jnp.asarray(crop), side_px)
        (logits,) = self.model.pipeline.apply(variables, key, prepared[None])
        return jax.nn.softmax((logits + variables.state["log_prior"]) / self.temperature)

    def probabilities(self, crops: Sequence[ArrayLike] | ArrayLike) -> Float[np.ndarray, "eggs classes"]:
        """Of 8-bit crops, as `zfjax.eggs.crops.crop_eggs` makes them."""
        return self.judge(crops)[0]

    def judge(
        self, crops: Sequence[ArrayLike] | ArrayLike
    ) -> tuple[Float[np.ndarray, "eggs classes"], Float[np.ndarray, " eggs"]]:
        """The probabilities, and each egg's strangeness, which is above 1 where it is unlike the training eggs."""
        cutting, count = cutting_for(self.model), len(self.classes)
        shape = (cutting.side_px, cutting.side_px, *[3] * cutting.colour)
        arrays = [own if own.shape == shape else at_size(own, cutting) for own in map(np.asarray, crops)]  # type: ignore[arg-type]
        if not arrays:
            return np.zeros((0, count)), np.zeros(0)
        pipeline = (describing(self.model) if self.training_eggs else self.model).pipeline
        outputs = np.array(over_devices(functools.partial(pipeline.predict, self.prepared_variables), arrays))
        logits = outputs[:, :count] + np.asarray(self.variables.state["log_prior"], float)
        strangeness = (
            self.training_eggs.strangeness(outputs[:, count:], logits.argmax(1))
            if self.training_eggs
            else np.zeros(len(arrays))
        )
        return softmax(logits / self.temperature, axis=1), strangeness

    def save(self, folder: Path | str) -> None:
        description = {name: getattr(self, name) for name in ("classes", "positive", "temperature", "trained_on")}
        arrays = {"training_eggs": self.training_eggs._asdict()} if self.training_eggs else {}
        save_model(Path(folder), "classifier", self.model, self.variables, description, arrays)


def load_classifier(folder: "Path | str | Classifier", model: Model | str | None = None) -> Classifier:
    """A trained egg classifier, to use many times.

    Args:
        folder: A model folder, or the output of the training that made it.
        model: The code of a model of your own, as a `zfjax.Model` or as "file.py:name". No other code is run.

    Example:
        >>> classifier = zfjax.load_classifier("classifier/model")
        >>> eggs = zfjax.score_eggs("plate2", classifier)
    """
    if isinstance(folder, Classifier):
        if model is not None:
            raise InputError("This classifier is open already, and needs no `model_code`. Leave it out.")
        return folder
    with open_model(Path(folder), "classifier", model) as (found, variables, about, arrays):
        classes, kept = tuple(about["classes"]), arrays.get("training_eggs")
        training_eggs = TrainingEggs(**kept) if kept else None
        return Classifier(
            found, variables, classes, about["positive"], about["temperature"], about["trained_on"], training_eggs
        )
