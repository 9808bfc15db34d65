"""A model on disk: a JSON description and a safetensors file. Reading one runs no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from zfjax import __version__
from zfjax.errors import InputError
from zfjax.io.outputs import write_bytes, write_json
from zfjax.io.run_folder import checksum

FORMAT_VERSION = 2
DESCRIPTION = "model.json"
Arrays = dict[str, Any]  # nested, with arrays as leaves


def write_model(folder: Path, kind: str, description: dict[str, Any], arrays: Arrays) -> None:
    """The weights take a new name and the description is replaced last, so some whole model is always there."""
    header = {"format_version": FORMAT_VERSION, "zfjax_version": __version__, "kind": kind}
    # A copy of the description lies under the weights' checksum.
    copy = np.frombuffer(json.dumps(header | description, default=str).encode(), np.uint8)
    flat = flatten_dict(arrays | {"description": copy}, sep="/")
    content = safetensors.numpy.save({name: np.array(value, order="C") for name, value in flat.items()})
    weights = f"weights-{checksum([np.frombuffer(content, np.uint8)])}.safetensors"
    earlier = _weights_named_in(folder)
    write_bytes(folder / weights, content)
    write_json(folder / DESCRIPTION, header | {"weights": weights} | description)
    if earlier not in (None, weights):
        (folder / str(earlier)).unlink(missing_ok=True)


def _weights_named_in(folder: Path) -> str | None:
    """Of a model that is there already. Any other file of the description's name is not ours to replace."""
    if not (folder / DESCRIPTION).exists():
        return None
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        return Path(description["zfjax_version"] and description["weights"]).name
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / DESCRIPTION}: this is not a model of zfjax. Save to another folder.") from None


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
        arrays = unflatten_dict(safetensors.numpy.load(content), sep="/")
        if "description" in arrays or description["format_version"] != 1:
            saved = json.loads(arrays.pop("description").tobytes()) | {"weights": description["weights"]}
            if edited := [key for key in saved | description if saved.get(key) != description.get(key)]:
                was = f"was {json.dumps(saved[edited[0]])[:300]}" if edited[0] in saved else "was not there"
                raise InputError(
                    f"{folder / DESCRIPTION}: it has been edited or damaged: {edited[0]} {was}. Undo that."
                )
        return description, arrays
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, cause: Exception) -> InputError:
    return InputError(f"{folder}: this model is damaged ({cause}). Copy it again, or train it again.")
