"""The reports of `align` and `register`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zfjax.io.movie import Movie
from zfjax.ops.even_rows import evenly
from zfjax.reports.figures import COLOURS, Chart, new_figure
from zfjax.reports.page import Part, Run, packed, write_page
from zfjax.reports.phrases import frame_spans
from zfjax.reports.tables import Table, number

if TYPE_CHECKING:
    from zfjax.staging.registration import Registration

SHOWN_FRAMES, SHOWN_NUCLEI = 40, 2500
# The axes across and up in each view.
VIEWS = ((0, 1), (0, 2), (1, 2))
MAX_BINS, NO_NUCLEI = 32, -128
WORDS = {
    "frame": "Frame of the movie",
    "reference_frame": "Frame of the reference",
    "unsmoothed": "Best match of the frame alone",
    "turn_deg": "Turned by (°)",
    "scale": "Enlarged by",
    "stretch": "Most over least stretch",
    "distance_um": "To the reference's nearest nucleus (µm)",
    "spacing_um": "Spacing of the reference's nuclei (µm)",
    "overlap": "Nuclei with a partner",
}


def flag_notes(table: pd.DataFrame) -> list[str]:
    flagged = {flag: rows for flag, rows in table.groupby("flag").indices.items() if flag}
    return [f"Frame{'s' * (len(rows) > 1)} {frame_spans(table.frame, rows)}: {flag}." for flag, rows in flagged.items()]


def _in_doubt(table: pd.DataFrame) -> str:
    count = (table.flag != "").sum()
    return f" {count} of {len(table)} frames {'is' if count == 1 else 'are'} in doubt." if count else ""


def alignment_answer(alignment: pd.DataFrame) -> str:
    sound = alignment[alignment.flag == ""]
    if len(sound) < 2:
        return "Hardly a frame of the movie matches the reference."
    first, last = sound.iloc[0], sound.iloc[-1]
    pace = (last.reference_frame - first.reference_frame) / (last.frame - first.frame)
    return (
        f"Frames {first.frame} to {last.frame} of the movie match frames {first.reference_frame:.0f} to "
        f"{last.reference_frame:.0f} of the reference, at {pace:.2f} of its frames for each.{_in_doubt(alignment)}"
    )


def registration_answer(transforms: pd.DataFrame) -> str:
    from zfjax.staging.registration import MIN_OVERLAP

    sound = transforms[transforms.flag == ""]
    usual = (sound if len(sound) else transforms).median(numeric_only=True)
    verdict = "lies on" if usual.overlap >= MIN_OVERLAP and len(sound) else "is not surely placed on"
    return (
        f"Turned by {usual.turn_deg:.0f}° and scaled by {usual.scale:.2f}, the movie {verdict} the reference: "
        f"its nuclei end {number(usual.distance_um)} µm from the reference's nearest, "
        f"which lie about {number(usual.spacing_um)} µm apart.{_in_doubt(transforms)}"
    )


def _density_ratios(reference: np.ndarray, movie: np.ndarray, bins: int) -> np.ndarray:
    """For clouds within ±1, in each view: 32 × log₂ of the movie's share of nuclei over the reference's."""
    from scipy.ndimage import gaussian_filter

    def counts(cloud: np.ndarray) -> np.ndarray:
        cells = ((cloud + 1) / 2 * bins).astype(int).clip(0, bins - 1)
        return np.array(
            [np.bincount(cells[:, up] * bins + cells[:, across], minlength=bins**2) for across, up in VIEWS]
        )

    found = np.array([counts(reference), counts(movie)], float).reshape(2, len(VIEWS), bins, bins)
    smooth, least = gaussian_filter(found, 1.0, axes=(2, 3)), min(len(reference), len(movie))
    # A third of a nucleus on each side keeps nearly empty places from looking extreme.
    ratio = np.log2((smooth[1] / len(movie) + 0.3 / least) / (smooth[0] / len(reference) + 0.3 / least))
    return np.where(found.sum(0) > 0, (32 * ratio).round().clip(-127, 127), NO_NUCLEI)


def _overlay(reference: Movie, registration: "Registration") -> dict[str, Any]:
    from zfjax.staging.drift import without_debris

    transforms, rng = registration.transforms, np.random.default_rng(0)
    rows = evenly(len(transforms), SHOWN_FRAMES)
    matches = np.searchsorted(reference.frames, transforms.reference_frame.to_numpy()[rows])
    references, clouds = reference.clouds, registration.movie.clouds
    boxes = np.array([np.quantile(without_debris(references[n]), [0, 1], axis=0) for n in matches])
    reach = 0.56 * np.ptp(boxes, axis=1).max() + 1e-9
    frames = []
    for row, match, centre in zip(rows, matches, boxes.mean(1), strict=True):
        pair = [(cloud - centre) / reach for cloud in (references[match], clouds[row])]
        inside = [cloud[np.abs(cloud).max(1) <= 1] for cloud in pair]
        bins = int(np.clip(np.sqrt(min(map(len, pair))) / 1.2, 6, MAX_BINS))
        frames.append(
            transforms.iloc[[row]][["frame", "reference_frame", "flag"]].to_dict("records")[0]
            | {
                "centre": centre.tolist(),
                "nuclei": [packed(rng.permutation(cloud)[:SHOWN_NUCLEI] * 32767, "<i2") for cloud in inside],
                "bins": bins,
                "ratios": packed(_density_ratios(pair[0], pair[1], bins), "i1"),
            }
        )
    sound = np.flatnonzero(transforms.flag.to_numpy()[rows] == "")
    first = int(sound[len(sound) * 2 // 3]) if len(sound) else len(rows) // 2
    return {"reach": float(reach), "views": VIEWS, "noNuclei": NO_NUCLEI, "first": first, "frames": frames}


def _alignment_chart(alignment: pd.DataFrame) -> Chart:
    figure = new_figure(8, 3.4)
    axes, sound = figure.add_subplot(), alignment.flag == ""
    axes.plot(alignment.frame[sound], alignment.unsmoothed[sound], ".", color=COLOURS[0], label="each frame alone")
    if not sound.all():
        axes.plot(alignment.frame[~sound], alignment.unsmoothed[~sound], "x", color=COLOURS[1], label="in doubt")
    axes.plot(alignment.frame, alignment.reference_frame, color="black", label="alignment")
    axes.set(xlabel="frame of the movie", ylabel="frame of the reference")
    axes.legend(frameon=False)
    return Chart("alignment", figure, alignment, "The frame of the reference at the same stage.")


def write_alignment_page(
    folder: Path, alignment: pd.DataFrame, sample: "tuple[Movie, Registration] | None", run: Run
) -> None:
    """`sample` is a few matched frames, registered."""
    write_page(
        folder,
        "overlay.html",
        "Alignment in time",
        run,
        flag_notes(alignment),
        alignment_answer(alignment),
        before={"": [_alignment_chart(alignment)]},
        overlay=sample and _overlay(*sample),
        after={"Every frame": [Table(alignment, WORDS)]},
    )


def write_registration_page(folder: Path, reference: Movie, registration: "Registration", run: Run) -> None:
    transforms = registration.transforms
    fit = transforms[[name for name in transforms if name in WORDS or name == "flag"]]
    after: dict[str, list[Part]] = {
        "The match in time": [alignment_answer(registration.alignment), _alignment_chart(registration.alignment)],
        "Every frame": [Table(fit, WORDS, percent=("overlap",))],
    }
    answer, overlay = registration_answer(transforms), _overlay(reference, registration)
    write_page(
        folder,
        "overlay.html",
        "Registration",
        run,
        flag_notes(transforms),
        answer,
        before={},
        overlay=overlay,
        after=after,
    )
