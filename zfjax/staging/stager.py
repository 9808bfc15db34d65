"""A trained staging model, whole: weights, scaling, range, intervals and what it was trained on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from zfjax.errors import InputError
from zfjax.kernels.hosts import over_devices
from zfjax.models.model import Model
from zfjax.models.views import Variables
from zfjax.ops.projection import network_image
from zfjax.ops.warps import at_full_contrast
from zfjax.staging.counts import KnownCounts
from zfjax.staging.distributions import Distributions, PerFrame
from zfjax.staging.estimates import read_answers
from zfjax.staging.familiarity import UNLIKE_IMAGES, DistanceLimit, Familiarity, flag_unfamiliar
from zfjax.staging.intervals import Intervals
from zfjax.training.model_folder import open_model, save_model
from zfjax.training.objectives import Regression

BUILT_IN = Path(__file__).parent / "built_in"
READY_MODEL, READY_MODELS = "zebrafish", ("zebrafish", "synthetic-gastrula")
SYNTHETIC_NOTE = "This model has seen only synthetic embryos. Its answers say nothing reliable about real ones."


@dataclass(frozen=True, eq=False)
class Stager:
    model: Model
    variables: Variables
    intervals: Intervals
    familiarity: Familiarity | DistanceLimit
    hpf_range: tuple[float, float]
    # `embryos`, `frames`, `seed`, `species`, `synthetic` and the held-out `mean_deviation_h`
    trained_on: dict[str, Any]
    input_px: int  # the side of the pictures that it reads
    finds_eggs: bool = False  # those pictures are cut around eggs
    counts: KnownCounts | None = None

    @functools.cached_property
    def prepared_variables(self) -> Variables:
        return self.model.pipeline.for_prediction(self.variables)

    def apply(self, variables: Variables, key: PRNGKeyArray, frame: ArrayLike) -> Float[Array, ""]:
        """The stage of one frame, as a pure function for `jax.jit`, `jax.vmap` and `jax.grad`.

        Args:
            variables: `stager.variables`, or others of that form.
            key: Picks the samples of a cloud. `jax.random.key(0)` picks those of `predict`.
            frame: A cloud of shape (nuclei, 3) in µm, or an image of any size and depth. A model of eggs takes
                the square around one egg, 1.1 times as wide as its chorion.

        Example:
            >>> hours_per_um = jax.grad(stager.apply, 2)(stager.variables, jax.random.key(0), cloud)
        """
        frame = jnp.asarray(frame, jnp.float32)
        self._require_input(frame.shape)
        frame = frame if self.model.takes == "clouds" else at_full_contrast(frame, self.input_px)
        outputs = self.model.pipeline.apply(variables, key, frame[None])
        return Regression(self.model).answers(variables.state, outputs)[0]

    def outputs(self, frames: Sequence[ArrayLike] | ArrayLike) -> Float[np.ndarray, "frames *outputs"]:
        """The module's own outputs for the frames that `predict` takes, as the mean over views."""
        arrays = [np.asarray(frame) for frame in frames]  # type: ignore[union-attr]
        for shape in {frame.shape for frame in arrays}:
            self._require_input(shape)
        if self.model.values.get("find_eggs") is not None:
            ready = (self.input_px, self.input_px), np.uint8
            arrays = [a if (a.shape, a.dtype) == ready else network_image(_grey(a), self.input_px) for a in arrays]
        return np.array(over_devices(functools.partial(self.model.pipeline.predict, self.prepared_variables), arrays))

    def predict(self, frames: Sequence[ArrayLike] | ArrayLike) -> Float[np.ndarray, " frames"]:
        """Bare hpf of clouds in µm, or of images as `zfjax.project` makes them. `zfjax.stage` adds the checks."""
        return np.asarray(Regression(self.model).answers(self.variables.state, self.outputs(frames)))

    def read(self, inputs: Sequence[np.ndarray]) -> tuple[Float[np.ndarray, "frames *outputs"], list[str]]:
        """On this device: the outputs for prepared frames, and why each is unlike the training data, or ""."""
        outputs = self.model.pipeline.predict(self.prepared_variables, inputs)
        if isinstance(self.familiarity, DistanceLimit):
            return outputs, ["" if distance <= self.familiarity.limit else UNLIKE_IMAGES for distance in outputs[:, -1]]
        return outputs, flag_unfamiliar(self.familiarity, inputs, self.model.takes == "clouds")

    def likeness_to_dead(self, outputs: Float[np.ndarray, "frames *outputs"]) -> PerFrame | None:
        """From 0 to 1, if the model knows dead eggs."""
        readout = self.model.pipeline.histogram
        values = outputs[:, -1 - readout.with_distance] if readout and readout.with_death else np.zeros(1)
        return values if values.any() else None

    def distributions(
        self, outputs: Float[np.ndarray, "frames *outputs"], clouds: Sequence[np.ndarray], index: pd.DataFrame
    ) -> tuple[PerFrame, Distributions]:
        """Each frame's estimate and calibrated distribution. `index` has `embryo` and `timed`."""
        answers = read_answers(self.model, self.variables, outputs, self.counts, clouds, index)
        usual = self.familiarity.usual if isinstance(self.familiarity, DistanceLimit) else None
        return answers.hpf, answers.calibrated(self.intervals, usual)

    def _require_input(self, shape: tuple[int, ...]) -> None:
        is_cloud = len(shape) == 2 and shape[1] == 3
        if is_cloud != (self.model.takes == "clouds") or len(shape) not in (2, 3) or 0 in shape:
            wanted = "(nuclei, 3)" if self.model.takes == "clouds" else "(height, width)"
            raise InputError(
                f"This {self.model.name} model takes {self.model.takes}, each of shape {wanted}, not {shape}."
            )

    def save(self, folder: Path | str) -> None:
        description = {name: getattr(self, name) for name in ("hpf_range", "trained_on", "input_px", "finds_eggs")}
        parts = {"intervals": self.intervals, "familiarity": self.familiarity, "counts": self.counts}
        arrays = {name: jax.tree.map(np.asarray, part._asdict()) for name, part in parts.items() if part is not None}
        save_model(Path(folder), "stager", self.model, self.variables, description, arrays)


