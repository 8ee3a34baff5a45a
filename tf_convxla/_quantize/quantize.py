"""quantize(): calibrates, builds, measures, and returns layers to float if need be."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tf_convxla import _engine
from tf_convxla._quantize import accuracy, examples, outliers, report, units
from tf_convxla._quantize.examples import Example
from tf_convxla._quantize.network import Network
from tf_convxla._quantize.selection import Reason, Selection

_MOST_HELD_OUT = 128
_SAMPLE_SIZE = 16


@dataclasses.dataclass
class _Data:
    for_ranges: list[Example]  # Without wild values.
    sample: list[Example]  # Some of those, as they were given.
    held_out: list[Example]
    wild: list[Example]  # Where they are few, the examples with wild values are set aside.


def _split(given: list[Example]) -> _Data:
    pairs = list(zip(given, outliers.tame(given), strict=True))
    wild = [example for example, tamed in pairs if example is not tamed]
    if 2 * len(wild) <= len(given):
        pairs = [(example, tamed) for example, tamed in pairs if example is tamed]
    else:
        wild = []
    count = min(max(len(pairs) // 4, 1), _MOST_HELD_OUT)
    rest = pairs[count:] or pairs
    return _Data(
        [tamed for _, tamed in rest],
        [example for example, _ in rest[:_SAMPLE_SIZE]],
        [example for example, _ in pairs[:count]],
        wild,
    )


def _least_that_suffices(suffices: Callable[[int], bool], most: int) -> int:
    """From 1 to `most`, which is taken to suffice. Small numbers are tried first."""
    high = 1
    while high < most and not suffices(high):
        high *= 2
    return bisect.bisect_left(range(most), True, high // 2 + 1, min(high, most), key=suffices)


def _count(items: Sequence[Any], noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


def quantize(model: keras.Model, calibration_batches: Any, tolerance: float = 0.1) -> keras.Model:
    """A copy of the model for inference on the CPU, with float inputs and outputs and int8 inside.

    It prints each layer's type and own relative error, and each output's error on examples that did
    not set the ranges. The model is left as it is.

    Args:
        model: A functional or sequential Keras model, which may have others nested in it.
        calibration_batches: Typical inputs; about a hundred examples will do. An iterable of
            batches, such as a list or a `tf.data.Dataset`, whose labels are ignored; or the arrays
            that `predict` would take.
        tolerance: The largest relative error that an output may have, as a whole and for the median
            example. Its worst channel may have twice that. Layers go back to float until it holds.
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a Keras model, got {type(model).__name__}")
    if isinstance(tolerance, bool) or not isinstance(tolerance, numbers.Real):
        raise TypeError(f"tolerance must be a number, such as 0.1 for 10%, got {tolerance!r}")
    if not tolerance > 0:
        raise ValueError(f"tolerance must be above 0, got {tolerance}")
    network = Network(model)
    selection = Selection(network, units.find(network))
    if not selection.chosen():
        raise ValueError(f"{model.name} has no channels-last convolution that has an int8 form")
    data = _split(examples.read(network, calibration_batches))
    batched = functools.partial(examples.batched, network)
    selection.calibrate(batched(data.for_ranges), batched(data.sample))

    structure, name = network.graph._inputs_struct, f"{model.name}_int8"
    reference = accuracy.Reference(model, structure, batched(data.held_out))
    limit = tolerance + 2 * reference.noise
    result, kept = selection.build(name)
    errors, returned = reference.errors_of(result), []
    if accuracy.largest(errors) > limit:
        print(f"The error is past the tolerance of {tolerance:.1%}. Finding the layers to blame.")
        ranked = selection.by_harm(batched(data.sample)[0])

        def suffices(count: int) -> bool:
            trial, _ = selection.without(ranked[:count], Reason.TOLERANCE).build(name)
            return accuracy.largest(reference.errors_of(trial)) <= limit

        returned = ranked[: _least_that_suffices(suffices, len(ranked))]
        selection = selection.without(returned, Reason.TOLERANCE)
        result, kept = selection.build(name)
        errors = reference.errors_of(result)
    if accuracy.largest(errors) > limit:
        raise ValueError(
            f"even with every layer in float, a copy of {model.name} is "
            f"{accuracy.largest(errors):.1%} off. "
            "Some layer has state that its config and weights lack."
        )

    print(report.table(selection, kept))
    if returned:
        names = ", ".join(unit.name for unit in returned)
        print(f"To meet the tolerance, {_count(returned, 'layer')} went back to float: {names}.")
    if not selection.chosen():
        print("No layer is left in int8, so this model is no faster than the original.")
    if data.wild:
        wild = accuracy.Reference(model, structure, batched(data.wild[:_MOST_HELD_OUT]))
        worst = max(each.whole for each in wild.errors_of(result))
        print(
            f"Left out of the ranges and the tolerance: {_count(data.wild, 'example')} with values "
            f"far outside all others, which int8 clips. The outputs for those are {worst:.1%} off."
        )
    if reference.noise > tolerance / 10:
        print(f"The model draws random numbers, and is {reference.noise:.1%} off from itself.")
    is_held_out = data.held_out[0] is not data.sample[0]
    measured = _count(data.held_out, "held-out example") if is_held_out else "the one example"
    print(report.errors(network.graph, errors, measured))
    if not _engine.call("cpu_info")["int8_dot_products"]:
        print("This processor has no int8 dot products (VNNI), so expect no speed-up on it.")
    return result
