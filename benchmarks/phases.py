"""Runs one command, then its Python function once more, and says where the time went.

A thread samples all stacks, so the product needs no timers. Usage: python -m benchmarks.phases FILE ARGUMENT...
"""

import json
import sys
import threading
import time
import traceback
from pathlib import Path

# The first phase that any thread is in gets the sample.
_MARKS = {
    "start_up": ("<frozen importlib",),
    "compiling": ("interpreters/partial_eval.py", "interpreters/mlir.py", "_src/compiler.py"),
    "writing": ("zfjax/reports/page.py", "zfjax/reports/staging", "zfjax/io/outputs.py", "orbax/"),
    "reading": (
        "zfjax/io/clouds.py",
        "zfjax/io/images.py",
        "zfjax/io/tables.py",
        "zfjax/io/model_folder.py",
        "models/pretrained.py",
    ),
}


def main(report: str, *arguments: str) -> None:
    spent = dict.fromkeys((*_MARKS, "computing"), 0.0)
    finished = threading.Event()

    def sample() -> None:
        last = time.perf_counter()
        while not finished.wait(0.02):
            stacks = map(traceback.walk_stack, sys._current_frames().values())
            files = " ".join(frame.f_code.co_filename for stack in stacks for frame, _ in stack).replace("\\", "/")
            phase = next((name for name, marks in _MARKS.items() if any(mark in files for mark in marks)), "computing")
            spent[phase], last = spent[phase] + time.perf_counter() - last, time.perf_counter()

    threading.Thread(target=sample, daemon=True).start()
    from zfjax.cli.main import main as zfjax

    zfjax(arguments)
    finished.set()
    figures = {f"{phase}_seconds": seconds for phase, seconds in spent.items()}
    # A second call in the process costs what the function costs in a Python session under way.
    start = time.perf_counter()
    zfjax(arguments)
    Path(report).write_text(json.dumps(figures | {"python_warm_seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
