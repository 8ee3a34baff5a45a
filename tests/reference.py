"""An independent float64 definition of every problem, in NumPy alone."""

import dataclasses
import itertools
import math

import numpy as np

# The most relative L2 error that a result may have.
TOLERANCE = {"f32": 1e-5, "f64": 1e-12, "f16": 1e-3, "bf16": 5e-3, "i32": 0, "i8": 0}
TF32_TOLERANCE = 1e-3
KINDS = ("forward", "backward_input", "backward_filter")


def numpy_type(name):
    if name == "bf16":
        import ml_dtypes

        return ml_dtypes.bfloat16
    return {
        "f32": np.float32,
        "f64": np.float64,
        "f16": np.float16,
        "i32": np.int32,
        "i8": np.int8,
    }[name]


def random_tensor(random, shape, dtype):
    if dtype in ("i8", "i32"):
        return random.integers(-128, 128, shape).astype(numpy_type(dtype))
    return random.standard_normal(shape).astype(numpy_type(dtype))


def relative_error(actual, expected):
    actual, expected = (
        np.asarray(actual).astype(np.float64),
        np.asarray(expected).astype(np.float64),
    )
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-300)


def assert_close(actual, expected, dtype="f32", note=""):
    # Over a handful of elements the measure is luck: their terms may cancel.
    slack = 1 if np.size(expected) >= 32 else 30
    error = relative_error(actual, expected)
    assert error <= TOLERANCE[dtype] * slack, f"relative error {error:.3g} {note}"


erfc = np.vectorize(math.erfc, otypes=[float])


def activate(x, activation, slope=0.2):
    with np.errstate(all="ignore"):
        return {
            None: lambda: x,
            "relu": lambda: np.maximum(x, 0),
            "relu6": lambda: np.clip(x, 0, 6),
            "leaky_relu": lambda: np.where(x < 0, slope * x, x),
            "elu": lambda: np.where(x < 0, np.expm1(x), x),
            "silu": lambda: x / (1 + np.exp(-x)),
            "gelu": lambda: x * erfc(-x / math.sqrt(2)) / 2,
            "hard_silu": lambda: x * np.clip(x + 3, 0, 6) / 6,
            "sigmoid": lambda: 1 / (1 + np.exp(-x)),
            "tanh": lambda: np.tanh(x),
        }[activation]()


