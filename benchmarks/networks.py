"""The models that `models.py` trains. None of them knows of gridstride."""

from collections.abc import Callable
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


def _unet(_: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(Level(1, 32, 3), nn.Conv3d(32, CLASSES, 1))


class DenseLayer(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return torch.cat([x, super().forward(x)], 1)


def _densenet(_: tuple[int, ...]) -> nn.Module:
    width, growth = 64, 32
    layers = [_convolve(1, width, 3, 2), nn.MaxPool3d(3, 2, 1)]
    for block in range(3):
        if block:
            layers += [_convolve(width, width // 2, 1), nn.AvgPool3d(2)]
            width //= 2
        for _layer in range(4):
            layers.append(
                DenseLayer(_convolve(width, 4 * growth, 1), _convolve(4 * growth, growth))
            )
            width += growth
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(width, CLASSES))


class GraphNetwork(nn.Module):
    """Three layers that average over neighbours, on a random graph with a few large hubs."""

    def __init__(self, nodes: int, width: int, edges_per_node: int = 16) -> None:
        super().__init__()
        edges = (torch.rand(2, nodes * edges_per_node, dtype=torch.float64) ** 3 * nodes).long()
        self.edges = nn.Buffer(edges)
        self.degrees = nn.Buffer(torch.bincount(edges[1], minlength=nodes).clamp(min=1)[:, None])
        self.layers = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(3))
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Any) -> Any:
        senders, receivers = self.edges
        for layer in self.layers:
            own, sent = layer(x).chunk(2, 1)
            messages = sent.index_select(0, senders)
            index = receivers[:, None].expand_as(messages)
            received = own.new_zeros(own.shape).scatter_add_(0, index, messages)
            x = (own + received / self.degrees).relu()
        return self.head(x)


class Network(NamedTuple):
    build: Callable[[tuple[int, ...]], nn.Module]  # from the input's shape
    shape: tuple[int, ...]
    tiny_shape: tuple[int, ...]
    labels_each_pixel: bool = False


NETWORKS = {
    "3-D U-Net": Network(_unet, (2, 1, 96, 96, 96), (2, 1, 8, 8, 8), labels_each_pixel=True),
    "3-D DenseNet": Network(_densenet, (8, 1, 128, 128, 128), (2, 1, 16, 16, 16)),
    "VGG-16": Network(
        lambda _: torchvision.models.vgg16(num_classes=CLASSES), (64, 3, 224, 224), (2, 3, 32, 32)
    ),
    "GoogLeNet": Network(
        lambda _: torchvision.models.googlenet(num_classes=CLASSES, init_weights=True),
        (256, 3, 224, 224),
        (2, 3, 32, 32),
    ),
    "Graph network": Network(lambda shape: GraphNetwork(*shape), (2**17, 128), (50, 8)),
}
