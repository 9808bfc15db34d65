"""The `zfjax` program."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import tyro

import zfjax
from zfjax.cli import data, eggs, staging
from zfjax.cli.common import PARSING
from zfjax.cli.process import entry_point


def _named(name: str) -> Any:
    return tyro.conf.subcommand(name, prefix_name=False)


@dataclass(frozen=True)
class Eggs:
    """Find eggs in bright-field images, learn their classes, and score plates."""

    command: (
        Annotated[eggs.Detect, _named("detect")]
        | Annotated[eggs.Train, _named("train")]
        | Annotated[eggs.Score, _named("score")]
    )

    def run(self) -> None:
        self.command.run()


COMMANDS: Any = (
    data.Inspect
    | staging.Train
    | staging.Stage
    | staging.Align
    | staging.Compare
    | Eggs
    | data.Simulate
    | data.Gastrula
    | data.Project
    | data.Nuclei
)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if list(arguments) == ["--version"]:
        print(zfjax.__version__)
        return
    description = "Stage zebrafish embryos and score their eggs."
    command = tyro.cli(COMMANDS, prog="zfjax", description=description, args=arguments, config=PARSING)
    with entry_point():
        command.run()
