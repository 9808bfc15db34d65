"""What the public functions share: the record of a run."""

from pathlib import Path
from typing import Any

import jax

import zfjax
from zfjax.errors import InputError
from zfjax.ops.device import describe_device
from zfjax.progress import log

Out = Path | str | None


def announce(what: str) -> None:
    log.info("%s on %s.", what, describe_device())


def run_record(identity: dict[str, Any], **inputs: Any) -> dict[str, Any]:
    """What a report shows, so that its run can be repeated."""
    return (
        inputs | identity | {"device": describe_device(), "zfjax": zfjax.__version__, "jax": jax.__version__}
    )


def require_seed(seed: int) -> None:
    if not 0 <= seed < 2**20:
        raise InputError(f"--seed {seed} is out of range. Give 0 to {2**20 - 1}.")
