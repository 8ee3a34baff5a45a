"""The layers that are measured."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

KINDS = ("forward", "backward_input", "backward_filter")


@dataclasses.dataclass(frozen=True)
class Layer:
    name: str
    size: tuple[int, int]
    channels: int
    out_channels: int
    filter: tuple[int, int] = (3, 3)
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    transposed: bool = False  # The other fields then describe the convolution that it transposes.


@dataclasses.dataclass(frozen=True)
class Case:
    layer: Layer
    direction: str
    batch: int

    @property
    def kind(self) -> str:
        swapped = {"forward": "backward_input", "backward_input": "forward"}
        return (
            swapped.get(self.direction, self.direction) if self.layer.transposed else self.direction
        )

    @property
    def pads(self) -> tuple[int, ...]:
        """The same on both sides, which every peer takes with no copy."""
        return tuple((taps - 1) * self.layer.dilation // 2 for taps in self.layer.filter)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the input, filter and output, as NHWC and HWIO."""
        layer = self.layer
        out = (
            (size + 2 * pad - (taps - 1) * layer.dilation - 1) // layer.stride + 1
            for size, pad, taps in zip(layer.size, self.pads, layer.filter, strict=True)
        )
        return (
            (self.batch, *layer.size, layer.channels),
            (*layer.filter, layer.channels // layer.groups, layer.out_channels),
            (self.batch, *out, layer.out_channels),
        )

    @property
    def output_padding(self) -> tuple[int, ...]:
        """What a transposed layer adds to its result, so that it has the input's size."""
        layer = self.layer
        return tuple(
            (size + 2 * pad - (taps - 1) * layer.dilation - 1) % layer.stride
            for size, pad, taps in zip(layer.size, self.pads, layer.filter, strict=True)
        )

    @property
    def flops(self) -> float:
        _, (height, width, depth, _), (batch, rows, columns, channels) = self.shapes
        return 2.0 * batch * rows * columns * channels * height * width * depth

    @property
    def text(self) -> str:
        layer = self.layer
        return (
            f"{self.kind},n={self.batch},in={layer.size[0]}x{layer.size[1]},c={layer.channels},k={layer.out_channels},"
            f"filter={layer.filter[0]}x{layer.filter[1]},stride={layer.stride},dilation={layer.dilation},"
            f"pad={self.pads[0]}x{self.pads[1]},groups={layer.groups}"
        )


LAYERS = (
    Layer("7x7 stride 2, 224, 3→64", (224, 224), 3, 64, (7, 7), stride=2),
    Layer("3x3, 56, 64", (56, 56), 64, 64),
    Layer("3x3, 28, 128", (28, 28), 128, 128),
    Layer("3x3, 14, 256", (14, 14), 256, 256),
    Layer("3x3, 7, 512", (7, 7), 512, 512),
    Layer("3x3, 112, 128", (112, 112), 128, 128),
    Layer("3x3 stride 2, 56, 128", (56, 56), 128, 128, stride=2),
    Layer("1x1, 56, 64→256", (56, 56), 64, 256, (1, 1)),
    Layer("1x1, 14, 1024→256", (14, 14), 1024, 256, (1, 1)),
    Layer("5x5, 35, 48→64", (35, 35), 48, 64, (5, 5)),
    Layer("3x3 dilation 2, 33, 256", (33, 33), 256, 256, dilation=2),
    Layer("3x3 in 32 groups, 28, 256", (28, 28), 256, 256, groups=32),
    Layer("depthwise 3x3, 56, 144", (56, 56), 144, 144, groups=144),
    Layer("depthwise 7x7, 28, 192", (28, 28), 192, 192, (7, 7), groups=192),
    Layer(
        "4x4 stride-2 transpose, 32, 128→64", (64, 64), 64, 128, (4, 4), stride=2, transposed=True
    ),
    Layer("1x7, 17, 128", (17, 17), 128, 128, (1, 7)),
)

# Non-square, with odd channel counts, after speech, OCR, mobile and generative networks.
OTHER_LAYERS = (
    Layer("3x3, 40x151, 1→32", (40, 151), 1, 32),
    Layer("3x3, 8x100, 75→150", (8, 100), 75, 150),
    Layer("1x11, 1x400, 80→200", (1, 400), 80, 200, (1, 11)),
    Layer("1x1, 45x80, 24→88", (45, 80), 24, 88, (1, 1)),
    Layer("depthwise 5x5 stride 2, 45x80, 72", (45, 80), 72, 72, (5, 5), stride=2, groups=72),
    Layer("3x3, 90x120, 48→3", (90, 120), 48, 3),
    Layer("3x3 stride 2, 150x202, 4→24", (150, 202), 4, 24, stride=2),
    Layer("1x1 stride 2, 27x35, 200→360", (27, 35), 200, 360, (1, 1), stride=2),
    Layer("1x1, 5x6, 1280→400", (5, 6), 1280, 400, (1, 1)),
    Layer("3x3, 4x10, 320→448", (4, 10), 320, 448),
    Layer("3x3 stride-2 transpose, 20x31, 96→40", (40, 62), 40, 96, stride=2, transposed=True),
    Layer("1x10 stride 5, 1x16000, 1→128", (1, 16000), 1, 128, (1, 10), stride=5),
    Layer("1x3 dilation 4, 1x1000, 56→112", (1, 1000), 56, 112, (1, 3), dilation=4),
)


def cases(layers: tuple[Layer, ...], only: str = "") -> Iterator[Case]:
    for layer in layers:
        if only in layer.name:
            yield from (Case(layer, direction, 8) for direction in KINDS)
            yield Case(layer, "forward", 1)
