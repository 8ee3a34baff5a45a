"""A problem's text as a call of the ops on random tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_convxla import _engine, _fused, _primitives
from tf_convxla._geometry import Geometry

_TYPES = {
    "f32": tf.float32,
    "f64": tf.float64,
    "f16": tf.float16,
    "bf16": tf.bfloat16,
    "i32": tf.int32,
    "i8": tf.int8,
}
_OPERANDS = {"scale": "channel_scale", "bias": "bias", "side": "side_input"}


class Problem:
    def __init__(self, text: str) -> None:
        described = _engine.call("describe", text)
        self.text: str = described["text"]
        self.kind, dtype, layout, *rest = self.text.split(",")
        self._fields = {key: value for key, _, value in (field.partition("=") for field in rest)}
        self._shapes = [described[name]["shape"] for name in ("input", "filter", "output")]
        self._dtype, self._out_type = _TYPES[dtype], _TYPES[described["output"]["type"]]
        self.geometry = Geometry(
            self._sizes("stride"),
            self._sizes("dilation"),
            "EXPLICIT",
            self._sizes("pad"),
            layout == "nchw",
        )
        _, filters, output = self._shapes
        self.flops = 2.0 * np.prod(output, dtype=float) * np.prod(filters[:-1], dtype=float)

    def _sizes(self, key: str) -> tuple[int, ...]:
        return tuple(map(int, self._fields[key].replace(":", "x").split("x")))

    def operands(self) -> list[tf.Tensor]:
        """The two tensors that it reads, then any scale, bias and side input."""
        random = np.random.default_rng(0)
        input, filters, output = self._shapes
        pair = {"backward_input": (filters, output), "backward_filter": (input, output)}.get(
            self.kind, (input, filters)
        )
        specs = [(shape, self._dtype) for shape in pair]
        specs += [
            (filters[-1:], _fused.vector_type(self._dtype))
            for key in ("scale", "bias")
            if key in self._fields
        ]
        specs += [(output, _TYPES[self._fields["side"]])] if "side" in self._fields else []
        return [
            tf.cast(
                random.standard_normal(shape, np.float32) * (30 if dtype.is_integer else 1), dtype
            )
            for shape, dtype in specs
        ]

    def function(self, algorithm: str = "") -> Callable[..., tf.Tensor]:
        """It takes `operands()`."""
        geometry = self.geometry._replace(algorithm=algorithm)

        def run(first: tf.Tensor, second: tf.Tensor, *others: Any) -> tf.Tensor:
            if self.kind == "forward":
                return _primitives.forward(first, second, geometry)
            if self.kind == "backward_input":
                return _primitives.backprop_input(self._shapes[0], first, second, geometry)
            if self.kind == "backward_filter":
                return _primitives.backprop_filter(first, self._shapes[1], second, geometry)
            names = [name for key, name in _OPERANDS.items() if key in self._fields]
            epilogue = _fused.Epilogue(self._out_type, **dict(zip(names, others, strict=True)))
            epilogue.activation = self._fields.get("act", "none")
            epilogue.rounding = self._fields.get("round", "nearest_even")
            return _fused.run(first, second, geometry, epilogue)

        return run
