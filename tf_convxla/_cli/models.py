"""tf-convxla tune and explain: commands on a saved model."""

from __future__ import annotations

import argparse
import concurrent.futures
import shlex
from pathlib import Path
from typing import Any

import tensorflow as tf
import tqdm

import tf_convxla
from tf_convxla import _tuning_file, autotune
from tf_convxla._cli import loading, samples
from tf_convxla._rewriter.rules.convolution import STOCK_OPS


def _load(given: argparse.Namespace) -> tuple[Any, list[list[Any]]]:
    """A tf.function of a list of inputs, and such lists."""
    function, specs = loading.load(
        Path(given.model), given.training, given.modules or [], given.fetch or []
    )
    return tf.function(function, autograph=False), samples.gather(specs, given)


def explain(given: argparse.Namespace) -> None:
    function, calls = _load(given)
    for inputs in calls:
        print(tf_convxla.explain(function, inputs))


def _count_convolutions(function: Any) -> int:
    definition = function.graph.as_graph_def()
    nodes = [*definition.node, *(node for f in definition.library.function for node in f.node_def)]
    return sum(node.op in STOCK_OPS or node.op.startswith("Convxla") for node in nodes)


def _run_with_progress(function: Any, calls: list[list[Any]]) -> None:
    traces = [function.get_concrete_function(inputs) for inputs in calls]
    total, start = sum(map(_count_convolutions, traces)), autotune.stats().runs
    with (
        tqdm.tqdm(total=total, desc="tuning", unit="conv") as bar,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
    ):
        for trace, inputs in zip(traces, calls, strict=True):
            running = pool.submit(trace, inputs)
            while concurrent.futures.wait([running], timeout=0.2).not_done:
                bar.update(min(autotune.stats().runs - start, total) - bar.n)
            running.result()
        bar.update(total - bar.n)


def tune(given: argparse.Namespace) -> None:
    if given.threads:
        tf.config.threading.set_intra_op_parallelism_threads(given.threads)
    if _tuning_file.has_content(given.output):
        autotune.load(given.output)  # Fails now, rather than after the work, if it is damaged.
    function, calls = _load(given)
    tf_convxla.enable()
    before = autotune.stats()
    try:
        _run_with_progress(function, list(map(samples.filled, calls)))
    except tf.errors.InvalidArgumentError as error:
        if given.inputs:
            raise
        advice = "The model was fed zeros; give it real inputs with --inputs."
        raise ValueError(f"{error.message}\n{advice}") from error
    autotune.save(given.output)
    after = autotune.stats()
    problems, runs = after.misses - before.misses, after.runs - before.runs
    print(f"Tuned {problems} new problems for {runs} convolutions; wrote {given.output}")
    print(f"Use it with TF_CONVXLA_AUTOTUNE_FILE={shlex.quote(given.output)}")
