"""A trained staging model, whole: weights, scaling, range, intervals and what it was trained on."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PyTree

from zfjax.io.model_folder import damaged, read_model, write_model
from zfjax.staging.familiarity import Familiarity
from zfjax.staging.intervals import Intervals
from zfjax.staging.method import Method
from zfjax.staging.recipes import Recipe
from zfjax.training.task import Variables

BUILT_IN = Path(__file__).parent / "built_in"
SYNTHETIC_NOTE = "This model has seen only synthetic embryos. Its answers say nothing reliable about real ones."


def method_for(recipe: Recipe) -> Method:
    """Imported on demand, so that a cloud model does not load the image code."""
    if recipe.model == "pointnet":
        from zfjax.staging.pointnet import PointNetMethod

        return PointNetMethod(recipe)
    if recipe.model == "invariant":
        from zfjax.staging.invariant import InvariantMethod

        return InvariantMethod(recipe)
    from zfjax.staging.cnn import CnnMethod

    return CnnMethod(recipe)


@dataclass(frozen=True, eq=False)
class Stager:
    recipe: Recipe
    variables: Variables
    frozen: PyTree
    intervals: Intervals
    familiarity: Familiarity
    hpf_range: tuple[float, float]
    # `embryos`, `frames`, `seed`, `species`, `synthetic` and the held-out `mean_deviation_h`
    trained_on: dict[str, Any]

    def predict(self, inputs: Sequence[np.ndarray]) -> Float[np.ndarray, " frames"]:
        """Bare hpf of clouds in µm, or of images as `zfjax.project` makes them. `zfjax.stage` adds the checks."""
        return method_for(self.recipe).predict_hpf(self.variables, self.frozen, inputs)

    def save(self, folder: Path | str) -> None:
        description = {"recipe": asdict(self.recipe), "hpf_range": self.hpf_range, "trained_on": self.trained_on}
        arrays = {
            **self.variables._asdict(),
            "frozen": self.frozen,
            "intervals": self.intervals._asdict(),
            "familiarity": self.familiarity._asdict(),
        }
        write_model(Path(folder), "staging", description, arrays)


def load_stager(model: "Path | str | Stager") -> Stager:
    """From a model folder, or the name of a built-in model."""
    if isinstance(model, Stager):
        return model
    folder = BUILT_IN / model if model == "synthetic-gastrula" and not Path(model).exists() else Path(model)
    description, arrays = read_model(folder, "staging")
    try:
        low, high = description["hpf_range"]
        return Stager(
            Recipe(**description["recipe"]),
            jax.device_put(Variables(arrays["params"], arrays["state"])),
            jax.device_put(arrays.get("frozen", {})),
            Intervals(**arrays["intervals"]),
            Familiarity(**arrays["familiarity"]),
            (low, high),
            description["trained_on"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(folder, error) from error
