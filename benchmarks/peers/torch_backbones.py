"""The frozen backbones in PyTorch, spared the same work as zfjax's: folded norms, and only the patches in the disc."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.measuring import Figures, timed
from benchmarks.peers.torch_runs import DEVICE, HALF, ON_GPU, in_int8
from zfjax.cores import cpu_cores

WIDTH, HEADS, PATCH_PX = 384, 6, 14


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.attend(F.layer_norm(x, (WIDTH,))).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(F.scaled_dot_product_attention(*heads.unbind()).transpose(1, 2).flatten(2))
        return x + self.narrow(F.gelu(self.widen(F.layer_norm(x, (WIDTH,)))))


class Dinov2(nn.Module):
    def __init__(self, px: int, channels: int) -> None:
        super().__init__()
        side = px // PATCH_PX
        in_disc = np.flatnonzero(np.hypot(*(np.indices((side, side)) - (side - 1) / 2)) < side / 2)
        self.in_disc = nn.Buffer(torch.tensor(in_disc))
        self.places = nn.Buffer(torch.randn(1, len(in_disc) + 1, WIDTH))
        self.patch, self.blocks = nn.Linear(channels * PATCH_PX**2, WIDTH), nn.ModuleList(Block() for _ in range(12))

    def forward(self, images: Tensor) -> Tensor:
        patches = images.unfold(2, PATCH_PX, PATCH_PX).unfold(3, PATCH_PX, PATCH_PX).movedim(1, 3)
        x, pooled = F.pad(self.patch(patches.flatten(3).flatten(1, 2)[:, self.in_disc]), (0, 0, 1, 0)) + self.places, []
        for n, block in enumerate(self.blocks, 1):
            x = block(x)
            if n in (6, 9, 12):
                tokens = F.layer_norm(x, (WIDTH,))[:, 1:]
                pooled += [tokens.mean(1), (tokens - tokens.mean(1, keepdim=True)).square().mean(1).sqrt()]
        return torch.cat(pooled, 1)


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.first, self.second = nn.Conv2d(inputs, width, 3, stride, 1), nn.Conv2d(width, width, 3, 1, 1)
        self.across = nn.Conv2d(inputs, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.across(x)).relu_()


class Resnet18(nn.Module):
    def __init__(self, px: int, channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(channels, 64, 7, 2, 3), nn.MaxPool2d(3, 2, 1), nn.ReLU(inplace=True))
        self.stages = nn.ModuleList(
            nn.Sequential(Residual(max(64, width // 2), width), Residual(width, width)) for width in (64, 128, 256, 512)
        )

    def forward(self, images: Tensor) -> Tensor:
        x, pooled = self.stem(images), []
        for stage in self.stages:
            x = stage(x)
            pooled.append(x.mean((2, 3)).sqrt())
        return torch.cat(pooled[1:], 1)


@torch.no_grad()
def describe(backbone: str, mode: str, images: np.ndarray, batch: int, repeats: int) -> Figures:
    """Per image. The weights are random, which changes no time."""
    torch.backends.cudnn.benchmark = True
    streams = cpu_cores() * (1 + ("twice" in mode)) if "side by side" in mode else 1
    torch.set_num_threads(threads := max(1, cpu_cores() // streams))
    pixels = torch.tensor(images / np.float32(255)).reshape(*images.shape[:3], -1).movedim(3, 1).to(DEVICE)
    built = {"dinov2-small": Dinov2, "resnet18": Resnet18}[backbone](pixels.shape[2], pixels.shape[1]).to(DEVICE).eval()
    network: Callable[[Tensor], Tensor]
    if "int8" in mode:
        network = in_int8(built, pixels[:4], dynamic=isinstance(built, Dinov2))
    else:
        dtype = torch.bfloat16 if HALF else torch.float32
        network, pixels = built.to(dtype, memory_format=torch.channels_last), pixels.to(dtype)  # type: ignore[call-overload]
    if "compiled" in mode:
        options: dict = {"freezing": True, "triton.cudagraphs": ON_GPU}
        network = torch.compile(network, dynamic=False, options=options)

    @torch.no_grad()
    def one(part: Tensor) -> Tensor:
        return network(part).float().cpu()

    one(pixels[:batch])  # compiles, before the threads start
    with ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(threads,)) as pool:
        return timed(lambda: list(pool.map(one, pixels.split(batch))), repeats, per=len(images))
