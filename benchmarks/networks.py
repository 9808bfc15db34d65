"""A training step and one frame's prediction, through zfjax's own trainer and stager, beside PyTorch."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measuring import Bench, Figures, alone, timed

CNNS = ("vgg-simple", "vgg16", "resnet18", "googlenet")


def device_facts() -> Figures:
    from zfjax.kernels.device import describe_device, on_cpu

    return {"device": describe_device(), "on_cpu": on_cpu()}


class Case(NamedTuple):
    """What both sides run."""

    model: str
    batch: int
    points: int = 4096
    image_px: int = 224
    samples: int = 25

    @property
    def takes_clouds(self) -> bool:
        return self.model not in CNNS


def paper_task(case: Case, frames: int) -> tuple[Any, ...]:
    """The paper's model from scratch, some inputs, its task, and what the folds share."""
    from zfjax.models.finding import find_model
    from zfjax.simulation.gastrula import gastrula_movie
    from zfjax.training.model_task import model_task
    from zfjax.training.task import Shared

    if case.takes_clouds:
        sizes: dict[str, Any] = {"points": case.points, "samples": case.samples}
        inputs = gastrula_movie(frames=frames).clouds
    else:
        sizes = {"image_px": case.image_px, "weights": "none"}
        inputs = list(np.random.default_rng(0).integers(0, 256, (frames, 224, 224), np.uint8))
    found, hpf = find_model(case.model, "stager"), np.linspace(4.7, 10, frames)
    model = found.configured("paper" if "paper" in found.presets else None, batch=case.batch, **sizes)
    shared = Shared((model.pipeline.encode(inputs, hpf, {"backbone": {}}).by_row, hpf), {})
    return model, inputs, model_task(model, shared, lambda _: {}, 10_000, 100), shared


def paper_folds(model: Any, frames: int, count: int) -> list[Any]:
    from zfjax.training.folds import make_folds

    folds = make_folds(np.arange(frames) % max(count, 2))[:count]
    return [replace(fold, settings={"learning_rate": model.settings.learning_rate}) for fold in folds]


def accelerator_steps(task: Any, shared: Any, folds: list[Any], batch: int) -> tuple[Callable, tuple[Any, ...]]:
    """The function that an accelerator trains with, and the shapes of its arguments."""
    import jax

    from zfjax.training import step
    from zfjax.training.trainer import first_state

    states = [jax.eval_shape(functools.partial(first_state, task, fold, 0)) for fold in folds]
    rows, one = np.zeros((len(folds), step.CHUNK, batch), np.int32), functools.partial(step.train_step, task)
    if task.convolutional:
        return functools.partial(step.spread_steps, one), (states[0], shared, rows[0], np.int32(1))
    return functools.partial(step.vmapped_steps, one), (states, shared, rows, np.int32(1))


def our_step(case: Case, folds: int, steps: int, repeats: int) -> Figures:
    """With sampling and augmentation, which the peer is spared."""
    from zfjax.training.folds import batch_rows
    from zfjax.training.step import lift, on_every_device
    from zfjax.training.trainer import first_state

    model, inputs, task, shared = paper_task(case, 64)
    split = paper_folds(model, len(inputs), folds)
    states, shared = on_every_device(([first_state(task, fold, 0) for fold in split], shared))
    advance = lift(task)
    rows = np.stack([batch_rows(fold, 0, range(steps), case.batch) for fold in split])

    def run() -> None:
        states[:], _ = advance(states, shared, rows)

    return timed(run, repeats, per=steps)


def _our_frame(case: Case, frames: int, repeats: int) -> Figures:
    """From a NumPy cloud or image to hpf, with the centring, sampling and transfers that the peer is spared."""
    import jax

    from zfjax.models.views import Variables
    from zfjax.ops.clouds import pad_clouds
    from zfjax.training.objectives import Regression

    model, inputs, task, _ = paper_task(case, frames)
    params, state = task.init(jax.random.key(0), paper_folds(model, frames, 1)[0])
    views = model.pipeline
    variables = views.for_prediction(jax.device_put(Variables(params, state | {"frozen": {}})))

    def predict(some: list[np.ndarray]) -> np.ndarray:
        return Regression(model).answers(variables.state, views.predict(variables, some))

    one, movie = timed(lambda: predict(inputs[-1:]), repeats), timed(lambda: predict(inputs), 1)
    if case.takes_clouds and jax.default_backend() != "cpu":
        cloud = jax.device_put(pad_clouds(inputs[-1:], 1 << 15))
        one["on_device_seconds"] = timed(lambda: np.asarray(views.launch(variables, cloud)), repeats)["seconds"]
    return one | {"frames_per_second": frames / movie["seconds"]}


def _peer(name: str, *arguments: Any) -> Figures:
    from benchmarks.peers import torch_runs

    return getattr(torch_runs, name)(*arguments)


def _case(bench: Bench, model: str, batch: int) -> Case:
    return Case(model, 2, 128, 32, 2) if bench.small else Case(model, batch)


def _modes(bench: Bench, model: str) -> list[str]:
    return ["eager"] if bench.small or (model in CNNS and not bench.compile_cnn_peers) else ["eager", "compiled"]


def _steps(bench: Bench, name: str, model: str, batch: int, folds: int) -> Figures:
    case = _case(bench, model, batch)
    counts = (folds, 1, 9) if bench.on_cpu else (folds, 64, 7)
    modes, heap = _modes(bench, model), model in CNNS
    if case.takes_clouds:
        tricks = ["winners only"] + ["winners only, int8"] * (bench.on_cpu and not bench.small)
        modes += [f"{mode}, {trick}" for mode in modes for trick in tricks]
    peers = {f"PyTorch, {mode}": bench.peer(_peer, "step", case, mode, *counts, one_heap=heap) for mode in modes}
    ours = alone(our_step, case, *counts, one_heap=heap)
    return bench.record(name, f"{model}, {folds} folds, batch {case.batch}", ours, peers)


def train_step(bench: Bench) -> Iterator[Figures]:
    yield _steps(bench, "train_step", "pointnet", 8 if bench.on_cpu else 32, 4)


def cnn_step(bench: Bench) -> Iterator[Figures]:
    """All layers train, at 224 px."""
    for model in bench.models(*CNNS):
        yield _steps(bench, "cnn_step", model, *((8, 2) if bench.on_cpu else (16, 4)))


def frame_latency(bench: Bench) -> Iterator[Figures]:
    counts = (2, 2) if bench.small else (16, 15) if bench.on_cpu else (370, 500)
    for model in bench.models("pointnet", *CNNS):
        case, modes = _case(bench, model, 1), _modes(bench, model)
        if model == "pointnet" and bench.on_cpu:
            modes.append(f"{modes[-1]}, cloud by cloud")
        peers = {f"PyTorch, {mode}": bench.peer(_peer, "frame", case, mode, *counts) for mode in modes}
        yield bench.record("frame_latency", model, ours := alone(_our_frame, case, *counts), peers)
        if model in CNNS and bench.on_cpu and not bench.small:
            peers = {"PyTorch, int8": bench.peer(_peer, "frame", case, "int8", *counts)}
            yield bench.record("frame_latency", f"{model}, against int8", ours, peers)
