"""Reads a stock convolution."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_convxla._geometry import Geometry, parse
from tf_convxla._rewriter.graph import Node, Value
from tf_convxla._rewriter.patterns import Op, anything, constant, zero
from tf_convxla._rewriter.rules import remapped

FORWARD, BACKPROP_INPUT, BACKPROP_FILTER = (
    "ConvxlaConv",
    "ConvxlaConvBackpropInput",
    "ConvxlaConvBackpropFilter",
)
STOCK_OPS = {
    "Conv": FORWARD,
    "Conv2D": FORWARD,
    "Conv2DBackpropInput": BACKPROP_INPUT,
    "Conv2DBackpropFilter": BACKPROP_FILTER,
    "Conv3D": FORWARD,
    "Conv3DBackpropInputV2": BACKPROP_INPUT,
    "Conv3DBackpropFilterV2": BACKPROP_FILTER,
    "DepthwiseConv2dNative": FORWARD,
    "DepthwiseConv2dNativeBackpropInput": BACKPROP_INPUT,
    "DepthwiseConv2dNativeBackpropFilter": BACKPROP_FILTER,
}
# With oneDNN on, eager ops arrive under other names.
STOCK_OPS |= {f"_MklNative{name}": ours for name, ours in STOCK_OPS.items()}
# Grappler has put these in place of a convolution and the ops after it.
STOCK_OPS |= dict.fromkeys(("_FusedConv2D", "_FusedConv3D", "_FusedDepthwiseConv2dNative"), FORWARD)
# Makes one of our ops refuse more than one batch dimension, as a stock op does.
ONE_BATCH = "_convxla_one_batch"
_ATTRIBUTES = (
    *("T", "Tshape", "strides", "dilations", "padding", "explicit_paddings", "data_format"),
    *("use_cudnn_on_gpu", "is_filter_const"),  # Hints for TensorFlow's own kernels.
)
_TYPES = {
    dtype.as_datatype_enum: dtype
    for dtype in (tf.float32, tf.float64, tf.float16, tf.bfloat16, tf.int32)
}


@dataclasses.dataclass
class Convolution:
    node: Node
    op: str
    dtype: tf.DType
    geometry: Geometry
    inputs: list[Value]
    last: Node  # The node whose value it gives.
    absorbed: list[Node] = dataclasses.field(default_factory=list)
    steps: list[str] = dataclasses.field(default_factory=list)  # What was taken in, for people.
    result_type: str = "i32"  # Of an int8 convolution.
    squeezes_filter: bool = False

    @property
    def images(self) -> tuple[int, ...]:
        """The inputs that are images, the input before the output's gradient."""
        return {FORWARD: (0,), BACKPROP_INPUT: (2,), BACKPROP_FILTER: (0, 2)}[self.op]

    def take(self, node: Node, step: str | None = None) -> None:
        """Takes in the consumer of `last`."""
        self.absorbed.append(self.last)
        self.last = node
        if step:
            self.steps.append(step)


def geometry_of(node: Node) -> Geometry:
    """Of a stock convolution or pooling. Raises ValueError."""
    strides = node.get("strides")
    if len(strides) not in (3, 4, 5):
        raise ValueError(f"its strides {strides} are not for 1 to 3 spatial dimensions")
    rank, padding = len(strides) - 2, node.get("padding")
    if padding == "EXPLICIT":
        padding = np.reshape(node.get("explicit_paddings", []), (-1, 2)).tolist()
    first = node.get("data_format", "").startswith(("NC", "CHANNELS_FIRST"))
    layout = ("NCW", "NCHW", "NCDHW")[rank - 1] if first else None
    dilations = node.get("dilations") or None
    return parse(rank, strides, padding, layout, dilations, None, "Depthwise" in node.op)


def known_attributes(node: Node) -> tuple[str, ...]:
    """Those of a stock convolution that read() understands."""
    if node.op.startswith("_Fused"):
        return (*_ATTRIBUTES, *remapped.FUSION_ATTRIBUTES, "padding_list")
    return (*_ATTRIBUTES, "_kernel") if node.op.startswith("_MklNative") else _ATTRIBUTES


def read(node: Node) -> Convolution:
    """Raises ValueError, with the reason, for a node that is not for us to run."""
    dtype = _TYPES.get(node.get("T"))
    if dtype is None:
        raise ValueError("its type is not supported")
    op = STOCK_OPS[node.op]
    if node.why_refused:
        raise ValueError(f"the engine cannot plan it: {node.why_refused}")
    if unknown := node.unknown_attributes(*known_attributes(node)):
        raise ValueError(f"its attribute {unknown[0]} has a value that is not supported")
    if node.op.startswith("_Fused"):
        remapped.require_known(node)
    inputs = node.inputs[: 2 if op == FORWARD else 3]
    convolution = Convolution(node, op, dtype, geometry_of(node), inputs, node)
    # With oneDNN on, the remapper folds a Pad into a Conv3D.
    if pairs := node.get("padding_list"):
        padded = with_padding(convolution.geometry, np.reshape(pairs, (-1, 2)))
        if padded is None:
            raise ValueError("TensorFlow has fused it with a padding that it cannot take")
        convolution.geometry = padded
        convolution.steps.append("pad")
    return convolution


def with_padding(geometry: Geometry, pairs: np.ndarray) -> Geometry | None:
    """`pairs` has a row for each dimension of the image."""
    if geometry.padding == "SAME" or pairs.shape != (geometry.rank + 2, 2) or (pairs < 0).any():
        return None
    if pairs[0].any() or pairs[geometry.channel_axis].any():
        return None
    spatial = np.delete(pairs, [0, geometry.channel_axis], axis=0).ravel()
    total = spatial + np.array(geometry.explicit_paddings or 0)
    return geometry._replace(padding="EXPLICIT", explicit_paddings=tuple(total.tolist()))


def zero_padding(image: Value, geometry: Geometry) -> tuple[dict[str, Any], Geometry] | None:
    """If the image is a Pad that the geometry can take in: its captures, and that geometry."""
    for pattern in (
        Op("Pad", anything("x"), constant("pairs"), knows=["Tpaddings"]),
        Op("PadV2", anything("x"), constant("pairs"), zero, knows=["Tpaddings"]),
    ):
        if (pad := pattern(image)) and (padded := with_padding(geometry, pad["pairs"])):
            return pad, padded
    return None
