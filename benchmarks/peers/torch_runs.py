"""PyTorch at its fastest: bfloat16 where native, channels last, fused Adam, `torch.compile` and CUDA graphs."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.measuring import Figures, timed
from benchmarks.networks import Case
from benchmarks.peers.torch_cnns import TORCH_CNNS
from benchmarks.peers.torch_pointnet import PointNet

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
HALF = torch.cuda.is_bf16_supported() if ON_GPU else torch.cpu._is_avx512_bf16_supported()


def _network(case: Case, batch: int, mode: str = "") -> tuple[torch.nn.Module, torch.Tensor]:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if ON_GPU else "highest")
    if case.takes_clouds:
        network = PointNet(winners_only="winners only" in mode, int8="int8" in mode)
        return network.to(DEVICE), torch.randn(batch, case.points, 3, device=DEVICE)
    layout: dict[str, Any] = {"device": DEVICE, "memory_format": torch.channels_last}
    images = torch.randn(batch, 1 if case.model == "vgg-simple" else 3, case.image_px, case.image_px)
    return TORCH_CNNS[case.model](1, case.image_px).to(**layout), images.to(**layout)


def in_mode(function: Callable, mode: str, **options: bool) -> Callable:
    return torch.compile(function, dynamic=False, options={**options} or None) if "compiled" in mode else function


def in_int8(network: torch.nn.Module, example: torch.Tensor, dynamic: bool = False) -> torch.nn.Module:
    """PyTorch's own quantisation, on oneDNN: calibrated for convolutions, or `dynamic` for a transformer."""
    from torch.ao import quantization
    from torch.ao.quantization import quantize_fx

    warnings.simplefilter("ignore")  # of its deprecation
    torch.backends.quantized.engine = "onednn"
    if dynamic:
        return quantization.quantize_dynamic(network, {torch.nn.Linear})
    observed = quantize_fx.prepare_fx(network, quantization.get_default_qconfig_mapping("onednn"), (example,))
    observed(example)
    return quantize_fx.convert_fx(observed)


def _replayed(work: Callable[[], Any]) -> Callable[[], Any]:
    """On a GPU, all of `work` as one CUDA graph, so that Python launches nothing else."""
    if not ON_GPU:
        return work
    graph, aside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(aside):
        for _ in range(3):
            work()
    with torch.cuda.graph(graph, stream=aside):
        result = work()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


def step(case: Case, mode: str, folds: int, steps: int, repeats: int) -> Figures:
    """One network stands for each fold in turn."""
    network, x = _network(case, case.batch, mode)
    optimizer = torch.optim.Adam(network.parameters(), 1e-5, fused=True, capturable=ON_GPU)

    def loss(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=HALF, cache_enabled=False):
            output, skew = network(x) if case.takes_clouds else (network(x), 0)
        return (output.float() - 1).square().mean() + 1e-3 * skew

    objective = in_mode(loss, mode)

    def one_step() -> None:
        optimizer.zero_grad()
        objective(x).backward()
        optimizer.step()

    launch = functools.cache(lambda: _replayed(one_step))  # within the first run, which counts as compiling

    def run() -> None:
        for _ in range(folds * steps):
            launch()()
        if ON_GPU:
            torch.cuda.synchronize()

    return timed(run, repeats, per=steps)


@torch.no_grad()
def frame(case: Case, mode: str, frames: int, repeats: int) -> Figures:
    network, x = _network(case, case.samples if case.takes_clouds else 1)
    dtype = torch.bfloat16 if HALF and mode != "int8" else torch.float32
    network, x = network.eval().to(dtype), x.to(dtype)
    network = in_int8(network, x) if mode == "int8" else network
    predict = in_mode(
        lambda x: (network(x)[0] if case.takes_clouds else network(x)).float().mean(), mode, freezing=True
    )

    def launch(whole: torch.Tensor, parts: Sequence[torch.Tensor]) -> Callable:
        """As for zfjax, the input starts on the host."""
        graph, on_host = functools.cache(lambda: _replayed(lambda: sum(map(predict, parts)))), whole.cpu()

        def run() -> torch.Tensor:
            if ON_GPU:
                whole.copy_(on_host)
            return graph()()

        return run

    single = launch(x, x.split(1) if "cloud by cloud" in mode else [x])
    one = timed(lambda: single().item(), repeats)
    # A movie may batch its images; an ensemble is a batch already.
    together = 1 if case.takes_clouds else min(frames, 64 if ON_GPU else 4)
    if together == 1 and not ON_GPU:
        return one | {"frames_per_second": 1 / one["seconds"]}
    batch = single
    if together > 1:
        images = x.expand(together, -1, -1, -1).contiguous(memory_format=torch.channels_last)
        batch = launch(images, [images])
    launches = frames // together
    movie = timed(lambda: float(sum(batch() for _ in range(launches))), 1)
    return one | {"frames_per_second": launches * together / movie["seconds"]}
