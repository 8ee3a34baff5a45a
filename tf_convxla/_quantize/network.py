"""A Keras model as one list of calls, with its nested models opened up."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras.src.models.functional import Functional
from keras.src.ops.core import Cast
from keras.src.ops.numpy import ExpandDims, Squeeze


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

    @property
    def trains(self) -> bool:
        """Whether it is given training=True even in predict()."""
        return bool(self.arguments[1].get("training"))

    def run(self, tensor_of: Callable[[Value], Any]) -> list[Any]:
        """As in predict(), but no variable changes, not even a moving statistic or a seed."""
        operation = self.operation
        if isinstance(operation, keras.Layer):
            operation = functools.partial(operation, training=False)
        with keras.StatelessScope():
            return self.apply(operation, tensor_of)

    def apply(self, operation: Any, tensor_of: Callable[[Value], Any]) -> list[Any]:
        args, kwargs = keras.tree.map_structure(
            lambda leaf: tensor_of(leaf) if isinstance(leaf, Value) else leaf, self.arguments
        )
        return keras.tree.flatten(operation(*args, **kwargs))


def _graph_of(model: Any) -> Functional | None:
    if type(model).call is keras.Sequential.call:
        return model._functional
    return model if type(model).call is Functional.call else None


def _in_order_of_inputs(graph: Functional, given: Any) -> list[Value]:
    """Keras matches a dict to inputs by its keys or else their names, and ignores other keys."""
    struct = graph._inputs_struct
    if not isinstance(given, dict):
        return keras.tree.flatten(given)
    if not isinstance(struct, dict):
        return [given[x.name] for x in graph.inputs]
    paths = keras.tree.flatten_with_path(struct)
    tree: Any = given
    return [functools.reduce(operator.getitem, path, tree) for path, _ in paths]


@functools.cache
def _training_carries_on() -> bool:
    """Whether this Keras goes on giving one layer's `training` to the layers that run after it."""
    x = keras.Input([1], name="x")
    y = keras.layers.Identity(name="first")(x, training=True)
    y = keras.layers.GaussianNoise(1, seed=1, name="second")(y)
    return bool(keras.Model(x, y, name="probe")(np.zeros((1, 1)), training=False))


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
        self._training = False  # What a layer gets that is not given its own.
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
        given, outer = kwargs.get("training"), self._training
        if given is not None:
            self._training = bool(given)
        if args and (inner := _graph_of(node.operation)):
            values = _in_order_of_inputs(inner, args[0])
            outputs = self._add(inner, list(map(self._as_input, values, inner.inputs)))
        else:
            if self._training and isinstance(node.operation, keras.Layer):
                kwargs = {**kwargs, "training": True}
            outputs = self._append(Call(node.operation, (args, kwargs)), node.outputs)
        if self._training != outer and not _training_carries_on():
            self._training = outer
        return outputs

    def _append(self, call: Call, results: Sequence[Any]) -> list[Value]:
        call.outputs = [Value(y.shape, y.dtype, call) for y in results]
        for value in call.inputs:
            value.users.append(call)
        self.calls.append(call)
        return call.outputs

    def _as_input(self, value: Value, wanted: Any) -> Value:
        """A model casts what it is given, and adds or drops a last dimension of size 1."""
        operations: list[Any] = []
        floats = all(map(keras.backend.is_float_dtype, (value.dtype, wanted.dtype)))
        if value.dtype != wanted.dtype and not floats:  # Layers cast between floats themselves.
            operations.append(Cast(wanted.dtype))
        if len(value.shape) != len(wanted.shape):
            operations.append((Squeeze if len(value.shape) > len(wanted.shape) else ExpandDims)(-1))
        for operation in operations:
            result = operation.compute_output_spec(keras.KerasTensor(value.shape, value.dtype))
            (value,) = self._append(Call(operation, ((value,), {})), [result])
        return value

    def run(
        self, inputs: Sequence[Any], changes: Mapping[Value, Callable[[Any], Any]] | None = None
    ) -> Iterator[tuple[Value, Any]]:
        """Each value as predict() has it, in their order. It holds none past its last use.

        A value that is in `changes` goes through its function first.
        """
        tensors: dict[Value, Any] = {}
        uses: collections.Counter[Value] = collections.Counter()

        def produce(values: Sequence[Value], exact: Sequence[Any]) -> Iterator[tuple[Value, Any]]:
            for value, tensor in zip(values, exact, strict=True):
                tensors[value] = changes[value](tensor) if changes and value in changes else tensor
                yield value, tensors[value]

        yield from produce(self.inputs, inputs)
        for call in self.calls:
            yield from produce(call.outputs, call.run(tensors.__getitem__))
            for value in call.inputs:
                uses[value] += 1
                if uses[value] == len(value.users):
                    del tensors[value]

    def results(
        self, inputs: Sequence[Any], changes: Mapping[Value, Callable[[Any], Any]] | None = None
    ) -> list[Any]:
        """The outputs of run()."""
        found = {value: tensor for value, tensor in self.run(inputs, changes) if value.is_result}
        return [found[value] for value in self.outputs]
