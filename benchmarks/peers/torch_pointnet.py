"""The paper's PointNet in PyTorch."""

import itertools

import torch
from torch import nn


def _mlp(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for a, b in itertools.pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU(True))))


class _Pooled(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.points, self.head = _mlp(inputs, 64, 128, 1024)[:-1], _mlp(1024, 512, 256, outputs)[:-1]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # `max` keeps indices, which makes the cheaper backward pass; `amax` is faster without one.
        x = self.points(x)
        return self.head((x.max(1).values if self.training else x.amax(1)).relu())


class PointNet(nn.Module):
    def __init__(self, t_net_gain: float = 1.0) -> None:
        super().__init__()
        self.input_transform, self.stem = _Pooled(3, 9), _mlp(3, 64, 64)
        self.feature_transform, self.trunk = _Pooled(64, 64 * 64), _Pooled(64, 1)
        self.gain = t_net_gain

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        small, large = (torch.eye(size, device=x.device, dtype=x.dtype) for size in (3, 64))
        x = self.stem(x @ (small + self.gain * self.input_transform(x).view(-1, 3, 3)))
        transform = large + self.gain * self.feature_transform(x).view(-1, 64, 64)
        return self.trunk(x @ transform), (transform @ transform.mT - large).float().square().sum() / 2
