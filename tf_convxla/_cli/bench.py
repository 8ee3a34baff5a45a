"""tf-convxla bench: every algorithm on one problem."""

from __future__ import annotations

import functools
import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tf_convxla import _engine, autotune
from tf_convxla._cli.problems import Problem
from tf_convxla._table import render

# An algorithm that the cost model expects to take longer than about this many cycles is not run.
_MOST_COST = 10e9


def candidates(problem: Problem) -> list[dict[str, Any]]:
    """Each with name, scratch, cost and failure, for TensorFlow's device and threads."""
    threads = tf.config.threading.get_intra_op_parallelism_threads() or len(os.sched_getaffinity(0))
    gpu = bool(tf.config.get_visible_devices("GPU"))
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return _engine.call(
        "candidates", problem.text, _engine.Options(None, gpu, False, tf32, threads)
    )


def median_times(
    calls: Mapping[str, Callable[[], Any]], rounds: int = 7, seconds: float = 0.5
) -> dict[str, float]:
    """Alternates between the calls, and leaves one out once it has had `seconds`."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    has_gpu = bool(tf.config.get_visible_devices("GPU"))
    for _ in range(rounds):
        for name, call in calls.items():
            if sum(times[name]) > seconds:
                continue
            call()  # Brings its memory back into the caches.
            deadline = time.perf_counter() + 0.005
            while (start := time.perf_counter()) < deadline:
                call()
                if has_gpu:
                    tf.test.experimental.sync_devices()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def run(text: str) -> None:
    problem = Problem(text)
    found, operands = candidates(problem), problem.operands()
    problem.function()(*operands)
    chosen = {record.algorithm for record in autotune.results() if record.problem == problem.text}
    for candidate in found:
        if (
            not candidate["failure"]
            and candidate["cost"] > _MOST_COST
            and candidate["name"] not in chosen
        ):
            candidate["failure"] = "not timed: it would take seconds"
    times = median_times(
        {
            c["name"]: functools.partial(problem.function(c["name"]), *operands)
            for c in found
            if not c["failure"]
        }
    )
    rows = []
    for candidate in sorted(found, key=lambda c: times.get(c["name"], float("inf"))):
        name = candidate["name"]
        if name in times:
            figures = (
                f"{times[name] * 1e3:.3f}",
                f"{problem.flops / times[name] / 1e9:.1f}",
                f"{candidate['scratch']:,}",
            )
            rows.append((name, *figures, "chosen" * (name in chosen)))
        else:
            rows.append((name, "-", "-", "-", candidate["failure"]))
    print(problem.text)
    print(render(("algorithm", "time (ms)", "GFLOP/s", "scratch (bytes)", "note"), rows))
