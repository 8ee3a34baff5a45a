"""Takes the ops after a forward convolution into its epilogue.

The epilogue is convert(activation(conv * factors + addends)). Nodes carry no shapes, so a bias is
not told from a side input here: the kernel does that, and is right however the terms broadcast.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_convxla._rewriter.convolution import Convolution
from tf_convxla._rewriter.graph import Graph, Node, Tensor, data_inputs, node_name
from tf_convxla._rewriter.patterns import Captures, Op, Pattern, anything, output_of, scalar

_ACTIVATIONS = {"Relu": "relu", "Relu6": "relu6", "LeakyRelu": "leaky_relu", "Elu": "elu"}
_FUSED_BATCH_NORMS = "FusedBatchNorm|FusedBatchNormV2|FusedBatchNormV3"
_X, _Y = anything("x"), anything("y")


@dataclasses.dataclass
class _Addend:
    tensor: Tensor
    dtype: tf.DType
    weight: float = 1.0


def _text(node: Node, name: str, default: str) -> str:
    return str(node.attr[name].s.decode()) if name in node.attr else default


class Fusion:
    """Follows one convolution's value for as long as it has a single use that fits."""

    def __init__(self, graph: Graph, convolution: Convolution, claimed: set[str]) -> None:
        self._graph, self._convolution = graph, convolution
        self._claimed = claimed  # Nodes that belong to some convolution.
        self._quantized = convolution.dtype == tf.int8
        self._dtype = tf.int32 if self._quantized else convolution.dtype
        self._factors: list[Tensor] = []
        self._addends: list[_Addend] = []
        self._attributes: dict[str, Any] = {}
        self._may_have_grown = False  # Whether broadcasting may have added dimensions.

    def grow(self) -> str:
        """Returns why it stops where it does."""
        if self._quantized and self._take(
            lambda value: Op("Cast", value, DstT=tf.float32), "to float"
        ):
            self._dtype = tf.float32
        if self._dtype.is_floating:
            while (
                self._take(lambda value: Op("Identity", value))
                or self._add()
                or self._scale()
                or self._batch_norm()
            ):
                pass
            self._activate()
        if self._quantized:
            self._quantize()
        last = self._convolution.last
        users = sorted({node.op for node in self._graph.consumers(last)} - {"_Retval"})
        if self._attributes or not users:
            return ""
        if (user := self._graph.sole_consumer(last)) is None:
            return f"its result is shared, fetched or on another device ({', '.join(users)})"
        return (
            f"{user.op} belongs to another convolution"
            if user.name in self._claimed
            else f"{user.op} does not fuse"
        )

    def _next(self, after: Node, pattern: Callable[[Pattern], Op]) -> Captures | None:
        node = self._graph.sole_consumer(after)
        if node is None or node.name in self._claimed:
            return None
        return pattern(output_of(after)).match(self._graph, node)

    def _peek(self, pattern: Callable[[Pattern], Op]) -> Captures | None:
        return self._next(self._convolution.last, pattern)

    def _accept(self, node: Node, step: str | None) -> bool:
        self._claimed.add(node.name)
        self._convolution.take(node, step)
        return True

    def _take(self, pattern: Callable[[Pattern], Op], step: str | None = None) -> Captures | None:
        if found := self._peek(pattern):
            self._accept(found["node"], step)
        return found

    def _emit(self, op: str, *inputs: Tensor) -> Tensor:
        return self._graph.add(self._convolution.last, op, inputs, T=self._dtype)

    def _along_features(self, vector: Tensor, node: Node) -> Tensor:
        if not _text(node, "data_format", "NHWC").startswith("NC"):
            return vector
        sizes = [-1] + [1] * self._convolution.geometry.rank
        shape = self._graph.add_constant(node, sizes, tf.int32, after=vector)
        return self._graph.add(node, "Reshape", [vector, shape], T=self._dtype, Tshape=tf.int32)

    def _knows_feature_axis(self, node: Node) -> bool:
        return not (self._may_have_grown and _text(node, "data_format", "NHWC").startswith("NC"))

    def _add(self) -> bool:
        if found := self._take(lambda value: Op("Add|AddV2", value, _X), "add"):
            self._addends.append(_Addend(found["x"], self._dtype))
        elif found := self._take(lambda value: Op("Sub", value, _X), "subtract"):
            self._addends.append(_Addend(found["x"], self._dtype, -1.0))
        elif (
            found := self._peek(lambda value: Op("BiasAdd", value, _X))
        ) and self._knows_feature_axis(found["node"]):
            self._addends.append(
                _Addend(self._along_features(found["x"], found["node"]), self._dtype)
            )
            return self._accept(found["node"], "bias")
        else:
            return self._add_n()
        self._may_have_grown = True
        return True

    def _add_n(self) -> bool:
        last = self._convolution.last
        node = self._graph.sole_consumer(last)
        if (
            node is None
            or node.op != "AddN"
            or node.name in self._claimed
            or len(data_inputs(node)) > 3
        ):
            return False
        self._addends += [
            _Addend(x, self._dtype) for x in data_inputs(node) if node_name(x) != last.name
        ]
        return self._accept(node, "add")

    def _multiply(self, factor: Tensor) -> None:
        """(conv + a) * f is conv * f + a * f."""
        self._factors.append(factor)
        for addend in self._addends:
            addend.tensor = self._emit("Mul", addend.tensor, factor)

    def _scale(self) -> bool:
        # Multiplying out could tip the rounding of an int8 result, or overflow float16.
        if self._addends and (self._quantized or self._dtype == tf.float16):
            return False
        found = self._take(lambda value: Op("Mul", value, _X), "scale")
        if not found:
            return False
        self._multiply(found["x"])
        if scalar()(self._graph, found["x"]) is None:
            self._may_have_grown = True
            if self._is_inverse_deviation(found["x"]):
                self._convolution.steps[-1] = "batch norm"
                if shift := self._take(lambda value: Op("Add|AddV2", value, _X)):
                    self._addends.append(_Addend(shift["x"], self._dtype))
        return True

    def _is_inverse_deviation(self, tensor: Tensor) -> bool:
        return any(
            pattern(self._graph, tensor)
            for pattern in (Op("Rsqrt", _X), Op("Mul", Op("Rsqrt", _X), _Y))
        )

    def _batch_norm(self) -> bool:
        """The single op that TensorFlow's own Keras saved."""
        names = ("gamma", "beta", "mean", "variance")
        found = self._peek(
            lambda value: Op(_FUSED_BATCH_NORMS, value, *map(anything, names), T=tf.float32)
        )
        if not found or not self._knows_feature_axis(node := found["node"]):
            return False
        if (
            "is_training" not in node.attr
            or node.attr["is_training"].b
            or not self._graph.only_first_output_is_used(node)
        ):
            return False
        epsilon = node.attr["epsilon"].f if "epsilon" in node.attr else 1e-4
        variance = self._emit(
            "AddV2",
            found["variance"],
            self._graph.add_constant(node, epsilon, tf.float32, found["variance"]),
        )
        factor = self._emit("Mul", self._emit("Rsqrt", variance), found["gamma"])
        shift = self._emit("Sub", found["beta"], self._emit("Mul", found["mean"], factor))
        self._multiply(self._along_features(factor, node))
        self._addends.append(_Addend(self._along_features(shift, node), self._dtype))
        return self._accept(node, "batch norm")

    def _activate(self) -> None:
        if found := self._take(lambda value: Op("|".join(_ACTIVATIONS), value)):
            node = found["node"]
            self._attributes["activation"] = _ACTIVATIONS[node.op]
            if "alpha" in node.attr:
                self._attributes["negative_slope"] = node.attr["alpha"].f
        elif self._take(lambda value: Op("Maximum", value, scalar(equal_to=0))):
            self._attributes["activation"] = "relu"
        else:
            return
        self._convolution.steps.append(self._attributes["activation"])

    def _quantize(self) -> None:
        """A clamp to int8's range, with or without rounding, and then a cast to it."""
        low, high = scalar(equal_to=-128), scalar(equal_to=127)
        steps: list[tuple[set[str], Callable[[Pattern], Op]]] = [
            ({"low"}, lambda value: Op("Maximum", value, low)),
            ({"high"}, lambda value: Op("Minimum", value, high)),
            ({"low", "high"}, lambda value: Op("ClipByValue", value, low, high)),
            ({"round"}, lambda value: Op("Round|Rint", value)),
        ]
        done = {"low"} if self._attributes.get("activation") in ("relu", "relu6") else set()
        chain = [self._convolution.last]
        while step := next(
            ((does, found) for does, rule in steps if (found := self._next(chain[-1], rule))), None
        ):
            done |= step[0]
            chain.append(step[1]["node"])
        cast = self._next(chain[-1], lambda value: Op("Cast", value, DstT=tf.int8))
        if cast and done >= {"low", "high"}:
            for node in chain[1:]:
                self._accept(node, None)
            self._accept(cast["node"], "to int8")
            self._attributes.update(
                out_type=tf.int8, rounding="nearest_even" if "round" in done else "truncate"
            )

    def _expand(self, addend: _Addend, depth: int = 0) -> list[_Addend]:
        """Takes in what only this convolution uses of a sum, constant multiple or int8 cast."""
        graph = self._graph
        node = graph.producer(addend.tensor)
        if (
            node is None
            or depth > 3
            or node.name in self._claimed
            or graph.sole_consumer(node) is None
        ):
            return [addend]
        parts: list[_Addend] = []
        if found := Op("Add|AddV2|BiasAdd", _X, _Y).match(graph, node):
            if not _text(node, "data_format", "NHWC").startswith("NC"):
                parts = [dataclasses.replace(addend, tensor=found[name]) for name in "xy"]
        elif found := Op("Mul", _X, scalar()).match(graph, node):
            weight = addend.weight * found["scalar"]
            if self._dtype != tf.float64 or weight == float(
                np.float32(weight)
            ):  # Weights are float32.
                parts = [_Addend(found["x"], addend.dtype, weight)]
        elif self._quantized and (found := Op("Cast", _X, SrcT=tf.int8).match(graph, node)):
            parts = [_Addend(found["x"], tf.int8, addend.weight)]
        if not parts:
            return [addend]
        self._claimed.add(node.name)
        self._convolution.absorbed.append(node)
        return [
            leaf
            for part in parts
            for leaf in (self._expand(part, depth + 1) if part.dtype.is_floating else [part])
        ]

    def write(self) -> bool:
        """Call it once every convolution has grown. False if there is no epilogue to write."""
        convolution = self._convolution
        if not (self._quantized or self._factors or self._addends or self._attributes):
            return False
        addends = [leaf for addend in self._addends for leaf in self._expand(addend)]
        self._graph.replace(
            convolution.last,
            "ConvxlaRewrittenConv",
            [*convolution.inputs, *self._factors, *(addend.tensor for addend in addends)],
            convolution.absorbed,
            Tfactors=[self._dtype] * len(self._factors),
            Taddends=[addend.dtype for addend in addends],
            weights=[addend.weight for addend in addends],
            **convolution.attributes(),
            **{"out_type": self._dtype, **self._attributes},
        )
        return True
