"""Calls the XLA handler from JAX."""

import ctypes
import importlib.util
import os
from pathlib import Path

import _engine
import numpy as np
from reference import KINDS, TF32_TOLERANCE, Case, activate, relative_error

from gpu.values import RESULT, verdict


def check_handler(gpu):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = importlib.util.find_spec("jax") and importlib.import_module("jax")
    if not jax or jax.__version_info__ < (0, 11, 2):
        print("The XLA handler is not checked, as that needs JAX 0.11.2 or later", flush=True)
        return
    library = ctypes.CDLL(str(Path(_engine.__file__).with_name("libconvxla_handlers.so")))
    handler = library.convxla_xla_gpu if gpu else library.convxla_xla_cpu
    jax.ffi.register_ffi_target("convxla", jax.ffi.pycapsule(handler), "CUDA" if gpu else "cpu")
    device = jax.devices("gpu" if gpu else "cpu")[0]

    def call(text, shape, operands):
        results = (
            jax.ShapeDtypeStruct(shape, np.float32),
            jax.ShapeDtypeStruct((1 << 25,), np.uint8),
        )
        numbers = dict.fromkeys(("scale", "side_scale", "slope"), np.float64(1))
        function = jax.jit(
            lambda *tensors: jax.ffi.ffi_call("convxla", results)(
                *tensors, problem=text, algorithm="", tensor_cores=True, **numbers
            )[0]
        )
        return [function(*jax.device_put(operands, device)) for _ in range(3)]

    case = Case.square(4, 21, 32, 48, stride=2)
    for kind in (*KINDS, "fused"):
        operands, text = case.tensors(), case.text(kind)
        expected = case.solve(kind.replace("fused", "forward"), *operands)
        unused = operands.pop(RESULT[kind])
        if kind == "fused":
            bias = unused[0, 0, 0]
            operands += [bias, unused]
            text, expected = (
                text + ",bias,side=f32,act=relu",
                activate(expected + bias + unused, "relu"),
            )
        error = max(
            relative_error(result, expected) for result in call(text, expected.shape, operands)
        )
        yield verdict(error <= TF32_TOLERANCE, f"{text} from JAX: error {error:.3g}")
    try:
        np.asarray(call(case.text("forward"), (3,), case.tensors()[:2])[0])
        message = "no error"
    except Exception as error:
        message = str(error)
    yield verdict("where its problem needs" in message, f"a wrong buffer from JAX: {message}")
    print(f"The XLA handler was called from JAX {jax.__version__}", flush=True)
