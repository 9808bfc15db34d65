"""Options that most commands have."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import tyro

from zfjax.io.options import Reading


@dataclass(frozen=True, kw_only=True)
class Command:
    out: Path
    """Where to write."""
    overwrite: bool = False
    """Replace what another run wrote there."""

    def options(self, *skipped: str) -> dict[str, Any]:
        """The fields as keywords for the function behind the command."""
        return {option.name: getattr(self, option.name) for option in fields(self) if option.name not in skipped}

    def run(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ReadingCommand(Command):
    reading: tyro.conf.OmitArgPrefixes[Reading] = field(default_factory=Reading)


PARSING = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes, tyro.conf.OmitSubcommandPrefixes)
