"""A model on disk: a JSON description and a safetensors file. Reading one runs no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zfjax import __version__
from zfjax.errors import InputError
from zfjax.io.outputs import write_bytes, write_json
from zfjax.io.run_folder import checksum

FORMAT_VERSION = 1
DESCRIPTION = "model.json"
Arrays = dict[str, Any]  # nested, with arrays as leaves


def _flatten(tree: Arrays, prefix: str = "") -> dict[str, np.ndarray]:
    flat: dict[str, np.ndarray] = {}
    for name, value in tree.items():
        flat |= (
            _flatten(value, f"{prefix}{name}/")
            if isinstance(value, dict)
            else {prefix + name: np.array(value, order="C")}
        )
    return flat


def _nest(flat: dict[str, np.ndarray]) -> Arrays:
    tree: Arrays = {}
    for path, value in flat.items():
        *branches, leaf = path.split("/")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = value
    return tree


def write_model(folder: Path, kind: str, description: dict[str, Any], arrays: Arrays) -> None:
    """The weights take a new name and the description is replaced last, so some whole model is always there."""
    content = safetensors.numpy.save(_flatten(arrays))
    weights = f"weights-{checksum([np.frombuffer(content, np.uint8)])}.safetensors"
    write_bytes(folder / weights, content)
    header = {"format_version": FORMAT_VERSION, "zfjax_version": __version__, "kind": kind, "weights": weights}
    write_json(folder / DESCRIPTION, header | description)
    for stale in (*folder.glob("weights-*.safetensors"), *folder.glob(".partial-*")):
        if stale.name != weights:
            stale.unlink()


def read_model(folder: Path, kind: str) -> tuple[dict[str, Any], Arrays]:
    """`folder` is a model folder, or the output of the run that made it."""
    folder = folder / "model" if (folder / "model" / DESCRIPTION).is_file() else folder
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder}: there is no {DESCRIPTION} here. Give the model folder that training wrote.")
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder}: this model comes from a newer release. Upgrade zfjax to open it.")
        if description["kind"] != kind:
            raise InputError(f"{folder}: this is a model for {description['kind']}. Give one trained for {kind}.")
        content = (folder / Path(description["weights"]).name).read_bytes()
        if checksum([np.frombuffer(content, np.uint8)]) not in description["weights"]:
            raise ValueError("its weights have changed")
        return description, _nest(safetensors.numpy.load(content))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, cause: Exception) -> InputError:
    return InputError(f"{folder}: this model is damaged ({cause}). Copy it again, or train it again.")
