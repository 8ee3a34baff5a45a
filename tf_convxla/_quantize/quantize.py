"""Decides what becomes int8, and reports it."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tf_convxla import _engine
from tf_convxla._quantize import calibration, units
from tf_convxla._quantize.arithmetic import conversion, input_grids, layer_for
from tf_convxla._quantize.assembly import Assembly, needed
from tf_convxla._quantize.calibration import Grid
from tf_convxla._quantize.fragility import fragile_values, relative_error
from tf_convxla._quantize.network import Network, Value
from tf_convxla._quantize.units import Kind, Unit
from tf_convxla._table import render

# A layer whose own relative error would be larger stays in float.
_MOST_ERROR = 0.1


def _choose(
    found: Sequence[Unit], excluded: Collection[Unit] = (), fragile: Collection[Value] = ()
) -> list[Unit]:
    """Convolutions, and what can go on from their results in int8."""
    chosen: dict[Value, Unit] = {}
    for unit in found:
        follows = unit.kind != Kind.OTHER and all(
            value in chosen and value not in fragile for value in unit.inputs
        )
        if unit not in excluded and (unit.kind == Kind.CONVOLUTION or follows):
            chosen[unit.output] = unit
    return list(chosen.values())


def _families(chosen: Sequence[Unit], values: Iterable[Value]) -> dict[Value, list[Value]]:
    """Values that a move or a maximum connects share a grid."""
    families = {value: [value] for value in values}
    for unit in chosen:
        if not unit.computes:
            members = (m for value in (*unit.inputs, unit.output) for m in families[value])
            family = list(dict.fromkeys(members))
            families.update(dict.fromkeys(family, family))
    return families


def _grids(chosen: Sequence[Unit], histograms: Mapping[Value, np.ndarray]) -> dict[Value, Grid]:
    families = _families(chosen, histograms)
    grids: dict[Value, Grid] = {}
    for value, family in families.items():
        if value not in grids:
            histogram = np.sum([histograms[member] for member in family], 0)
            grids.update(dict.fromkeys(family, calibration.grid_for(histogram)))
    relu6 = (unit.output for unit in chosen if unit.activation == "relu6")
    for value in (value for value in relu6 if len(families[value]) == 1):
        grids[value] = grids[value]._replace(step=min(grids[value].step, 6 / 255))
    return grids


def _own_errors(
    network: Network, chosen: Sequence[Unit], grids: Mapping[Value, Grid], sample: Sequence[Any]
) -> dict[Unit, float]:
    """Of each unit by itself, on exact inputs."""
    by_output = {unit.output: unit for unit in chosen if unit.computes}
    uses = collections.Counter(value for unit in by_output.values() for value in unit.inputs)
    tensors, errors = {}, {}
    for value, tensor in network.run(sample):
        tensors[value] = tensor
        if unit := by_output.get(value):
            inputs = (
                tensors[x] if x in unit.float_inputs else conversion(None, grids[x])(tensors[x])
                for x in unit.inputs
            )
            layer, weights = layer_for(unit, input_grids(unit, grids), None)
            result = layer(*inputs, weights=weights)
            errors[unit] = relative_error(keras.activations.get(unit.tail)(result), tensor)
            uses.subtract(unit.inputs)
        tensors = {x: held for x, held in tensors.items() if uses[x]}
    return errors


def _fragile(
    network: Network,
    chosen: Sequence[Unit],
    histograms: Mapping[Value, np.ndarray],
    sample: Sequence[Any],
) -> set[Value]:
    """With their families."""
    grids, families = _grids(chosen, histograms), _families(chosen, histograms)
    read = {value: grids[value] for unit in chosen if unit.computes for value in unit.int8_inputs}
    return {member for value in fragile_values(network, read, sample) for member in families[value]}


def _row(
    unit: Unit, is_int8: bool, error: float | None, fragile: Collection[Value]
) -> tuple[str, ...]:
    if unit.kind != Kind.OTHER and unit.inputs[0] in fragile:
        reason = "rounding its input would make much of the model's error"
    elif is_int8:
        reason = "it has few input channels" * unit.reads_float
    elif error is not None and not error <= _MOST_ERROR:
        reason = "its error would be too large"
    else:
        reason = "it has no int8 form" if unit.kind == Kind.OTHER else "its input is float"
    layers = "+".join(type(call.operation).__name__ for call in unit.calls)
    shown = "" if error is None else f"{error:.1%}"
    return unit.name, layers, "int8" if is_int8 and not unit.reads_float else "float", shown, reason


def quantize(model: keras.Model, calibration_batches: Any) -> keras.Model:
    """A copy of the model for inference on the CPU, with float inputs and outputs and int8 inside.

    It prints each layer's type and own relative error, and that of the whole. The model is left as
    it is.

    Args:
        model: A functional or sequential Keras model, which may have others nested in it.
        calibration_batches: Typical inputs; about a hundred examples will do. An iterable of
            batches, such as a list or a `tf.data.Dataset`, whose labels are ignored; or one array.
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a Keras model, got {type(model).__name__}")
    network = Network(model)
    found = units.find(network)
    chosen = _choose(found)
    if not chosen:
        raise ValueError(f"{model.name} has no channels-last convolution that has an int8 form")
    values = dict.fromkeys(value for unit in chosen for value in (*unit.inputs, unit.output))
    histograms, means, sample = calibration.observe(network, calibration_batches, values)
    for unit in chosen:
        unit.input_means = means.get(unit.inputs[0])
    errors = _own_errors(network, chosen, _grids(chosen, histograms), sample)
    spoilt = {unit for unit, error in errors.items() if not error <= _MOST_ERROR}
    fragile = _fragile(network, _choose(found, spoilt), histograms, sample)
    chosen = _choose(found, spoilt, fragile)
    for unit in chosen:
        unit.float_inputs |= fragile.intersection(unit.inputs)
    int8, kept = set(chosen), needed(network, found, set(chosen))
    result = Assembly(network, _grids(chosen, histograms)).build(kept, int8, f"{model.name}_int8")

    rows = [_row(unit, unit in int8, errors.get(unit), fragile) for unit in kept]
    print(render(("layer", "made of", "type", "error", "stays float because"), rows))
    inputs = keras.tree.pack_sequence_as(network.graph._inputs_struct, sample)
    outputs = zip(*(keras.tree.flatten(m(inputs)) for m in (result, model)), strict=True)
    whole = max(relative_error(*pair) for pair in outputs)
    print(f"The model's relative error on a sample of the calibration examples is {whole:.1%}.")
    if not _engine.call("cpu_info")["int8_dot_products"]:
        print("This processor has no int8 dot products (VNNI), so expect no speed-up on it.")
    return result
