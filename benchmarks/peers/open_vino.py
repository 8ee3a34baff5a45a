"""OpenVINO at float32, for whole-model inference."""

import functools
import os
import tempfile

import openvino

from benchmarks.peers import Prepared, tensorflow_stock


def model(name: str, training: bool) -> Prepared:
    if training:
        raise NotImplementedError("it does not train")
    net, images = tensorflow_stock.network(name)
    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0)),
    }
    with tempfile.TemporaryDirectory() as folder:
        net.export(folder, verbose=False)
        converted = core.read_model(folder)
        converted.reshape(images.shape.as_list())
        request = core.compile_model(converted, "CPU", settings).create_infer_request()
    return functools.partial(request.infer, images.numpy()), lambda results: results[0]
