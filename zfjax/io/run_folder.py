"""An output folder that belongs to one run, and to one process at a time."""

import contextlib
import json
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from zfjax.errors import InputError
from zfjax.io.outputs import write_json

RECORD = "run.json"
FORMAT_VERSION = 1


def checksum(parts: Iterable[np.ndarray | str]) -> str:
    """Tells whether data have changed. It guards against mishaps, not forgery."""
    value = 0
    for part in parts:
        value = zlib.crc32(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).data, value)
    return f"{value:08x}"


def files_checksum(files: Iterable[Path]) -> str:
    """As `checksum`, from names, sizes and times, for inputs too large to read twice."""
    return checksum(ascii((str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns)) for file in files)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    finished: bool  # this very run has written all its outputs here before

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"


@contextlib.contextmanager
def claim_folder(
    out: Path | str | None, identity: dict[str, Any], outputs: Sequence[str], overwrite: bool
) -> Iterator[RunFolder | None]:
    """`out`, locked, for the run that `identity` describes; `None` if there is no `out`.

    The same run may return to its folder. Any other is refused unless `overwrite` is set.
    """
    if out is None:
        yield None
        return
    path = Path(out)
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: this is a file, and the output is a folder. Give another --out.")
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{path}: another run is writing here now. Wait for it, or give another --out.") from None
    try:
        identity = json.loads(json.dumps({"format_version": FORMAT_VERSION, **identity}, default=str))
        earlier = _earlier_record(path, overwrite)
        finished = earlier.pop("finished", False)
        present = [name for name in (*outputs, "checkpoints") if (path / name).exists()]
        if earlier != identity or (finished and overwrite):
            if (present or finished) and not overwrite:
                changed = [key for key in identity if earlier.get(key) != identity[key]]
                what = f"another run (it differs in: {', '.join(changed)})" if earlier else present[0]
                raise InputError(f"{path}: it holds {what}. Give another --out, or --overwrite to replace it.")
            shutil.rmtree(path / "checkpoints", ignore_errors=True)
            finished = False
            write_json(path / RECORD, identity | {"finished": finished})
        for leftover in path.glob(".partial-*"):
            leftover.unlink()
        yield RunFolder(path, finished and all(name in present for name in outputs))
        write_json(path / RECORD, identity | {"finished": True})
        shutil.rmtree(path / "checkpoints", ignore_errors=True)
    finally:
        lock.release()


def _earlier_record(path: Path, overwrite: bool) -> dict[str, Any]:
    try:
        record = json.loads((path / RECORD).read_bytes())
        return record | {"finished": record["finished"]}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError):
        if overwrite:
            return {}
        raise InputError(f"{path / RECORD}: this is no record of a run. Give another --out, or --overwrite.") from None
