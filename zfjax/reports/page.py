"""The machinery of every report: one offline HTML file, in which users' text stays text."""

import base64
import functools
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from zfjax.io.outputs import write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def plain(text: object) -> str:
    """Text that Matplotlib will not read as a formula."""
    return str(text).replace("$", r"\$")


def png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _cell(value: object) -> str:
    return "" if pd.isna(value) else f"{value:.4g}" if isinstance(value, float) else str(value)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("zfjax.reports"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"cell": _cell, "picture": lambda figure: data_url(png(figure))}
    return environment


def write_page(folder: Path, template: str, title: str, run: dict[str, Any], notes: list[str], **content: Any) -> None:
    """`run` is what it takes to repeat the run, and `notes` are shown first."""
    page = _templates().get_template(template).render(title=title, run=run, notes=notes, **content)
    write_bytes(folder / "report.html", page.encode(errors="replace"))


def write_sections(
    folder: Path, title: str, run: dict[str, Any], notes: list[str], sections: dict[str, list[Any]]
) -> None:
    """A page of headings, each over paragraphs, tables and figures."""
    write_page(folder, "sections.html", title, run, notes, sections=sections)
