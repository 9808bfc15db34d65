"""The report of `train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from zfjax.io.frames import Frames
from zfjax.ops.even_rows import evenly
from zfjax.reports.figures import COLOURS, Chart, new_figure, plain
from zfjax.reports.learning_figures import learning_charts
from zfjax.reports.page import Part, Run, write_sections
from zfjax.reports.phrases import duration
from zfjax.reports.stage_page import model_notes
from zfjax.reports.staging_figures import SHOWN_FRAMES, frame_views
from zfjax.reports.tables import Table
from zfjax.reports.text import staging_scores

if TYPE_CHECKING:
    from zfjax.training.problem import Training

MAX_EMBRYOS_SHOWN = 16
# Errors within this ratio of each other count as level.
LEVEL = 1.05


def embryo_errors(predictions: pd.DataFrame) -> pd.DataFrame:
    """Each embryo's mean errors in hours, the worst embryo first."""
    estimates = {"error_h": "hpf", "baseline_error_h": "baseline_hpf", "smooth_error_h": "hpf_smooth"}
    errors = {name: (predictions[column] - predictions.true_hpf).abs() for name, column in estimates.items()}
    errors["bias_h"] = predictions.hpf - predictions.true_hpf
    errors["covered"] = predictions.true_hpf.between(predictions.hpf_low, predictions.hpf_high)
    by_embryo = pd.DataFrame(errors).groupby(predictions.embryo)
    table = by_embryo.mean().assign(frames=by_embryo.size(), fold=predictions.groupby("embryo").fold.first())
    return table.sort_values("error_h", ascending=False).reset_index()


def _against(scores: dict[str, Any], baseline: str) -> str:
    own, other = scores["mean_deviation_h"], scores["baseline"]["mean_deviation_h"]
    verdict = "beats" if LEVEL * own < other else "does worse than" if own > LEVEL * other else "is level with"
    return f"{verdict} {baseline}: it is {duration(own)} off, against {duration(other)}"


def training_answers(training: "Training") -> list[str]:
    metrics, errors = training.metrics, embryo_errors(training.predictions)
    baseline = (
        metrics["baseline_name"] if metrics["baseline_name"].startswith("a ") else f"the {metrics['baseline_name']}"
    )
    answer = f"On embryos that it never saw, the model {_against(metrics, baseline)}."
    if "smoothed" in metrics:
        answer += f" Along whole movies it {_against(metrics['smoothed'], 'that baseline')}."
    if len(errors) < 2:
        return [answer]
    better = (errors.error_h < errors.baseline_error_h).sum()
    worst = f"The worst embryo is {errors.embryo[0]}, {duration(errors.error_h[0])} off."
    return [answer, f"{worst} The model is the better on {better} of {len(errors)} embryos."]


def _unit(errors: pd.DataFrame) -> tuple[str, int]:
    """Its name, and how many make an hour."""
    return ("minutes", 60) if errors.error_h.max() < 1 else ("h", 1)


def _error_chart(predictions: pd.DataFrame, errors: pd.DataFrame, baseline: str) -> Chart:
    figure = new_figure(12.5, 4)
    everything, by_embryo, curve = figure.subplots(1, 3)
    worst = predictions[predictions.embryo == errors.embryo[0]].sort_values("true_hpf")
    others, ends = predictions.drop(worst.index), predictions.true_hpf.agg(["min", "max"])
    size = 14 if len(predictions) < 200 else 4
    everything.scatter(others.true_hpf, others.hpf, size, COLOURS[0], lw=0, alpha=0.5, label="other embryos")
    everything.scatter(worst.true_hpf, worst.hpf, 2 * size, COLOURS[1], marker="^", lw=0, label="the worst")
    everything.set_title("All held-out frames")

    shown = errors.head(MAX_EMBRYOS_SHOWN)
    unit, per_hour = _unit(errors)
    by_embryo.barh(shown.index, per_hour * shown.error_h, 0.6, color=[COLOURS[1], *[COLOURS[0]] * (len(shown) - 1)])
    by_embryo.plot(per_hour * shown.baseline_error_h, shown.index, "D", color="black", mfc="white", label=baseline)
    names = [plain(name if len(name) < 22 else f"…{name[-20:]}") for name in shown.embryo]
    by_embryo.set(yticks=shown.index, yticklabels=names, ylim=(len(shown) + 0.5, -0.6), xlabel=f"mean error ({unit})")
    by_embryo.set_title("Each embryo" if len(shown) == len(errors) else f"The {len(shown)} worst embryos")
    by_embryo.legend(frameon=False, loc="lower right", borderpad=0)

    curve.vlines(worst.true_hpf, worst.hpf_low, worst.hpf_high, color="#cfe5f3", lw=3, label="90 % interval")
    curve.plot(worst.true_hpf, worst.hpf, "^", color=COLOURS[1], ms=4, label="frame")
    if worst.hpf_smooth.notna().any():
        curve.plot(worst.true_hpf, worst.hpf_smooth, color="black", label="along the movie")
    curve.set_title(f"The worst: {names[0]}")
    for axes in (everything, curve):
        axes.plot(ends, ends, color="0.4", ls="--", lw=1, label="truth")
        axes.set(xlabel="true stage (hpf)", ylabel="estimated stage (hpf)")
        axes.legend(frameon=False, loc="upper left")
    return Chart("errors", figure, predictions, "Each frame is staged by a model that never saw its embryo.")


def _input_chart(frames: Frames) -> Chart:
    rows = evenly(len(frames.inputs), SHOWN_FRAMES)
    shown = frames.index.iloc[rows][["embryo", "frame", "true_hpf"]]
    titles = [f"{row.embryo[-22:]}\nframe {row.frame}, {row.true_hpf:.3g} hpf" for row in shown.itertuples()]
    figure = frame_views([frames.inputs[n] for n in rows], titles, frames.are_clouds)
    return Chart("inputs", figure, shown, "A few frames as the model gets them, with their labels.")


def write_training_page(folder: Path, training: "Training", frames: Frames, run: Run) -> None:
    errors, metrics = embryo_errors(training.predictions), training.metrics
    unit, per_hour = _unit(errors)
    times = {
        "error_h": "Mean error",
        "baseline_error_h": "The baseline's",
        "smooth_error_h": "Along the movie",
        "bias_h": "Too old by",
    }
    words = {name: f"{text} ({unit})" for name, text in times.items()} | {"covered": "Within their 90 % interval"}
    shown = errors.assign(**{name: (per_hour * errors[name]).round(2) for name in times})
    sections: dict[str, list[Part]] = {
        "": [
            _error_chart(training.predictions, errors, metrics["baseline_name"]),
            Table(shown, words, percent=("covered",)),
        ],
        "Each fold": [
            staging_scores(metrics),
            f"{100 * metrics['coverage']:.0f} % of held-out frames lie within their 90 % interval.",
        ],
        "Learning": [*learning_charts(training)],
        "Input": [_input_chart(frames)],
    }
    title = f"Training a stager: {training.model.model.name}"
    write_sections(folder, title, run, model_notes(training.model), sections, training_answers(training))
