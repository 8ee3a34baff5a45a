"""Groups a network's calls into units, each of which can be one int8 layer."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

import keras
import numpy as np
from keras import layers as stock

from tf_convxla import _fused, layers
from tf_convxla._geometry import Geometry, parse
from tf_convxla._quantize.network import Call, Network, Value

_CONVOLUTIONS = (stock.Conv1D, stock.Conv2D, stock.Conv3D, layers.Conv2D)
_DEPTHWISE = (stock.DepthwiseConv1D, stock.DepthwiseConv2D, layers.DepthwiseConv2D)
_PADDINGS = (stock.ZeroPadding1D, stock.ZeroPadding2D, stock.ZeroPadding3D)
_MEANS = (stock.GlobalAveragePooling1D, stock.GlobalAveragePooling2D, stock.GlobalAveragePooling3D)
_MOVES = (
    *(stock.Concatenate, stock.Reshape, stock.Flatten, stock.Permute, stock.Cropping2D),
    *(stock.Identity, stock.Dropout, stock.SpatialDropout2D),
)
_FUNCTIONS = {getattr(keras.activations, name): name for name in _fused.ACTIVATIONS}
_FUNCTIONS[keras.activations.linear] = "none"
# The classes behind keras.ops.relu and its like.
_OPERATIONS = {name.title().replace("_", ""): name for name in ("relu", "relu6", "silu", "tanh")}

# A layer on so few channels, as on an image, does little of the work and would make most error.
_FEW_CHANNELS = 4
# A smaller dense layer, such as a squeeze-and-excite's, takes no longer than its conversions would.
_LEAST_DENSE_WEIGHTS = 1 << 15
# A global average is a depthwise filter of ones, which has a weight for each pixel and channel.
_MOST_AVERAGED_PIXELS = 256


class Kind(enum.Enum):
    CONVOLUTION = enum.auto()
    # These three are worth having in int8 only where their inputs are.
    ARITHMETIC = enum.auto()  # An average pool is some too.
    MAX_POOL = enum.auto()
    MOVE = enum.auto()  # Its Keras layer only moves values, and so runs on int8 as it is.
    OTHER = enum.auto()


@dataclasses.dataclass(eq=False)
class Unit:
    """For the first two kinds: activation(scale * filter(input) + bias + side input)."""

    kind: Kind
    calls: list[Call]
    inputs: list[Value]
    filter: np.ndarray | None = None
    geometry: Geometry | None = None
    window: tuple[int, ...] = ()
    scale: Any = 1.0
    bias: Any = 0.0
    activation: str = "none"
    negative_slope: float = 0.2
    tail: str | None = None  # An activation of Keras's that follows in float, such as a softmax.
    flattens: bool = False  # Its result has one pixel, and no dimensions for that.
    input_means: np.ndarray | None = None  # For each channel of its first input, in calibration.
    float_inputs: set[Value] = dataclasses.field(default_factory=set)  # Those that it reads so.

    @property
    def reads_float(self) -> bool:
        """Its filter then stays in float too."""
        return bool(self.inputs) and self.inputs[0] in self.float_inputs

    @property
    def int8_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value not in self.float_inputs]

    @property
    def computes(self) -> bool:
        return self.kind in (Kind.CONVOLUTION, Kind.ARITHMETIC)

    @property
    def output(self) -> Value:
        return self.calls[-1].outputs[0]

    @property
    def name(self) -> str:
        return str(self.calls[0].operation.name)


def _array(variable: Any, otherwise: float = 0) -> np.ndarray:
    return np.asarray(otherwise if variable is None else variable.numpy(), np.float64)


def _operation_name(operation: Any) -> str:
    is_operation = type(operation).__module__.startswith("keras.src.ops")
    return type(operation).__name__ if is_operation else ""


def _activation(operation: Any) -> tuple[str, float] | None:
    kind = type(operation)
    if kind is stock.LeakyReLU:
        return "leaky_relu", float(operation.negative_slope)
    if kind is stock.ReLU and operation.threshold == 0:
        if operation.negative_slope != 0:
            return None if operation.max_value else ("leaky_relu", float(operation.negative_slope))
        name = {None: "relu", 6: "relu6"}.get(operation.max_value)
    elif kind is stock.Activation:
        name = _FUNCTIONS.get(operation.activation)
    else:
        name = _OPERATIONS.get(_operation_name(operation))
    return (name, 0.2) if name else None


def _extend(unit: Unit, call: Call, value: Value) -> bool:
    """Takes in a call on `value`, which is the unit's so far, if it can."""
    operation, others = call.operation, [other for other in call.inputs if other is not value]
    has_side = len(unit.inputs) > 1
    if unit.activation != "none" or unit.tail:
        return False
    if activation := _activation(operation):
        unit.activation, unit.negative_slope = activation
    elif type(operation) is stock.BatchNormalization:
        if call.trains and operation.trainable:  # It goes by the batch's own statistics.
            return False
        if has_side or others or operation.axis not in (-1, len(value.shape) - 1):
            return False
        spread = np.sqrt(_array(operation.moving_variance) + operation.epsilon)
        factor = _array(operation.gamma, 1) / spread
        unit.scale = unit.scale * factor
        unit.bias = (unit.bias - _array(operation.moving_mean)) * factor + _array(operation.beta)
    elif type(operation) is stock.Add or _operation_name(operation) == "Add":
        is_depthwise = unit.geometry is not None and unit.geometry.depthwise
        fits = len(call.inputs) == 2 and [other.shape for other in others] == [value.shape]
        if (
            has_side
            or is_depthwise
            or not fits
            or not keras.backend.is_float_dtype(others[0].dtype)
        ):
            return False
        unit.inputs += others
    else:
        return False
    unit.calls.append(call)
    return True


