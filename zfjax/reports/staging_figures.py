"""Figures of stages, clouds and simulations."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zfjax.io.movie import Movie
from zfjax.ops.even_rows import evenly, some_rows
from zfjax.reports.figures import new_figure, plain

MAX_POINTS = 20_000
SHOWN_FRAMES = 5


def _grid(count: int, per_row: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, per_row), -(-count // per_row)
    figure = new_figure(columns * width, rows * height)
    return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def predicted_against_true(predictions: Mapping[str, pd.DataFrame]) -> Figure:
    """The staging paper's figure 3: the truth in green, and the mean ± standard deviation over embryos."""
    figure, panels = _grid(len(predictions), 3, 4.2, 3.9)
    for axes, (title, table) in zip(panels, predictions.items(), strict=True):
        bins = table.groupby(pd.cut(table.true_hpf, int(np.clip(len(table) // 12, 4, 80))), observed=True)
        truth, mean, spread = bins.true_hpf.mean(), bins.hpf.mean(), bins.hpf.std().fillna(0)
        axes.scatter(table.true_hpf, table.hpf, s=2, c=table.fold % 10, cmap="tab10", vmin=0, vmax=10, alpha=0.35)
        axes.fill_between(truth, mean - spread, mean + spread, color="0.5", alpha=0.35, lw=0, label="± std. dev.")
        axes.plot(truth, truth, color="tab:green", label="truth")
        axes.plot(truth, mean, color="black", lw=1.2, label="held-out mean")
        axes.set(title=plain(title), xlabel="true stage (hpf)", ylabel="predicted stage (hpf)")
    panels[0].legend(frameon=False)
    return figure


def _draw_cloud(axes: Axes, cloud: np.ndarray, reach: float, colour: np.ndarray | None = None, **style: float) -> None:
    """Seen along y, far nuclei first, and coloured by depth unless `colour` is given."""
    order = np.argsort(-cloud[:, 1])[some_rows(len(cloud), MAX_POINTS)]
    shade = (-cloud[:, 1] if colour is None else colour)[order]
    size = float(np.clip(5000 / len(order), 0.8, 40))
    axes.scatter(cloud[order, 0], cloud[order, 2], size, shade, lw=0, vmin=style.get("vmin"), vmax=style.get("vmax"))
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect=1)
    axes.set_axis_off()


def _centred(cloud: np.ndarray) -> np.ndarray:
    return cloud - (cloud.min(0) + cloud.max(0)) / 2


def frame_views(inputs: Sequence[np.ndarray], titles: Sequence[str], are_clouds: bool) -> Figure:
    figure, panels = _grid(len(inputs), SHOWN_FRAMES, 2.1, 2.3)
    reach = max(np.abs(_centred(cloud)).max() for cloud in inputs) * 1.05 + 1e-6 if are_clouds else 0
    for axes, frame, title in zip(panels, inputs, titles, strict=True):
        if are_clouds:
            _draw_cloud(axes, _centred(frame), reach)
        else:
            axes.imshow(frame, cmap="gray")
            axes.set_axis_off()
        axes.set_title(plain(title), fontsize=8)
    return figure


def simulation_figure(real: Movie, simulated: Movie, fraction: float, radius_um: float) -> Figure:
    """The staging paper's figure 1 for both embryos: colour is the share of all nuclei within the radius."""
    from scipy.spatial import cKDTree

    shown = evenly(len(real.frames), SHOWN_FRAMES)
    figure = new_figure(11, 7.5)
    grid = figure.add_gridspec(3, len(shown))
    reach = max(np.abs(_centred(real.clouds[n])).max() for n in shown) * 1.05
    for column, n in enumerate(shown):
        clouds = real.clouds[n], simulated.clouds[n]
        seen = [cloud[some_rows(len(cloud), MAX_POINTS)] for cloud in clouds]
        shares = [cKDTree(cloud).query_ball_point(cloud, radius_um, return_length=True) / len(cloud) for cloud in seen]
        centre = (clouds[0].min(0) + clouds[0].max(0)) / 2
        for row, name in enumerate(("real", "simulated")):
            axes = figure.add_subplot(grid[row, column])
            _draw_cloud(axes, seen[row] - centre, reach, shares[row], vmin=shares[0].min(), vmax=shares[0].max())
            axes.set_title(f"{name}, frame {real.frames[n]}", fontsize=9)
    axes = figure.add_subplot(grid[2, :])
    axes.plot(real.frames, real.counts, label="real")
    axes.plot(real.frames, simulated.counts, label="simulated")
    axes.plot(real.frames, fraction * real.counts, "k:", label=f"{fraction:g} × real")
    axes.set(xlabel="frame", ylabel="nuclei")
    axes.legend(frameon=False)
    return figure
