"""The models that `models.py` trains. None of them knows of gridstride."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torchvision
from torch import nn

CLASSES = 10


def _convolve(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv3d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class Level(nn.Module):
    """One resolution of a U-Net, with `depth` coarser ones inside it."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.down = nn.Sequential(_convolve(inputs, width), _convolve(width, width))
        self.inner = None
        if depth:
            coarser = Level(width, 2 * width, depth - 1)
            enlarge = nn.ConvTranspose3d(2 * width, width, 2, 2)
            self.inner = nn.Sequential(nn.MaxPool3d(2), coarser, enlarge)
            self.up = nn.Sequential(_convolve(2 * width, width), _convolve(width, width))

    def forward(self, x: Any) -> Any:
        x = self.down(x)
        return x if self.inner is None else self.up(torch.cat([x, self.inner(x)], 1))


def _unet() -> nn.Module:
    return nn.Sequential(Level(1, 32, 3), nn.Conv3d(32, CLASSES, 1))


class DenseLayer(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return torch.cat([x, super().forward(x)], 1)


def _densenet() -> nn.Module:
    width, growth = 64, 32
    layers = [_convolve(1, width, 3, 2), nn.MaxPool3d(3, 2, 1)]
    for block in range(3):
        if block:
            layers += [_convolve(width, width // 2, 1), nn.AvgPool3d(2)]
            width //= 2
        for _ in range(4):
            layers.append(
                DenseLayer(_convolve(width, 4 * growth, 1), _convolve(4 * growth, growth))
            )
            width += growth
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(width, CLASSES))


class Network(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    tiny_shape: tuple[int, ...]
    labels_each_pixel: bool = False


NETWORKS = {
    "3-D U-Net": Network(_unet, (2, 1, 96, 96, 96), (2, 1, 8, 8, 8), labels_each_pixel=True),
    "3-D DenseNet": Network(_densenet, (8, 1, 128, 128, 128), (2, 1, 16, 16, 16)),
    "VGG-16": Network(
        partial(torchvision.models.vgg16, num_classes=CLASSES), (64, 3, 224, 224), (2, 3, 32, 32)
    ),
    "GoogLeNet": Network(
        partial(torchvision.models.googlenet, num_classes=CLASSES, init_weights=True),
        (256, 3, 224, 224),
        (2, 3, 32, 32),
    ),
}
