import json
import re
import shlex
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


def blocks(page, language):
    """The examples that a page marks as quick."""
    return re.findall(rf"<!-- tested -->\n```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_readme_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    assert lines and [cli(*shlex.split(line)[1:])[0] for line in lines] == [0] * len(lines)


@pytest.mark.parametrize("page", ["docs/python.md", "docs/adding-a-model.md"])
def test_the_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    assert "assert" in code
    exec(code, {"__name__": __name__})


def test_every_documented_command_parses():
    import tyro

    from zfjax.cli.common import PARSING
    from zfjax.cli.main import COMMANDS

    pages = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    commands = re.findall(r"^zfjax (.*--.*)$", pages, re.M)
    assert len(commands) > 10
    for command in commands:
        assert hasattr(tyro.cli(COMMANDS, args=shlex.split(command, comments=True), config=PARSING), "run")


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
