"""A stock convolution as one of ours, with what comes before it folded in."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_convxla._geometry import Geometry, parse
from tf_convxla._rewriter.graph import Graph, Node, Value
from tf_convxla._rewriter.patterns import Op, anything, constant, output_of, zero
from tf_convxla._rewriter.program import TYPES, Step, cast, numbers_of, operand, tensor
from tf_convxla._rewriter.rules import remapped, sizes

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


def read(node: Node) -> Convolution:
    """Raises ValueError, with the reason, for a node that is not for us to run."""
    dtype = _TYPES.get(node.get("T"))
    if dtype is None:
        raise ValueError("its type is not supported")
    op = STOCK_OPS[node.op]
    if node.op.startswith("_Fused"):
        remapped.require_known(node)
    inputs = node.inputs[: 2 if op == FORWARD else 3]
    return Convolution(node, op, dtype, geometry_of(node), inputs, node)


def _with_padding(geometry: Geometry, pairs: np.ndarray) -> Geometry | None:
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
        Op("Pad", anything("x"), constant("pairs")),
        Op("PadV2", anything("x"), constant("pairs"), zero),
    ):
        if (pad := pattern(image)) and (padded := _with_padding(geometry, pad["pairs"])):
            return pad, padded
    return None


def _take_input(
    convolution: Convolution, index: int, captures: dict[str, Any], step: str | None
) -> None:
    convolution.inputs[index] = captures["x"]
    convolution.absorbed.append(captures["node"])
    if step:
        convolution.steps.append(step)


def _fold_unit_height(convolution: Convolution) -> None:
    """Squeeze(conv(ExpandDims(x), ExpandDims(w))), as tf.nn.conv1d writes it, has one dimension."""
    geometry, node = convolution.geometry, convolution.node
    if convolution.op != FORWARD or geometry.rank != 2 or any(geometry.explicit_paddings[:2]):
        return
    expanded = Op("ExpandDims", anything("x"), constant("axis"))
    image, weights = map(expanded, convolution.inputs)
    after = Op("Squeeze", output_of(node)).match(node.sole_user())
    if not image or not after or "Add" in node.get("fused_ops", ()):
        return
    # Counted from the end, so that it is the height whatever the number of batch dimensions.
    height = -2 if geometry.channels_first else -3
    if np.ravel(image["axis"]).tolist() != [height] or after["node"].get("squeeze_dims") != [
        height
    ]:
        return
    if weights and np.ravel(weights["axis"]).tolist() == [0]:
        _take_input(convolution, 1, weights, None)
    elif (shape := convolution.inputs[1].shape) and len(shape) == 4 and shape[0] == 1:
        convolution.squeezes_filter = True  # Grappler has folded a constant's ExpandDims.
    else:
        return
    convolution.geometry = geometry._replace(
        strides=geometry.strides[1:],
        dilations=geometry.dilations[1:],
        explicit_paddings=geometry.explicit_paddings[2:],
    )
    _take_input(convolution, 0, image, None)
    convolution.take(after["node"])


def _fold_dilation(convolution: Convolution) -> None:
    """BatchToSpaceND(conv(SpaceToBatchND(x))) is a dilated convolution."""
    geometry, last = convolution.geometry, convolution.last
    if (
        convolution.op != FORWARD
        or geometry.padding != "VALID"
        or {*geometry.strides, *geometry.dilations} != {1}
        or "Add" in convolution.node.get("fused_ops", ())
    ):
        return
    before = Op("SpaceToBatchND", anything("x"), constant("block"), anything("pads"))(
        convolution.inputs[0]
    )
    after = Op("BatchToSpaceND", output_of(last), constant("block"), anything("crops")).match(
        last.sole_user()
    )
    if not before or not after or not np.array_equal(before["block"], after["block"]):
        return
    block, count = np.ones(geometry.rank + 2, int), before["block"].size
    # Where a size is unknown, both have the same extra padding, which makes it a multiple.
    padding = sizes.constant(lambda trial: trial.of(before["pads"]) - trial.of(after["crops"]))
    if padding is None or count >= block.size or padding.shape != (count, 2):
        return
    pairs = np.zeros((block.size, 2), int)
    block[1 : 1 + count], pairs[1 : 1 + count] = before["block"], padding
    if block[geometry.channel_axis] == 1 and (padded := _with_padding(geometry, pairs)):
        dilations = np.delete(block, [0, geometry.channel_axis])
        convolution.geometry = padded._replace(dilations=tuple(dilations.tolist()))
        _take_input(convolution, 0, before, "dilation")
        convolution.take(after["node"])


def _fold_padding(convolution: Convolution) -> None:
    """conv(Pad(x)) pads by itself."""
    if convolution.op != BACKPROP_INPUT and (
        found := zero_padding(convolution.inputs[0], convolution.geometry)
    ):
        pad, convolution.geometry = found
        _take_input(convolution, 0, pad, "pad")


def _narrow_integers(convolution: Convolution) -> None:
    """conv(int32(x), int32(w)) runs on x and w if they are int8, and can give float32."""
    widened = Op("Cast", anything("x"), SrcT=tf.int8, DstT=tf.int32)
    casts = [widened(value) for value in convolution.inputs]
    if convolution.op != FORWARD or not all(casts):
        return
    convolution.dtype = tf.int8
    for index, found in enumerate(casts):
        _take_input(convolution, index, found or {}, "int8" if index else None)
    last = convolution.last
    if after := Op("Cast", output_of(last), DstT=tf.float32).match(last.sole_user()):
        convolution.result_type = "f32"
        convolution.take(after["node"])


def route(graph: Graph, convolution: Convolution) -> None:
    """Puts one of our ops in its place, under its name."""
    node = convolution.node
    _fold_unit_height(convolution)
    _fold_dilation(convolution)
    _fold_padding(convolution)
    if node.device_type == "CPU":
        _narrow_integers(convolution)
    last, inputs, geometry = convolution.last, convolution.inputs, convolution.geometry
    if convolution.squeezes_filter:
        name = graph.new_name(f"{node.name}/filter")
        squeezed = graph.add(
            last, name, "Squeeze", inputs[1:], T=convolution.dtype, squeeze_dims=[0]
        )
        squeezed.shapes = [(inputs[1].shape or ())[1:]]
        inputs[1] = Value(squeezed)
    attributes = {"T": convolution.dtype, **geometry._asdict()}
    if convolution.op != FORWARD:
        attributes["Tsizes"] = tf.as_dtype(node.get("Tshape", tf.int32))
    ours = graph.add(
        last, node.name, convolution.op, inputs, [*convolution.absorbed, last], **attributes
    )
    ours.shapes = last.shapes[:1]
    if convolution.dtype == tf.int8:
        sums = Step("convolution", "i32", (operand(0, "i8"), tensor(1, "i8")), numbers_of(geometry))
        ours.formula = cast(sums, convolution.result_type)
    if node.op.startswith("_Fused"):
        channels = geometry.rank if geometry.channels_first else 0
        ours = remapped.add_fused_ops(
            graph, last, node, Value(ours), TYPES[node.get("T")], channels
        )
    graph.replace(last, ours)
