"""A small matcher for trees of ops.

A pattern is called with a value, and gives what it captured, or None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tf_convxla._rewriter.graph import Node, Value

Captures: TypeAlias = dict[str, Any]
Pattern: TypeAlias = Callable[[Value], Captures | None]


def anything(name: str) -> Pattern:
    return lambda value: {name: value}


def output_of(node: Node) -> Pattern:
    return lambda value: {} if value.node is node else None


def constant(name: str) -> Pattern:
    return lambda value: None if (array := value.constant()) is None else {name: array}


def zero(value: Value) -> Captures | None:
    return {} if value.scalar() == 0 else None


class Op:
    """A node of that op, whose inputs match and whose type attributes are as given.

    It has no other attribute at an unusual value but T and those that the rule `knows`.
    """

    def __init__(
        self, op: str, *inputs: Pattern, knows: Sequence[str] = (), **types: tf.DType
    ) -> None:
        self._op, self._inputs, self._types = op, inputs, types
        self._known = ("T", *knows, *types)

    def __call__(self, value: Value) -> Captures | None:
        return self.match(value.node)

    def match(self, node: Node | None) -> Captures | None:
        """The captures, with the node itself as "node"."""
        if node is None or node.op != self._op or len(node.inputs) != len(self._inputs):
            return None
        if any(node.get(name) != dtype.as_datatype_enum for name, dtype in self._types.items()):
            return None
        if not node.may_be_taken(*self._known):
            return None
        captures: dict[str, Any] = {}
        for pattern, value in zip(self._inputs, node.inputs, strict=True):
            if (found := pattern(value)) is None:
                return None
            captures |= found
        return captures | {"node": node}
