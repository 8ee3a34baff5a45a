"""Runs test cases through the public functions, and scripts in fresh processes."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import tensorflow as tf

import tf_convxla
from tf_convxla import autotune

ROOT = Path(__file__).parent.parent


def traced(function, jit_compile=None):
    # The wrapper keeps default arguments from becoming tensors.
    return tf.function(
        lambda *arguments: function(*arguments), jit_compile=jit_compile, autograph=False
    )


MODES = {
    "eager": lambda function: function,
    "graph": traced,
    "xla": lambda function: traced(function, True),
}


def convolve(case, x, w, **options):
    function = (tf_convxla.conv1d, tf_convxla.conv2d, tf_convxla.conv3d)[len(case.size) - 1]
    return function(x, w, *case.arguments(), **options)


def with_gradients(function):
    """From f(x, w) to a function of (x, w, dy) that gives y, dx and dw."""

    def run(x, w, dy):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = function(x, w)
        return y, *tape.gradient(y, [x, w], dy)

    return run


def constants(arrays):
    return [tf.constant(array) for array in arrays]


def op_types(concrete):
    definition = concrete.graph.as_graph_def()
    return {
        node.op
        for nodes in (definition.node, *(f.node_def for f in definition.library.function))
        for node in nodes
    }


def kinds():
    return {record.kind for record in autotune.results()}


def start_python(script, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Standard output and error of a process that must succeed."""
    try:
        out, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0, errors[-3000:]
    assert not re.search(r"tf_convxla: (rewriting|patching|shortening).* failed", errors), errors
    return out, errors


def run_python(script, *arguments, **environment):
    return finish(start_python(script, *arguments, **environment))
