"""A stock convolution as one of ours, with what comes before it folded in."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_convxla._geometry import Geometry, parse
from tf_convxla._rewriter.graph import Graph, Node, Tensor, data_inputs
from tf_convxla._rewriter.patterns import Op, anything, constant, output_of, scalar

FORWARD, BACKPROP_INPUT, BACKPROP_FILTER = (
    "ConvxlaConv",
    "ConvxlaConvBackpropInput",
    "ConvxlaConvBackpropFilter",
)
STOCK_OPS = {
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
    inputs: list[Tensor]
    last: Node  # The node whose value it gives.
    absorbed: list[Node]
    steps: list[str]  # What was taken in, for people.

    def take(self, node: Node, step: str | None = None) -> None:
        """Takes in the consumer of `last`."""
        self.absorbed.append(self.last)
        self.last = node
        if step:
            self.steps.append(step)

    def attributes(self) -> dict[str, Any]:
        attributes = {"T": self.dtype, **self.geometry._asdict()}
        if self.op in (BACKPROP_INPUT, BACKPROP_FILTER):
            given = self.node.attr.get("Tshape")
            attributes["Tsizes"] = tf.int32 if given is None else tf.as_dtype(given.type)
        return attributes


def read(node: Node) -> Convolution:
    """Raises ValueError, with the reason, for a node that is not for us to run."""
    dtype = _TYPES.get(node.attr["T"].type)
    if dtype is None:
        raise ValueError("its type is not supported")

    def ints(name: str) -> list[int] | None:
        return list(node.attr[name].list.i) if name in node.attr else None

    padding: Any = node.attr["padding"].s.decode()
    if padding == "EXPLICIT":
        padding = np.reshape(ints("explicit_paddings") or [], (-1, 2)).tolist()
    layout = node.attr["data_format"].s.decode() if "data_format" in node.attr else None
    rank = 3 if "Conv3D" in node.op else 2
    geometry = parse(
        rank,
        ints("strides"),
        padding,
        layout,
        ints("dilations"),
        None,
        "Depthwise" in node.op,
    )
    return Convolution(node, STOCK_OPS[node.op], dtype, geometry, data_inputs(node), node, [], [])


def _add_padding(convolution: Convolution, pairs: np.ndarray) -> bool:
    """`pairs` has a row for each dimension of the image."""
    geometry = convolution.geometry
    if geometry.padding == "SAME" or pairs.shape != (geometry.rank + 2, 2) or (pairs < 0).any():
        return False
    if pairs[0].any() or pairs[geometry.channel_axis].any():
        return False
    spatial = np.delete(pairs, [0, geometry.channel_axis], axis=0).ravel()
    total = spatial + np.array(geometry.explicit_paddings or 0)
    convolution.geometry = geometry._replace(
        padding="EXPLICIT", explicit_paddings=tuple(total.tolist())
    )
    return True


def _take_input(
    convolution: Convolution, index: int, captures: dict[str, Any], step: str | None
) -> None:
    convolution.inputs[index] = captures["x"]
    convolution.absorbed.append(captures["node"])
    if step:
        convolution.steps.append(step)


def fold_unit_height(graph: Graph, convolution: Convolution) -> None:
    """Squeeze(conv(ExpandDims(x), ExpandDims(w))), as tf.nn.conv1d writes it, has one dimension."""
    geometry = convolution.geometry
    if convolution.op != FORWARD or geometry.rank != 2 or any(geometry.explicit_paddings[:2]):
        return
    expanded = Op("ExpandDims", anything("x"), constant("axis"))
    image, weights = (expanded(graph, tensor) for tensor in convolution.inputs)
    after = Op("Squeeze", output_of(convolution.node)).match(
        graph, graph.sole_consumer(convolution.node)
    )
    if not image or not weights or not after or "squeeze_dims" not in after["node"].attr:
        return
    squeezed = list(after["node"].attr["squeeze_dims"].list.i)
    axes = [np.ravel(given).tolist() for given in (image["axis"], weights["axis"], squeezed)]
    # Counted from the end, so that it is the height whatever the number of batch dimensions.
    height = -2 if geometry.channels_first else -3
    if axes == [[height], [0], [height]]:
        convolution.geometry = geometry._replace(
            strides=geometry.strides[1:],
            dilations=geometry.dilations[1:],
            explicit_paddings=geometry.explicit_paddings[2:],
        )
        _take_input(convolution, 0, image, None)
        _take_input(convolution, 1, weights, None)
        convolution.take(after["node"])


def fold_dilation(graph: Graph, convolution: Convolution) -> None:
    """BatchToSpaceND(conv(SpaceToBatchND(x))) is a dilated convolution."""
    geometry = convolution.geometry
    if (
        convolution.op != FORWARD
        or geometry.padding != "VALID"
        or {*geometry.strides, *geometry.dilations} != {1}
    ):
        return
    before = Op("SpaceToBatchND", anything("x"), constant("block"), constant("pads"))(
        graph, convolution.inputs[0]
    )
    after = Op(
        "BatchToSpaceND", output_of(convolution.last), constant("block"), constant("crops")
    ).match(graph, graph.sole_consumer(convolution.last))
    if not before or not after or not np.array_equal(before["block"], after["block"]):
        return
    block, count = np.ones(geometry.rank + 2, int), before["block"].size
    if count >= block.size or {before["pads"].shape, after["crops"].shape} != {(count, 2)}:
        return
    pairs = np.zeros((block.size, 2), int)
    block[1 : 1 + count], pairs[1 : 1 + count] = before["block"], before["pads"] - after["crops"]
    if block[geometry.channel_axis] == 1 and _add_padding(convolution, pairs):
        dilations = np.delete(block, [0, geometry.channel_axis])
        convolution.geometry = convolution.geometry._replace(dilations=tuple(dilations.tolist()))
        _take_input(convolution, 0, before, "dilation")
        convolution.take(after["node"])


def fold_padding(graph: Graph, convolution: Convolution) -> None:
    """conv(Pad(x)) pads by itself."""
    if convolution.op == BACKPROP_INPUT:
        return
    for pattern in (
        Op("Pad", anything("x"), constant("pairs")),
        Op("PadV2", anything("x"), constant("pairs"), scalar(equal_to=0)),
    ):
        if (pad := pattern(graph, convolution.inputs[0])) and _add_padding(
            convolution, pad["pairs"]
        ):
            _take_input(convolution, 0, pad, "pad")
            return


def narrow_integers(graph: Graph, convolution: Convolution) -> None:
    """conv(int32(x), int32(w)) runs on x and w if they are int8."""
    widened = Op("Cast", anything("x"), SrcT=tf.int8, DstT=tf.int32)
    casts = [widened(graph, tensor) for tensor in convolution.inputs]
    if convolution.op == FORWARD and all(casts):
        convolution.dtype = tf.int8
        for index, cast in enumerate(casts):
            _take_input(convolution, index, cast or {}, "int8" if index else None)
