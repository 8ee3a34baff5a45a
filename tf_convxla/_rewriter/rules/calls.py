"""Takes away what stands between a convolution and the ops after it, and computes nothing."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_convxla._rewriter.graph import Graph, Node, Value
from tf_convxla._rewriter.rules.convolution import STOCK_OPS

_PLAIN_OPS = {
    *STOCK_OPS,
    *("Const", "ExpandDims", "Identity", "NoOp", "ReadVariableOp", "Shape", "ShapeN", "Squeeze"),
}


def _inline(graph: Graph, call: Node, function: Any) -> None:
    """The function has no effects, so its own control edges order nothing."""
    arguments = {a.name: x for a, x in zip(function.signature.input_arg, call.inputs, strict=True)}
    definitions = {definition.name: definition for definition in function.node_def}
    nodes: dict[str, Node] = {}

    def add(name: str, op: str, inputs: list[Value], **attributes: Any) -> Node:
        node = graph.add(
            call, graph.new_name(f"{call.name}/{name}"), op, inputs, [call], **attributes
        )
        node.is_spare = True
        return node

    # A node with no inputs is to be in the call's loop frame, and in its branch.
    anchor = add("input", "Identity", call.inputs[:1], T=tf.as_dtype(call.get("Tin")[0]))

    def value_of(text: str) -> Value:
        if text in arguments:
            return arguments[text]
        name, _, output = text.split(":")
        definition = definitions[name]
        if name not in nodes:
            inputs = [value_of(text) for text in definition.input if text[0] != "^"]
            if definition.op == "Identity":
                return inputs[0]
            node = nodes[name] = add(name, definition.op, inputs)
            node.definition.MergeFrom(tf.compat.v1.NodeDef(attr=definition.attr))
            node.controls += [] if inputs else [anchor]
        return Value(nodes[name], int(output))

    for output, result in enumerate(function.signature.output_arg):
        value = value_of(function.ret[result.name])
        graph.redirect(Value(call, output), value)
        value.node.shapes = value.node.shapes or [Value(call, output).shape]
    done = add("done", "NoOp", [])
    done.controls += [anchor, *(node for node in nodes.values() if node.op == "ReadVariableOp")]
    graph.hand_over(call, done)


def inline_compiled_convolutions(graph: Graph) -> None:
    """On CPU, Keras compiles a grouped or channels-first convolution, as only XLA can run it."""
    for node in graph.nodes:
        if not node.op.endswith("PartitionedCall") or not node.inputs or node.device_type != "CPU":
            continue
        function = graph.functions.get(node.get("f").name)
        if function is None or not node.get("_XlaMustCompile"):
            continue
        # The last three say how TensorFlow would run the function, and not what it computes.
        if not node.may_be_taken("Tin", "Tout", "f", "config", "config_proto", "executor_type"):
            continue
        if all(inner.op in _PLAIN_OPS for inner in function.node_def):
            _inline(graph, node, function)


def bypass_custom_gradients(graph: Graph) -> None:
    """tf.custom_gradient ties a result to its arguments, as in tf.nn.silu, for the gradient."""
    for node in graph.nodes:
        is_tie = node.op == "IdentityN" and "_gradient_op_type" in node.attr
        if is_tie and node.may_be_taken("T") and not node.controls and not node.is_awaited:
            for output, value in enumerate(node.inputs):
                graph.redirect(Value(node, output), value)
            node.is_spare = True
