"""A small matcher for trees of ops.

A pattern is called with the graph and a tensor, and gives what it captured, or None.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tf_convxla._rewriter.graph import Graph, Node, Tensor, data_inputs, node_name

Captures: TypeAlias = dict[str, Any]
Pattern: TypeAlias = Callable[[Graph, Tensor], Captures | None]

_COMMUTATIVE = {"Add", "AddV2", "Mul", "Maximum", "Minimum"}


def anything(name: str) -> Pattern:
    return lambda graph, tensor: {name: tensor}


def output_of(node: Node) -> Pattern:
    return lambda graph, tensor: (
        {} if node_name(tensor) == node.name and graph.producer(tensor) is not None else None
    )


def constant(name: str) -> Pattern:
    return lambda graph, tensor: (
        None if (value := graph.constant(tensor)) is None else {name: value}
    )


def scalar(name: str = "scalar", equal_to: float | None = None) -> Pattern:
    def pattern(graph: Graph, tensor: Tensor) -> Captures | None:
        value = graph.constant(tensor, 1)
        if value is None or value.ndim or equal_to not in (None, float(value)):
            return None
        return {name: float(value)}

    return pattern


class Op:
    """A node of one of the ops ("Add|AddV2"), whose inputs match and whose type attributes are as given."""

    def __init__(self, ops: str, *inputs: Pattern, **types: tf.DType) -> None:
        self._ops, self._inputs, self._types = ops.split("|"), inputs, types

    def __call__(self, graph: Graph, tensor: Tensor) -> Captures | None:
        return self.match(graph, graph.producer(tensor))

    def match(self, graph: Graph, node: Node | None) -> Captures | None:
        """The captures, with the node itself as "node"."""
        if node is None or node.op not in self._ops:
            return None
        inputs = data_inputs(node)
        if len(inputs) != len(self._inputs) or any(
            node.attr[name].type != dtype.as_datatype_enum for name, dtype in self._types.items()
        ):
            return None
        for order in (inputs, inputs[::-1]) if node.op in _COMMUTATIVE else (inputs,):
            found = [
                pattern(graph, tensor) for pattern, tensor in zip(self._inputs, order, strict=True)
            ]
            if None not in found:
                return {k: v for captures in found for k, v in (captures or {}).items()} | {
                    "node": node
                }
        return None
