"""A Keras model as one list of calls, with its nested models opened up."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
from keras.src.models.functional import Functional


@dataclasses.dataclass(eq=False)
class Value:
    shape: tuple[int | None, ...]
    dtype: str
    producer: Call | None = None
    users: list[Call] = dataclasses.field(default_factory=list)
    is_result: bool = False

    def sole_user(self) -> Call | None:
        return self.users[0] if len(self.users) == 1 and not self.is_result else None


@dataclasses.dataclass(eq=False)
class Call:
    operation: Any  # A layer, or one of keras.ops.
    arguments: tuple[Any, dict[str, Any]]  # With Values for tensors.
    outputs: list[Value] = dataclasses.field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        return [leaf for leaf in keras.tree.flatten(self.arguments) if isinstance(leaf, Value)]

    def apply(self, operation: Any, tensor_of: Callable[[Value], Any]) -> list[Any]:
        args, kwargs = keras.tree.map_structure(
            lambda leaf: tensor_of(leaf) if isinstance(leaf, Value) else leaf, self.arguments
        )
        return keras.tree.flatten(operation(*args, **kwargs))


def _graph_of(model: Any) -> Functional | None:
    if type(model).call is keras.Sequential.call:
        return model._functional
    return model if type(model).call is Functional.call else None


class Network:
    def __init__(self, model: Any) -> None:
        """Raises ValueError for a model that has no graph."""
        graph = _graph_of(model)
        if graph is None:
            raise ValueError(
                f"quantize() cannot walk {model.name}: it needs a functional model, or a "
                "Sequential one that starts with keras.Input. For a subclassed model, call its "
                "layers on a keras.Input and make a keras.Model of that."
            )
        self.graph = graph
        self.calls: list[Call] = []
        self.inputs = [Value(x.shape, x.dtype) for x in graph.inputs]
        self.outputs = self._add(graph, self.inputs)
        for value in self.outputs:
            value.is_result = True

    def _add(self, graph: Functional, inputs: Sequence[Value]) -> list[Value]:
        values = {id(x): value for x, value in zip(graph.inputs, inputs, strict=True)}
        for _, nodes in sorted(graph._nodes_by_depth.items(), reverse=True):
            for node in nodes:
                if node.operation and not node.is_input:
                    outputs = self._add_call(node, *node.arguments.fill_in(values))
                    values.update(zip(map(id, node.outputs), outputs, strict=True))
        return [values[id(y)] for y in graph.outputs]

    def _add_call(self, node: Any, args: Any, kwargs: dict[str, Any]) -> list[Value]:
        if args and (inner := _graph_of(node.operation)):
            return self._add(inner, keras.tree.flatten(args[0]))
        kwargs = {key: value for key, value in kwargs.items() if key != "training"}
        call = Call(node.operation, (args, kwargs))
        call.outputs = [Value(y.shape, y.dtype, call) for y in node.outputs]
        for value in call.inputs:
            value.users.append(call)
        self.calls.append(call)
        return call.outputs

    def run(
        self, inputs: Sequence[Any], changes: Mapping[Value, Callable[[Any], Any]] | None = None
    ) -> Iterator[tuple[Value, Any]]:
        """Each value in inference, in their order. It holds none past its last use.

        Later calls see a value through its function in `changes`.
        """

        def changed(value: Value) -> Any:
            return (
                changes[value](tensors[value]) if changes and value in changes else tensors[value]
            )

        tensors = dict(zip(self.inputs, inputs, strict=True))
        yield from tensors.items()
        uses: collections.Counter[Value] = collections.Counter()
        for call in self.calls:
            outputs = call.apply(call.operation, changed)
            for value, tensor in zip(call.outputs, outputs, strict=True):
                tensors[value] = tensor
                yield value, tensor
            for value in call.inputs:
                uses[value] += 1
                if uses[value] == len(value.users):
                    del tensors[value]
