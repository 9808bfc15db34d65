"""The frozen backbones, per image, at the sizes that `atlas` and the egg classifier use."""

import functools
from collections.abc import Iterator

import numpy as np

from benchmarks.measuring import Bench, Figures, alone, timed

SHAPES = {"dinov2-small": (154, 154), "resnet18": (96, 96, 3)}


def _images(backbone: str, count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, *SHAPES[backbone]), np.uint8)


def _ours(backbone: str, count: int, repeats: int) -> Figures:
    from zfjax.kernels.device import compiled, fast_int8
    from zfjax.kernels.launches import images_per_launch, in_batches
    from zfjax.models.frozen import backbone_weights, frozen_features

    launch = functools.partial(compiled(frozen_features, static_argnums=0), backbone, backbone_weights(backbone))
    images, size = _images(backbone, count), images_per_launch(SHAPES[backbone][0] ** 2)
    return timed(lambda: in_batches(launch, images, size, ""), repeats, per=count) | {"int8": fast_int8()}


def _theirs(backbone: str, mode: str, count: int, batch: int, repeats: int) -> Figures:
    from benchmarks.peers.torch_backbones import describe

    return describe(backbone, mode, _images(backbone, count), batch, repeats)


def features(bench: Bench) -> Iterator[Figures]:
    # Side by side, each core takes a batch of its own, or two, as zfjax's do.
    layouts = ("", ", side by side", ", side by side, twice") if bench.on_cpu and not bench.small else ("",)
    modes = ("eager", "compiled") if bench.compile_cnn_peers and not bench.small else ("eager",)
    for backbone, batch, count in (("dinov2-small", 8, 48), ("resnet18", 32, 320)):
        batch, count, repeats = (2, 2, 1) if bench.small else (batch, count, 5) if bench.on_cpu else (256, 2048, 5)
        ours, case = alone(_ours, backbone, count, repeats), f"{backbone}, {SHAPES[backbone][0]} px"
        for kinds, against in ((modes, ""), (("int8",), ", against int8"))[: 1 + bench.on_cpu]:
            ways = [kind + layout for kind in kinds for layout in layouts]
            peers = {f"PyTorch, {way}": bench.peer(_theirs, backbone, way, count, batch, repeats) for way in ways}
            yield bench.record("features", case + against, ours, peers)