@dataclasses.dataclass(frozen=True)
class Case:
    batch: int
    size: tuple
    channels: int
    out_channels: int
    filter: tuple
    stride: tuple
    dilation: tuple
    pads: tuple  # (low, high) for each spatial dimension.
    groups: int = 1
    dtype: str = "f32"
    channels_first: bool = False

    @classmethod
    def square(
        cls, batch, size, channels, out_channels, filter=3, stride=1, dilation=1, pad=None, **rest
    ):
        pad = (filter - 1) * dilation // 2 if pad is None else pad
        return cls(
            batch,
            (size,) * 2,
            channels,
            out_channels,
            (filter,) * 2,
            (stride,) * 2,
            (dilation,) * 2,
            ((pad, pad),) * 2,
            **rest,
        )

    @property
    def out_size(self):
        axes = zip(self.size, self.filter, self.stride, self.dilation, self.pads, strict=True)
        return tuple((n + sum(p) - (f - 1) * d - 1) // s + 1 for n, f, s, d, p in axes)

    def _image(self, size, channels):
        return (
            (self.batch, channels, *size) if self.channels_first else (self.batch, *size, channels)
        )

    @property
    def shapes(self):
        """Of the input, the filter and the output."""
        filter = (*self.filter, self.channels // self.groups, self.out_channels)
        return (
            self._image(self.size, self.channels),
            filter,
            self._image(self.out_size, self.out_channels),
        )

    def text(self, kind):
        def join(values):
            return "x".join(map(str, values))

        return (
            f"{kind},{self.dtype},{'nchw' if self.channels_first else 'nhwc'},"
            f"n={self.batch},in={join(self.size)},"
            f"c={self.channels},k={self.out_channels},"
            f"filter={join(self.filter)},stride={join(self.stride)},"
            f"dilation={join(self.dilation)},"
            f"pad={join(f'{a}:{b}' for a, b in self.pads)},groups={self.groups}"
        )

    def arguments(self):
        """For the public functions, after the tensors."""
        spatial = "DHW"[-len(self.size) :]
        return (
            self.stride,
            self.pads,
            f"NC{spatial}" if self.channels_first else f"N{spatial}C",
            self.dilation,
        )

    def tensors(self, seed=0):
        random = np.random.default_rng(seed)
        return [random_tensor(random, shape, self.dtype) for shape in self.shapes]

    def along_channels(self, vector):
        vector = np.asarray(vector).astype(np.float64)
        return vector.reshape(-1, *[1] * len(self.size)) if self.channels_first else vector

    def solve(self, kind, x, w, y):
        """The tensor that `kind` computes, from the other two."""
        x, w, y = (np.asarray(tensor).astype(np.float64) for tensor in (x, w, y))
        if self.channels_first:
            x, y = np.moveaxis(x, 1, -1), np.moveaxis(y, 1, -1)
        x = np.pad(x, [(0, 0), *self.pads, (0, 0)])
        x, w, y = (
            t.reshape(*t.shape[:-1], self.groups, t.shape[-1] // self.groups).copy()
            for t in (x, w, y)
        )
        result = {"forward": y, "backward_input": x, "backward_filter": w}[kind]
        result[...] = 0

        def matrices(image):  # [group, pixel, channel]
            return image.reshape(-1, *image.shape[-2:]).transpose(1, 0, 2)

        with np.errstate(all="ignore"):
            for tap in itertools.product(*map(range, self.filter)):
                axes = zip(tap, self.dilation, self.stride, self.out_size, strict=True)
                seen = x[
                    (
                        slice(None),
                        *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes),
                    )
                ]
                weights = w[tap].transpose(1, 0, 2)
                if kind == "forward":
                    y += (matrices(seen) @ weights).transpose(1, 0, 2).reshape(y.shape)
                elif kind == "backward_input":
                    seen += (
                        (matrices(y) @ weights.transpose(0, 2, 1))
                        .transpose(1, 0, 2)
                        .reshape(seen.shape)
                    )
                else:
                    weights += matrices(seen).transpose(0, 2, 1) @ matrices(y)
        result = result.reshape(*result.shape[:-2], -1)
        if kind == "backward_input":
            result = result[
                (
                    slice(None),
                    *(
                        slice(low, low + n)
                        for (low, _), n in zip(self.pads, self.size, strict=True)
                    ),
                )
            ]
        return (
            np.moveaxis(result, -1, 1)
            if self.channels_first and kind != "backward_filter"
            else result
        )


def random_case(seed, dtypes=("f32",), ranks=(1, 2, 2, 2, 3)):
    """Covers every geometry, with channel counts on and off the edges of vectors and panels."""
    random = np.random.default_rng(seed)

    def pick(*values):
        return values[random.integers(len(values))]

    rank = pick(*ranks)
    style = pick("any", "any", "any", "plain", "plain", "pointwise", "whole")
    axes = []
    for _ in range(rank):
        filter = {"plain": 3, "pointwise": 1}.get(style) or pick(
            1, 2, 3, 3, 4, 5, 7 if rank < 3 else 2
        )
        stride, dilation = (pick(1, 1, 2, 2, 3), pick(1, 1, 1, 2, 3)) if style == "any" else (1, 1)
        pads = (pick(0, 1, 1, 3), pick(0, 1, 1, 4)) if style in ("any", "plain") else (0, 0)
        least = max((filter - 1) * dilation + 1 - sum(pads), 1)
        extra = 0 if style == "whole" else int(random.integers({1: 300, 2: 22, 3: 6}[rank]))
        axes.append((least + extra, filter, stride, dilation, pads))
    size, filter, stride, dilation, pads = zip(*axes, strict=True)
    groups = pick(1, 1, 1, 1, 2, 3, 16, 21)
    depths = (1, 1, 1, 2, 3, 4, 8) if groups > 3 else (1, 3, 4, 7, 16, 19, 32, 67)
    return Case(
        pick(1, 2, 3),
        size,
        groups * pick(*depths),
        groups * pick(*depths),
        filter,
        stride,
        dilation,
        pads,
        groups,
        pick(*dtypes),
        pick(False, False, False, True),
    )