def _holds_model(folder: Path) -> bool:
    return (folder / "model.json").exists() or (folder / "model" / "model.json").exists()


def _grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else image[..., :3].mean(-1)


def load_stager(folder: "Path | str | Stager", model: Model | str | None = None) -> Stager:
    """A trained stager, to use many times.

    Args:
        folder: A model folder, the output of the training that made it, or the name of a ready model.
        model: The code of a model of your own, as a `zfjax.Model` or as "file.py:name". No other code is run.

    Example:
        >>> stager = zfjax.load_stager("trained/model")
        >>> stages = zfjax.stage("movie.csv", stager)
    """
    if isinstance(folder, Stager):
        if model is not None:
            raise InputError("This stager is open already, and needs no `model_code`. Leave it out.")
        return folder
    path = BUILT_IN / folder if folder in READY_MODELS and not _holds_model(Path(folder)) else Path(folder)
    with open_model(path, "stager", model) as (found, variables, description, arrays):
        low, high = description["hpf_range"]
        known = arrays["familiarity"]
        familiarity = Familiarity(**known) if "examples" in known else DistanceLimit(**known)
        counts = KnownCounts(**arrays["counts"]) if "counts" in arrays else None
        about = description["trained_on"], description["input_px"], description.get("finds_eggs", False), counts
        intervals = Intervals(**arrays["intervals"])
    stager = Stager(found, variables, intervals, familiarity, (low, high), *about)
    _ = stager.prepared_variables  # a missing backbone is reported before any work
    return stager
