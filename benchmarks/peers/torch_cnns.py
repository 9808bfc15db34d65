"""The four CNNs in PyTorch, with torchvision's names for their weights."""

from collections import OrderedDict

import torch
from torch import nn

from zfjax.models.googlenet import INCEPTIONS, POOL_AFTER


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _dense(inputs: int, widths: tuple[int, int], dropout: float, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [nn.Linear(inputs, width), nn.ReLU(True), nn.Dropout(dropout)]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


def _vgg_features(channels: int, plan: list[int]) -> nn.Sequential:
    """0 in the plan is a pooling layer."""
    layers: list[nn.Module] = []
    for width in plan:
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(True)] if width else [nn.MaxPool2d(2)]
        channels = width or channels
    return nn.Sequential(*layers)


def vgg_simple(outputs: int, image_px: int) -> nn.Module:
    head = _dense(256 * (image_px // 8) ** 2, (128, 64), 0.2, outputs)
    return _named(features=_vgg_features(1, [32, 0, 64, 0, 128, 0, 256]), flatten=nn.Flatten(), classifier=head)


def vgg16(outputs: int, image_px: int) -> nn.Module:
    plan = [64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512, 0]
    head = _dense(512 * 49, (4096, 4096), 0.5, outputs)
    return _named(
        features=_vgg_features(3, plan), avgpool=nn.AdaptiveAvgPool2d(7), flatten=nn.Flatten(), classifier=head
    )


def _conv(inputs: int, width: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, width, size, stride, size // 2, bias=False)


class _Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = _conv(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(
            *([_conv(inputs, width, 1, stride), nn.BatchNorm2d(width)] if stride > 1 else [])
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


def resnet18(outputs: int, image_px: int) -> nn.Module:
    net = _named(conv1=_conv(3, 64, 7, 2), bn1=nn.BatchNorm2d(64), relu=nn.ReLU(True), maxpool=nn.MaxPool2d(3, 2, 1))
    for n, width in enumerate((64, 128, 256, 512), 1):
        net.add_module(f"layer{n}", nn.Sequential(_Residual(max(64, width // 2), width), _Residual(width, width)))
    return _with_average_head(net, 512, 0, outputs)


def _with_average_head(net: nn.Sequential, channels: int, dropout: float, outputs: int) -> nn.Module:
    net.add_module("pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout)))
    net.add_module("fc", nn.Linear(channels, outputs))
    return net


def _unit(inputs: int, width: int, size: int = 1, stride: int = 1) -> nn.Module:
    return _named(conv=_conv(inputs, width, size, stride), bn=nn.BatchNorm2d(width, 1e-3), relu=nn.ReLU(True))


class _Inception(nn.Module):
    def __init__(self, inputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.branch1 = _unit(inputs, widths[0])
        self.branch2 = nn.Sequential(_unit(inputs, widths[1]), _unit(widths[1], widths[2], 3))
        self.branch3 = nn.Sequential(_unit(inputs, widths[3]), _unit(widths[3], widths[4], 3))
        self.branch4 = nn.Sequential(nn.MaxPool2d(3, 1, 1), _unit(inputs, widths[5]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x) for branch in self.children()], 1)


def googlenet(outputs: int, image_px: int) -> nn.Module:
    halve = nn.MaxPool2d(3, 2, ceil_mode=True)
    net = _named(conv1=_unit(3, 64, 7, 2), pool1=halve, conv2=_unit(64, 64), conv3=_unit(64, 192, 3), pool2=halve)
    channels = 192
    for name, widths in INCEPTIONS.items():
        net.add_module(name, _Inception(channels, widths))
        channels = widths[0] + widths[2] + widths[4] + widths[5]
        if name in POOL_AFTER:
            net.add_module(f"{name}_pool", nn.MaxPool2d(POOL_AFTER[name], 2, ceil_mode=True))
    return _with_average_head(net, channels, 0.2, outputs)


TORCH_CNNS = {"vgg-simple": vgg_simple, "vgg16": vgg16, "resnet18": resnet18, "googlenet": googlenet}
