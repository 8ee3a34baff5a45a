"""tf-convxla info: what was found, and on a GPU whether it works."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf

from tf_convxla import __version__, _engine
from tf_convxla._cli.problems import Problem
from tf_convxla._library import CAN_REWRITE_HLO

_SHAPE = "f32,n=2,in=19x20,c=16,k=24,filter=3,stride=2,pad=same"
_CHECKS = [f"{kind},{_SHAPE}" for kind in ("forward", "backward_input", "backward_filter")] + [
    f"fused,{_SHAPE},bias,side=f32,act=relu"
]


def check_device(device: str) -> bool:
    """Compares each op there, eagerly and compiled, with the CPU. TF32 sets the tolerance."""
    passed = True
    for problem in map(Problem, _CHECKS):
        with tf.device("CPU"):
            operands = problem.operands()
            expected = problem.function()(*operands).numpy()
        for mode, function in (
            ("eager", problem.function()),
            ("compiled", tf.function(problem.function(), jit_compile=True)),
        ):
            try:
                with tf.device(device):
                    actual = function(*map(tf.identity, operands)).numpy()
                error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
                verdict = "ok" if error <= 1e-3 else f"FAILED: relative error {error:.2g}"
            except tf.errors.OpError as failure:
                verdict = f"FAILED: {failure.message}"
            passed &= verdict == "ok"
            print(f"{device} {problem.kind}, {mode}: {verdict}")
    return passed


def run() -> int:
    cpu = _engine.call("cpu_info")
    algorithms = _engine.call("candidates", _CHECKS[0], _engine.Options())
    facts = {
        "tf_convxla": __version__,
        "TensorFlow": f"{tf.__version__}, with Keras {keras.__version__}",
        "CPU": cpu["device"],
        "instruction set": f"{cpu['instruction_set']} (of {', '.join(cpu['instruction_sets'])})",
        "dot products": ", ".join(t for t in ("int8", "bfloat16") if cpu[f"{t}_dot_products"])
        or "none",
        "AMX": "present" if cpu["amx"] else "none",
        "CPU algorithms": ", ".join(algorithm["name"] for algorithm in algorithms),
        "oneDNN": "present"
        if "onednn" in _engine.call("algorithm_names")
        else "off: it needs TensorFlow 2.22, in a build that exports it",
        "HLO rewriter": "present" if CAN_REWRITE_HLO else "off: it needs TensorFlow 2.22",
        **_engine.call("gpu_info"),
    }
    for name, value in facts.items():
        print(f"{name + ':':17}{value}")
    verdicts = [check_device(gpu.name) for gpu in tf.config.list_logical_devices("GPU")]
    return 0 if all(verdicts) else 1
