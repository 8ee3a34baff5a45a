"""Builds the new Keras model."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import keras

from tf_convxla._quantize.arithmetic import conversion, input_grids, layer_for
from tf_convxla._quantize.calibration import Grid
from tf_convxla._quantize.layers import QuantizedMaxPooling2D, QuantizedWeights
from tf_convxla._quantize.network import Call, Network, Value
from tf_convxla._quantize.units import Kind, Unit


def needed(network: Network, units: Sequence[Unit], int8: Collection[Unit]) -> list[Unit]:
    """Without the paddings that int8 units have taken in."""
    wanted, kept = set(network.outputs), []
    for unit in reversed(units):
        if wanted.intersection(unit.calls[-1].outputs):
            kept.append(unit)
            wanted.update(unit.inputs if unit in int8 else _inputs_of(unit.calls))
    return kept[::-1]


def _inputs_of(calls: Sequence[Call]) -> list[Value]:
    return [value for call in calls for value in call.inputs]


def _seeds(layer: Any) -> list[Any]:
    return [x.state for inner in layer._flatten_layers() for x in inner._seed_generators]


class Assembly:
    def __init__(self, network: Network, grids: Mapping[Value, Grid]) -> None:
        self._network, self._grids = network, grids
        self._names: set[str] = set()
        self._copies: dict[int, Any] = {}
        self._floats: dict[Value, Any] = {
            value: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=self._name(x.name))
            for value, x in zip(network.inputs, network.graph.inputs, strict=True)
        }
        self._integers: dict[Value, Any] = {}

    def build(self, units: Sequence[Unit], int8: Collection[Unit], name: str) -> keras.Model:
        network, graph = self._network, self._network.graph
        layers = self._layers([unit for unit in units if unit in int8])
        for unit in units:
            if unit in int8:
                self._add_int8(unit, layers.get(unit))
                continue
            for call in unit.calls:
                self._floats.update(self._add_copy(call, self._float))
        outputs = [self._as_type(self._float(value), value.dtype) for value in network.outputs]
        inputs = [self._floats[value] for value in network.inputs]
        return keras.Model(
            keras.tree.pack_sequence_as(graph._inputs_struct, inputs),
            keras.tree.pack_sequence_as(graph._outputs_struct, outputs),
            name=name,
        )

    def _layers(self, units: Sequence[Unit]) -> dict[Unit, Any]:
        """For those that compute, with their weights given."""
        read_as_int8 = {value for unit in units for value in unit.int8_inputs}
        made: dict[Unit, tuple[Any, list[Any]]] = {
            unit: layer_for(
                unit,
                input_grids(unit, self._grids),
                self._grids[unit.output] if unit.output in read_as_int8 and not unit.tail else None,
                self._name(unit.name),
            )
            for unit in units
            if unit.computes
        }
        if not made:
            return {}
        arrays = [array for _, weights in made.values() for array in weights]
        store = QuantizedWeights.of(arrays, self._name("int8_weights"))
        tensors = iter(store(self._floats[self._network.inputs[0]]))
        return {
            unit: functools.partial(layer, weights=[next(tensors) for _ in weights])
            for unit, (layer, weights) in made.items()
        }

    @staticmethod
    def _as_type(x: Any, dtype: str) -> Any:
        return x if x.dtype == dtype else keras.ops.cast(x, dtype)

    def _name(self, name: str) -> str:
        """Nested models may have used one twice."""
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _float(self, value: Value) -> Any:
        if value not in self._floats:
            layer = conversion(self._grids[value], None, self._name("to_float"))
            self._floats[value] = layer(self._integers[value])
        return self._floats[value]

    def _integer(self, value: Value) -> Any:
        if value not in self._integers:
            layer = conversion(None, self._grids[value], self._name("to_int8"))
            self._integers[value] = layer(self._floats[value])
        return self._integers[value]

    def _add_copy(self, call: Call, tensor_of: Any) -> dict[Value, Any]:
        original = call.operation
        if id(original) not in self._copies:
            config = {**original.get_config(), "name": self._name(original.name)}
            self._copies[id(original)] = type(original).from_config(config)
        copy = self._copies[id(original)]
        outputs = call.apply(copy, tensor_of)
        if isinstance(copy, keras.Layer):
            copy.set_weights(original.get_weights())
            # With the same seeds, it draws the same random numbers.
            for own, other in zip(_seeds(copy), _seeds(original), strict=True):
                own.assign(other)
            if hasattr(copy, "finalize_state"):
                copy.finalize_state()
        return dict(zip(call.outputs, outputs, strict=True))

    def _add_int8(self, unit: Unit, layer: Any) -> None:
        output = unit.output
        inputs = [
            self._float(x) if x in unit.float_inputs else self._integer(x) for x in unit.inputs
        ]
        if unit.kind == Kind.MOVE:
            (moved,) = self._add_copy(unit.calls[0], self._integer).values()
            moved._dtype = "int8"  # Keras takes a layer's result to have the layer's own type.
            self._integers[output] = moved
        elif unit.kind == Kind.MAX_POOL and unit.geometry:
            name, zero = self._name(unit.name), self._grids[output].zero
            pooling = QuantizedMaxPooling2D(unit.window, unit.geometry, zero, name=name)
            self._integers[output] = pooling(*inputs)
        else:
            result = layer(*inputs)
            if unit.tail:
                name = self._name(f"{unit.name}_{unit.tail}")
                result = keras.layers.Activation(unit.tail, dtype="float32", name=name)(result)
            (self._integers if result.dtype == "int8" else self._floats)[output] = result