def _windowed(kind: Kind, call: Call, geometry: Geometry) -> Unit:
    """With the zero padding before it, if its geometry can take that in."""
    (source,) = call.inputs
    before = source.producer
    is_padded = before is not None and type(before.operation) in _PADDINGS
    if before and is_padded and geometry.padding == "VALID" and _has_channels_last(before):
        pairs = np.ravel(before.operation.padding).tolist()
        geometry = geometry._replace(padding="EXPLICIT", explicit_paddings=tuple(pairs))
        (source,) = before.inputs
    return Unit(kind, [call], [source], geometry=geometry)


def _has_channels_last(call: Call) -> bool:
    return getattr(call.operation, "data_format", "channels_last") == "channels_last"


def _with_activation(unit: Unit, function: Any) -> Unit | None:
    name = getattr(function, "__name__", "")
    if function in _FUNCTIONS:
        unit.activation = _FUNCTIONS[function]
    elif getattr(keras.activations, name, None) is function:
        unit.tail = name
    else:
        return None
    return unit


def _convolution(call: Call) -> Unit | None:
    layer = call.operation
    rank, padding = len(layer.kernel_size), layer.padding
    if padding == "causal":
        padding = [(layer.dilation_rate[0] * (layer.kernel_size[0] - 1), 0)]
    depthwise = type(layer) in _DEPTHWISE
    geometry = parse(rank, layer.strides, padding, None, layer.dilation_rate, None, depthwise)
    unit = _windowed(Kind.CONVOLUTION, call, geometry)
    unit.filter, unit.bias = _array(layer.kernel), _array(layer.bias)
    if not depthwise and unit.filter.shape[-2] * layer.groups <= _FEW_CHANNELS:
        unit.float_inputs.update(unit.inputs)
    return _with_activation(unit, layer.activation)


def _dense(call: Call) -> Unit | None:
    """As a pointwise convolution."""
    layer, rank = call.operation, max(len(call.inputs[0].shape) - 2, 1)
    if layer.quantization_mode or rank > 3:
        return None
    matrix = _array(layer.kernel)
    if matrix.size < _LEAST_DENSE_WEIGHTS:
        return None
    unit = Unit(Kind.CONVOLUTION, [call], call.inputs, bias=_array(layer.bias))
    unit.filter = matrix.reshape(*[1] * rank, *matrix.shape)
    unit.geometry = Geometry((1,) * rank, (1,) * rank, "VALID")
    return _with_activation(unit, layer.activation)


def _pooling(call: Call) -> Unit | None:
    layer = call.operation
    geometry = parse(2, layer.strides, layer.padding, None, None, None, True)
    if type(layer) is stock.MaxPooling2D:
        unit = _windowed(Kind.MAX_POOL, call, geometry)
        unit.window = tuple(layer.pool_size)
        return unit
    channels = call.inputs[0].shape[-1]
    if geometry.padding == "SAME" or channels is None:  # Its padding is no part of the average.
        return None
    unit = _windowed(Kind.ARITHMETIC, call, geometry)
    unit.filter, unit.scale = np.ones((*layer.pool_size, channels, 1)), 1 / np.prod(layer.pool_size)
    return unit


def _global_average(call: Call) -> Unit | None:
    """Unless others read its input too, as in a squeeze-and-excite, whose product is in float."""
    source = call.inputs[0]
    sizes = [size or 0 for size in source.shape[1:]]  # An unknown one leaves it in float.
    if len(call.inputs) > 1 or 0 in sizes or not source.sole_user():
        return None
    pixels, ones = np.prod(sizes[:-1]), (1,) * (len(sizes) - 1)
    if pixels > _MOST_AVERAGED_PIXELS:
        return None
    return Unit(
        Kind.ARITHMETIC,
        [call],
        [source],
        filter=np.ones((*sizes, 1)),
        geometry=Geometry(ones, ones, "VALID", depthwise=True),
        scale=1 / pixels,
        flattens=not call.operation.keepdims,
    )


def _start(call: Call) -> Unit | None:
    kind = type(call.operation)
    floats = call.inputs and all(keras.backend.is_float_dtype(x.dtype) for x in call.inputs)
    if not floats or not _has_channels_last(call):
        return None
    if kind in (*_CONVOLUTIONS, *_DEPTHWISE):
        return _convolution(call)
    if kind is stock.Dense:
        return _dense(call)
    if kind in (stock.MaxPooling2D, stock.AveragePooling2D):
        return _pooling(call)
    if kind in _MEANS:
        return _global_average(call)
    if isinstance(call.operation, stock.Dropout) and call.trains:
        return None
    if kind in _MOVES:
        return Unit(Kind.MOVE, [call], call.inputs)
    unit = Unit(Kind.ARITHMETIC, [], call.inputs[:1])
    return unit if _extend(unit, call, call.inputs[0]) else None


def find(network: Network) -> list[Unit]:
    """In an order that they can run in."""
    units: list[Unit] = []
    taken: set[Call] = set()
    for call in network.calls:
        if call in taken:
            continue
        unit = _start(call) or Unit(Kind.OTHER, [call], call.inputs)
        while (
            unit.computes
            and (user := unit.output.sole_user())
            and user not in taken
            and _extend(unit, user, unit.output)
        ):
            taken.add(user)
        units.append(unit)
    positions = {call: position for position, call in enumerate(network.calls)}
    return sorted(units, key=lambda unit: positions[unit.calls[-1]])
