"""ONNX Runtime, forward only. Its weights are constants, which it packs ahead of time."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.cases import Case
from benchmarks.peers import Prepared


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def layer(case: Case, x: Any, w: Any, y: Any) -> Prepared:
    if case.direction != "forward":
        raise NotImplementedError("it has no gradients")
    given = case.layer
    image = np.ascontiguousarray((y if given.transposed else x).transpose(0, 3, 1, 2))
    node = helper.make_node(
        "ConvTranspose" if given.transposed else "Conv",
        ["x", "w"],
        ["y"],
        strides=[given.stride] * 2,
        dilations=[given.dilation] * 2,
        pads=case.pads * 2,
        group=given.groups,
        output_padding=case.output_padding if given.transposed else None,
    )
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, image.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w.transpose(3, 2, 0, 1), "w")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    session = _session(model)
    return lambda: session.run(None, {"x": image})[0], lambda result: result.transpose(0, 2, 3, 1)


def model(name: str, training: bool, batch: int) -> Prepared:
    import tf2onnx  # Layers need no TensorFlow in this process.

    from benchmarks.peers import tensorflow_stock

    if training:
        raise NotImplementedError("it does not train")
    function, images = tensorflow_stock.frozen(name, batch)
    (given,), (result,) = function.inputs, function.outputs
    converted, _ = tf2onnx.convert.from_graph_def(
        function.graph.as_graph_def(),
        input_names=[given.name],
        output_names=[result.name],
        opset=17,
    )
    session = _session(converted)
    return lambda: session.run(None, {given.name: images})[0], lambda result: result
