"""The package against itself: what fusion, types, XLA, threads, size and tuning cost or save."""

from __future__ import annotations

import concurrent.futures
import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import tf_convxla
from benchmarks.quiet import report_stolen_time
from tf_convxla import autotune
from tf_convxla._cli.bench import median_times
from tf_convxla._cli.problems import Problem
from tf_convxla._rewriter import driver

_LAYERS = [
    f"in={size}x{size},c={depth},k={depth},filter=3,pad=1"
    for size, depth in ((56, 64), (28, 128), (14, 256))
]


def _call(text: str, algorithm: str = "", jit_compile: bool = False) -> Callable[[], Any]:
    problem = Problem(text)
    operands = problem.operands()
    concrete = tf.function(
        problem.function(algorithm), jit_compile=jit_compile, autograph=False
    ).get_concrete_function(*operands)
    return functools.partial(concrete, *operands)


def _ratio(first: Callable[[], Any], second: Callable[[], Any]) -> float:
    times = median_times({"first": first, "second": second}, rounds=25, seconds=1)
    return times["first"] / times["second"]


def _report(title: str, measure: Callable[[str], float]) -> None:
    print(f"{title}:", ", ".join(f"{measure(layer):.2f}" for layer in _LAYERS), flush=True)


def _speed_of(variant: str, layer: str) -> float:
    return _ratio(_call(f"n=8,{layer}"), _call(f"{variant},n=8,{layer}"))


def _time_on_threads(threads: int, text: str) -> float:
    if not tf.config.threading.get_intra_op_parallelism_threads():
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    problem = Problem(text)
    return median_times({"": functools.partial(problem.function(), *problem.operands())})[""]


def _thread_scaling() -> None:
    context = multiprocessing.get_context("spawn")
    with (
        concurrent.futures.ProcessPoolExecutor(1, context) as one,
        concurrent.futures.ProcessPoolExecutor(1, context) as two,
    ):

        def gain(batch: int, layer: str) -> float:
            text = f"n={batch},{layer}"
            return statistics.median(
                one.submit(_time_on_threads, 1, text).result()
                / two.submit(_time_on_threads, 2, text).result()
                for _ in range(5)
            )

        for batch in (1, 8):
            _report(f"speed of two threads over one, batch {batch}", functools.partial(gain, batch))


def _tiny_nodes() -> None:
    """The whole time of a node with one product to do, which includes TensorFlow's own share."""
    count, x, w, bias = 500, tf.ones([1, 1, 1, 1]), tf.ones([1, 1, 1, 1]), tf.zeros([1])
    steps: dict[str, Callable[[Any], Any]] = {
        "bare": lambda y: tf_convxla.conv2d(y, w, 1, "SAME"),
        "fused by enable()": lambda y: tf.nn.relu(tf.nn.conv2d(y, w, 1, "SAME") + bias),
        "a stock Maximum": lambda y: tf.maximum(y, w),
    }

    def chain(step: Callable[[Any], Any], length: int) -> Callable[[], Any]:
        function = tf.function(
            lambda y: functools.reduce(lambda y, _: step(y), range(length), y), autograph=False
        )
        return functools.partial(function.get_concrete_function(x), x)

    tf_convxla.enable()
    for name, step in steps.items():
        times = median_times({"long": chain(step, 2 * count), "short": chain(step, count)}, 25)
        print(f"a tiny node, {name}: {(times['long'] - times['short']) / count * 1e6:.2f} us")
    tf_convxla.disable()


