import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_imports_point_one_way():
    check = "from importlinter.cli import lint_imports; raise SystemExit(lint_imports(no_cache=True))"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0


def test_help_needs_no_heavy_library():
    check = "import sys, zfjax.cli.main, experiments.staging; print({'jax', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=ROOT, text=True).strip() == "set()"


def test_a_benchmark_writes_the_agreed_record(tmp_path):
    pytest.importorskip("torch")
    subprocess.run(
        [sys.executable, "-m", "benchmarks", "train_step", "--small", "--json", tmp_path / "b.json"],
        cwd=ROOT,
        check=True,
    )
    (record,) = json.loads((tmp_path / "b.json").read_text())
    assert (
        record["name"] == "train_step"
        and record["seconds"] > 0
        and record["peer_seconds"] > 0
        and record["peer"]
        and record["device"]
    )
