"""Random fused problems and their right answers."""

import dataclasses

import numpy as np
from reference import Case, activate, numpy_type, random_tensor

CURVES = ("elu", "silu", "gelu", "hard_silu", "sigmoid", "tanh")


@dataclasses.dataclass
class Fused:
    case: Case
    tensors: list  # Input, filter, room for the output, channel scale, bias, side input.
    scalars: tuple  # Scale, side scale, slope.
    text: str
    out_type: str
    activation: str | None
    rounding: str
    expected: np.ndarray


def random_fused(case, seed):
    random = np.random.default_rng(seed)

    def pick(*values):
        return values[random.integers(len(values))]

    x, w, y = case.tensors(seed)
    quantized = case.dtype == "i8"
    out_type = pick("f32", "i8", "i32") if quantized else case.dtype
    side_type = pick("f32", "i8") if quantized else case.dtype
    vector = "f64" if case.dtype == "f64" else "f32"

    def optional(shape, dtype):
        tensor = random_tensor(random, shape, dtype)
        # With few significant bits the epilogue of an int8 problem is exact in any order.
        tensor = (np.round(tensor * 4.0) / 4).astype(tensor.dtype) if quantized else tensor
        return pick(tensor, tensor, None)

    scale, bias = optional(case.out_channels, vector), optional(case.out_channels, vector)
    side = optional(y.shape, side_type)
    scalars = (2.0**-10 if out_type == "i8" else pick(1, 0.5), pick(1, -0.75), pick(0.25, -0.5))
    # A curve's last bit could tip a rounding to an integer.
    activation = pick(
        None, "relu", "relu6", "leaky_relu", *CURVES * (out_type not in ("i8", "i32"))
    )
    rounding = pick("nearest_even", "truncate") if out_type in ("i8", "i32") else "nearest_even"

    expected = case.solve("forward", x, w, y) * scalars[0]
    text = case.text("fused")
    if scale is not None:
        expected, text = expected * case.along_channels(scale), text + ",scale=channel"
    if bias is not None:
        expected, text = expected + case.along_channels(bias), text + ",bias"
    if side is not None:
        expected, text = expected + scalars[1] * side.astype(np.float64), f"{text},side={side_type}"
    expected = activate(expected, activation, scalars[2])
    if out_type in ("i8", "i32"):
        limits = np.iinfo(numpy_type(out_type))
        expected = np.clip(
            (np.trunc if rounding == "truncate" else np.rint)(expected), limits.min, limits.max
        )
    text += f",act={activation or 'none'},out={out_type},round={rounding}"
    output = np.full(y.shape, 77, numpy_type(out_type))
    return Fused(
        case,
        [x, w, output, scale, bias, side],
        scalars,
        text,
        out_type,
        activation,
        rounding,
        expected,
    )