def _changing_shapes() -> None:
    random = np.random.default_rng(0)
    filters = [tf.random.normal([3, 3, *depths]) for depths in ((3, 16), (16, 32), (32, 32))]
    images = [tf.ones([1, *random.integers(100, 201, 2), 3]) for _ in range(200)]

    def one_pass() -> float:
        start = time.perf_counter()
        for x in images:
            for w in filters:
                x = tf_convxla.conv2d(x, w, 1, "SAME")
        return time.perf_counter() - start

    ratios = []
    for _ in range(3):
        autotune.clear()
        ratios.append(one_pass() / one_pass())
    print(f"200 image sizes, first pass over second: {statistics.median(ratios):.2f}")

    resident = []
    for size in range(10_000):
        tf_convxla.conv2d(
            tf.ones([1, 3 + size % 100, 3 + size // 100, 2]), filters[0][:, :, :2], 1, "SAME"
        )
        if size % 2500 == 2499:
            resident.append(
                int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
                >> 20
            )
    print(f"resident MiB after each quarter of 10,000 shapes: {resident}")

    large_filter = Problem("in=1000x1000,c=1,k=1,filter=30")
    call = functools.partial(large_filter.function(), *large_filter.operands())
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    print(
        f"30x30 filter on 1000x1000: first call {first * 1e3:.0f} ms, "
        f"then {median_times({'': call})[''] * 1e3:.0f} ms"
    )


def _rewriting() -> None:
    for name in ("ResNet50", "ResNet152"):
        model = getattr(keras.applications, name)(weights=None)

        def step(x: tf.Tensor, model: Any = model) -> Any:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(x, training=True) ** 2)
            return tape.gradient(loss, model.trainable_variables)

        function = tf.function(lambda x: step(x)).get_concrete_function(
            tf.TensorSpec([4, 224, 224, 3])
        )
        run = driver.Rewriter.run
        seconds: list[float] = []

        def timed(*arguments: Any, run: Any = run, seconds: Any = seconds, **options: Any) -> Any:
            start = time.perf_counter()
            edits = run(*arguments, **options)
            seconds.append(time.perf_counter() - start)
            return edits

        with mock.patch.object(driver.Rewriter, "run", timed):
            tf_convxla.explain(function)
        nodes = len(function.graph.get_operations())
        print(f"the rules on {name}'s training graph, {nodes} nodes: {sum(seconds):.2f} s")

    x = tf.ones([8])
    calls: dict[str, Callable[[], Any]] = {
        "eager op": lambda: x + x,
        "function": functools.partial(tf.function(lambda x: x + x), x),
    }
    rounds = []
    for _ in range(15):
        off = median_times(calls, rounds=2)
        tf_convxla.enable()
        rounds.append(
            {name: seconds / off[name] for name, seconds in median_times(calls, rounds=2).items()}
        )
        tf_convxla.disable()
    for name in calls:
        print(
            f"time of a convolution-free {name}, enabled over disabled: "
            f"{statistics.median(r[name] for r in rounds):.2f}"
        )


@report_stolen_time()
def main() -> None:
    x, w = tf.ones([1, 4, 4, 1]), tf.ones([3, 3, 1, 1])
    tiny = _ratio(lambda: tf_convxla.conv2d(x, w, 1, "SAME"), lambda: tf.nn.conv2d(x, w, 1, "SAME"))
    print(f"time of a tiny eager call over tf.nn.conv2d's: {tiny:.2f}")
    _tiny_nodes()
    print("For", "; ".join(_LAYERS))
    _report(
        "time with bias, side input and relu over bare",
        lambda layer: 1 / _speed_of("fused,bias,side=f32,act=relu", layer),
    )
    for dtype in ("f16", "bf16"):
        _report(f"speed of {dtype} over float32", functools.partial(_speed_of, dtype))
    _report(
        "speed of int8 over float32 direct",
        lambda layer: _ratio(_call(f"n=8,{layer}", "direct"), _call(f"fused,i8,n=8,{layer}")),
    )
    _report(
        "speed under XLA over graph mode",
        lambda layer: _ratio(_call(f"n=8,{layer}"), _call(f"n=8,{layer}", jit_compile=True)),
    )
    _report(
        "time at batch 80 over batch 8",
        lambda layer: _ratio(_call(f"n=80,{layer}"), _call(f"n=8,{layer}")),
    )
    _report(
        "time at ten times the height",
        lambda layer: _ratio(_call(f"n=8,{layer.replace('x', '0x', 1)}"), _call(f"n=8,{layer}")),
    )
    for algorithm, shape in (("direct", "filter=3,pad=1"), ("gemm", "filter=1")):

        def rate(layer: str, algorithm: str = algorithm, shape: str = shape) -> float:
            text = f"n=8,{layer.replace('filter=3,pad=1', shape)}"
            return (
                Problem(text).flops
                / median_times({"": _call(text, algorithm)}, rounds=25)[""]
                / 1e9
            )

        _report(f"GFLOP/s of {algorithm} with {shape}", rate)
    _thread_scaling()
    _changing_shapes()
    _rewriting()


if __name__ == "__main__":
    main()
