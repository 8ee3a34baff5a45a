"""One editable view of the nodes of a GraphDef or of a FunctionDef."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

Node: TypeAlias = Any  # A NodeDef.
# A tensor as a node's input names it: "node" or "node:1" in a graph, and "argument" or
# "node:output_name:0" in a function.
Tensor: TypeAlias = str

_OUTPUT_NAMES = {
    "Mul": "z",
    "AddV2": "z",
    "Sub": "z",
    "Rsqrt": "y",
}  # The rest call theirs "output".


def node_name(tensor: Tensor) -> str:
    return tensor.lstrip("^").partition(":")[0]


def data_inputs(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def set_attributes(node: Node, **values: Any) -> None:
    for name, value in values.items():
        attribute = node.attr[name]
        if isinstance(value, tf.DType):
            attribute.type = value.as_datatype_enum
        elif isinstance(value, list | tuple):
            attribute.list.SetInParent()
            for item in value:
                if isinstance(item, tf.DType):
                    attribute.list.type.append(item.as_datatype_enum)
                else:
                    (attribute.list.f if isinstance(item, float) else attribute.list.i).append(item)
        elif isinstance(value, str):
            attribute.s = value.encode()
        else:
            setattr(attribute, {bool: "b", float: "f"}[type(value)], value)


class Graph:
    """Matching sees the graph as it was given; `commit()` applies the edits."""

    def __init__(self, nodes: Any, function: Any = None) -> None:
        self._field = nodes
        self._function = function
        self.nodes: dict[str, Node] = {node.name: node for node in nodes}
        self._consumers: dict[str, list[Node]] = collections.defaultdict(list)
        # Nodes that something refers to other than by reading their value.
        self._pinned: set[str] = set()
        if function is not None:
            self._pinned.update(
                map(node_name, [*function.ret.values(), *function.control_ret.values()])
            )
        for node in nodes:
            for tensor in node.input:
                if tensor.startswith("^"):
                    self._pinned.add(tensor[1:])
                else:
                    self._consumers[node_name(tensor)].append(node)
            if "_class" in node.attr:
                self._pinned.update(
                    group.decode().removeprefix("loc:@") for group in node.attr["_class"].list.s
                )
        self._added: dict[str, Node] = {}
        self._replaced: dict[str, Node] = {}
        self._removed: set[str] = set()

    def producer(self, tensor: Tensor) -> Node | None:
        """None for a function's argument."""
        if self._function is not None and ":" not in tensor:
            return None
        return self.nodes.get(node_name(tensor))

    def consumers(self, node: Node) -> list[Node]:
        return self._consumers.get(node.name, [])

    def sole_consumer(self, node: Node) -> Node | None:
        """The one use of a node, if it has no other, is not fetched and is placed alike."""
        consumers = self.consumers(node)
        if len(consumers) != 1 or node.name in self._pinned or consumers[0].device != node.device:
            return None
        return consumers[0]

    def only_first_output_is_used(self, node: Node) -> bool:
        returned = [] if self._function is None else self._function.ret.values()
        uses = [*returned, *(tensor for user in self.consumers(node) for tensor in user.input)]
        ports = {tensor.partition(":")[2] for tensor in uses if node_name(tensor) == node.name}
        return ports <= {"", "0", "y:0"}

    def constant(self, tensor: Tensor, most_elements: int = 16) -> np.ndarray | None:
        node = self.producer(tensor)
        if node is None or node.op != "Const":
            return None
        value = node.attr["value"].tensor
        return (
            tf.make_ndarray(value)
            if tf.TensorShape(value.tensor_shape).num_elements() <= most_elements
            else None
        )

    def _output(self, node: Node) -> Tensor:
        return str(
            node.name
            if self._function is None
            else f"{node.name}:{_OUTPUT_NAMES.get(node.op, 'output')}:0"
        )

    def add(self, beside: Node, op: str, inputs: Iterable[Tensor], **attributes: Any) -> Tensor:
        name = f"{beside.name}/convxla_{len(self._added)}"
        while name in self.nodes:
            name += "_"
        node = self._added[name] = tf.compat.v1.NodeDef(
            name=name, op=op, input=inputs, device=beside.device
        )
        set_attributes(node, **attributes)
        return self._output(node)

    def add_constant(self, beside: Node, value: Any, dtype: tf.DType, after: Tensor) -> Tensor:
        """A constant in the same loop frame as the tensor `after`."""
        anchor = [f"^{node_name(after)}"] if self._function is None else []
        tensor = self.add(beside, "Const", anchor, dtype=dtype)
        self._added[node_name(tensor)].attr["value"].tensor.CopyFrom(
            tf.make_tensor_proto(value, dtype)
        )
        return tensor

    def replace(
        self, last: Node, op: str, inputs: list[Tensor], absorbed: list[Node], **attributes: Any
    ) -> None:
        """Puts a new op under the name of `last`, with the control inputs of all that it stands for."""
        controls = [
            tensor for node in (*absorbed, last) for tensor in node.input if tensor.startswith("^")
        ]
        node = tf.compat.v1.NodeDef(
            name=last.name, op=op, input=[*inputs, *dict.fromkeys(controls)], device=last.device
        )
        for name, value in last.attr.items():
            if (
                name.startswith("_") and name != "_kernel"
            ):  # That one picks among the old op's kernels.
                node.attr[name].CopyFrom(value)
        set_attributes(node, **attributes)
        self._replaced[last.name] = node
        # What others still use stays, and so does all that it is computed from.
        gone = {last.name}
        pending = [other for other in absorbed if self.sole_consumer(other) is not None]
        while found := [other for other in pending if self.consumers(other)[0].name in gone]:
            gone.update(other.name for other in found)
            pending = [other for other in pending if other.name not in gone]
        self._removed |= gone - {last.name}

    def commit(self) -> bool:
        """Returns whether anything changed."""
        if not self._replaced:
            return False
        for name, node in self._replaced.items():
            self.nodes[name].CopyFrom(node)
        self._field.extend(self._added.values())
        if self._function is not None:
            # The new ops may call their output something else than the old ones did.
            def renamed(tensor: Tensor) -> Tensor:
                node = self._replaced.get(tensor.partition(":")[0]) if ":" in tensor else None
                return tensor if node is None else self._output(node)

            for node in self._field:
                node.input[:] = map(renamed, list(node.input))
            for name, tensor in list(self._function.ret.items()):
                self._function.ret[name] = renamed(tensor)
        self._field.sort(key=lambda node: node.name in self._removed)
        del self._field[len(self._field) - len(self._removed) :]
        return True
