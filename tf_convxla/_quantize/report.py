"""What quantize() prints."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import keras

from tf_convxla._quantize.accuracy import Errors
from tf_convxla._quantize.selection import Selection
from tf_convxla._quantize.units import Kind, Unit
from tf_convxla._table import render


def _why_float(selection: Selection, unit: Unit, int8: Collection[Unit]) -> str:
    if unit in selection.excluded:
        return selection.excluded[unit].value
    if unit.kind == Kind.OTHER:
        return "it has no int8 form"
    if unit.inputs[0] in selection.fragile:
        return "rounding its input would make much of the model's error"
    if unit in int8:
        return "it has few input channels" * unit.reads_float
    return "no int8 layer reads it" if unit.kind == Kind.MOVE else "its input is float"


def table(selection: Selection, units: Sequence[Unit]) -> str:
    int8, rows = set(selection.chosen()), []
    for unit in units:
        layers = "+".join(type(call.operation).__name__ for call in unit.calls)
        type_name = "int8" if unit in int8 and not unit.reads_float else "float"
        error = f"{selection.own_errors[unit]:.1%}" if unit in selection.own_errors else ""
        rows.append((unit.name, layers, type_name, error, _why_float(selection, unit, int8)))
    return render(("layer", "made of", "type", "error", "stays float because"), rows)


def _output_names(graph: Any) -> list[str]:
    """A dict's keys, or else the names of the last layers."""
    paths = keras.tree.flatten_with_path(graph._outputs_struct)
    if isinstance(graph._outputs_struct, dict):
        return ["/".join(map(str, path)) for path, _ in paths]
    return [y._keras_history.operation.name for _, y in paths]


def errors(graph: Any, found: Sequence[Errors], examples: str) -> str:
    return "\n".join(
        f"Output {name!r}: the relative error on {examples} is {each.whole:.1%}, with "
        f"{each.worst_channel:.1%} in the worst channel "
        f"and {each.typical:.1%} for the median example."
        + " The channels have too few values each to count."
        * (not each.are_channels_sampled)
        for name, each in zip(_output_names(graph), found, strict=True)
    )
