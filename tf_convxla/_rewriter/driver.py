"""Applies the rules to a graph and to every function that it calls."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_convxla._rewriter import convolution as rules
from tf_convxla._rewriter.fusion import Fusion
from tf_convxla._rewriter.graph import Graph, Node

_GENERAL_OPS = ("XlaConv", "XlaConvV2")


@dataclasses.dataclass(frozen=True)
class Finding:
    """What became of one convolution."""

    name: str
    op: str
    rewritten: bool
    fused: tuple[str, ...] = ()
    reason: str = ""  # Why it, or what follows it, was left alone.


@dataclasses.dataclass(frozen=True)
class Placement:
    default_device: str  # Where a convolution with no device of its own goes: "CPU", "GPU", ...
    use_gpu: bool


def _function_references(node: Node) -> Iterator[Any]:
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func
        elif value.HasField("list"):
            yield from value.list.func


def _device_type(node: Node, default: str) -> str:
    return str(
        (node.device and tf.DeviceSpec.from_string(node.device).device_type) or default
    ).removeprefix("XLA_")


class Rewriter:
    """Rewrites a GraphDef in place. A function that changes is copied under a new name."""

    def __init__(self, definition: Any, placement: Placement) -> None:
        self._definition, self._placement = definition, placement
        self._functions = {
            function.signature.name: function for function in definition.library.function
        }
        self._new_names: dict[tuple[str, str], str] = {}
        self.findings: list[Finding] = []

    def run(self, fetches_are_known: bool) -> bool:
        """Returns whether anything changed.

        A session may later feed or fetch any tensor of its graph, so there nothing can be fused.
        """
        return self._rewrite(
            self._definition.node, None, self._placement.default_device, fetches_are_known
        )

    def _callee(self, name: str, device: str) -> str:
        if (name, device) not in self._new_names:
            self._new_names[name, device] = name  # In case it calls itself.
            function = type(self._functions[name])()
            function.CopyFrom(self._functions[name])
            if self._rewrite(function.node_def, function, device, True):
                digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
                function.signature.name = self._new_names[name, device] = (
                    f"{name}_convxla_{digest[:12]}"
                )
                self._definition.library.function.append(function)
        return self._new_names[name, device]

    def _redirect_calls(self, node: Node, default_device: str) -> bool:
        # This op differentiates its function's body, which our fused op has no gradient for.
        if node.op == "SymbolicGradient":
            return False
        changed = False
        calls = [(node, "op")] + [(reference, "name") for reference in _function_references(node)]
        for holder, field in calls:
            if (name := getattr(holder, field)) in self._functions:
                setattr(holder, field, self._callee(name, _device_type(node, default_device)))
                changed |= getattr(holder, field) != name
        return changed

    def _read(self, node: Node, device: str) -> rules.Convolution:
        if device == "GPU" and not self._placement.use_gpu:
            raise ValueError("it would run on a GPU, and enable() was not given gpu=True")
        if device not in ("CPU", "GPU"):
            raise ValueError(f"it would run on a {device}")
        convolution = rules.read(node)
        if device == "GPU" and convolution.dtype == tf.int32:
            raise ValueError("there is no int32 convolution for GPUs")
        return convolution

    def _rewrite(self, nodes: Any, function: Any, default_device: str, may_fuse: bool) -> bool:
        changed = False
        for node in nodes:
            changed |= self._redirect_calls(node, default_device)
            if node.op in _GENERAL_OPS:
                on_cpu = self._placement.default_device == "CPU"
                reason = (
                    "left to the HLO rewriter"
                    if on_cpu
                    else "the HLO rewriter is off where there is a GPU"
                )
                self.findings.append(Finding(node.name, node.op, on_cpu, reason=reason))
                changed |= on_cpu  # A new name makes XLA compile it again.
        stock = [node for node in nodes if node.op in rules.STOCK_OPS]
        if not stock:
            return changed

        graph = Graph(nodes, function)
        claimed: set[str] = set()
        found: list[tuple[rules.Convolution, Fusion | None, str]] = []
        for node in stock:
            device = _device_type(node, default_device)
            try:
                convolution = self._read(node, device)
            except ValueError as error:
                self.findings.append(Finding(node.name, node.op, False, reason=str(error)))
                continue
            fusion, reason = None, ""
            if may_fuse:
                rules.fold_unit_height(graph, convolution)
                rules.fold_dilation(graph, convolution)
                rules.fold_padding(graph, convolution)
            if may_fuse and convolution.op == rules.FORWARD and device == "CPU":
                rules.narrow_integers(graph, convolution)
                fusion = Fusion(graph, convolution, claimed)
                reason = fusion.grow()
            found.append((convolution, fusion, reason))
        for convolution, fusion, reason in found:
            if fusion is None or not fusion.write():
                graph.replace(
                    convolution.last,
                    convolution.op,
                    convolution.inputs,
                    convolution.absorbed,
                    **convolution.attributes(),
                )
            node = convolution.node
            self.findings.append(
                Finding(node.name, node.op, True, tuple(convolution.steps), reason)
            )
        return graph.commit() or changed
