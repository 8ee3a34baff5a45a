"""tf-convxla tune and explain: commands on a saved model."""

from __future__ import annotations

import argparse
import concurrent.futures
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tqdm

import tf_convxla
from tf_convxla import _tuning_file, autotune
from tf_convxla._rewriter.explain import input_specs
from tf_convxla._rewriter.rules.convolution import STOCK_OPS


def _with_gradients(model: Any) -> Any:
    def step(inputs: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = sum(
                tf.nn.l2_loss(tf.cast(y, tf.float32))
                for y in tf.nest.flatten(model(inputs, training=True))
            )
        return [x for x in tape.gradient(loss, model.trainable_variables) if x is not None]

    return step


def _load(given: argparse.Namespace) -> tuple[Any, Any]:
    """A function of one argument, and the specs of that argument."""
    path = Path(given.model)
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if path.is_dir() and (path / "saved_model.pb").exists():
        if given.training:
            raise ValueError("--training needs a .keras file")
        loaded = tf.saved_model.load(str(path))
        if not loaded.signatures:
            raise ValueError(f"the SavedModel {path} has no signature to call")
        name = (
            "serving_default"
            if "serving_default" in loaded.signatures
            else next(iter(loaded.signatures))
        )
        return lambda inputs: loaded.signatures[name](**inputs), loaded.signatures[
            name
        ].structured_input_signature[1]
    try:
        model = keras.models.load_model(path, compile=False)
        specs = input_specs(model)
    except Exception as error:  # Keras raises many kinds.
        raise ValueError(
            f"cannot load {path} as a SavedModel or a functional or sequential .keras model: {error}"
        ) from error
    return _with_gradients(model) if given.training else model, specs


def _with_shapes(specs: Any, given: argparse.Namespace) -> Any:
    flat = tf.nest.flatten(specs)
    if given.shape and len(given.shape) != len(flat):
        raise ValueError(f"the model has {len(flat)} inputs, so it needs --shape {len(flat)} times")
    shaped = []
    for spec, shape in zip(flat, given.shape or [None] * len(flat), strict=True):
        if shape and not spec.shape.is_compatible_with(shape):
            raise ValueError(f"--shape {shape} does not fit the input's shape {spec.shape}")
        if not shape and spec.shape.rank:
            shape = [spec.shape[0] or given.batch, *spec.shape[1:]]
        shaped.append(tf.TensorSpec(shape or spec.shape, spec.dtype))
    return tf.nest.pack_sequence_as(specs, shaped)


def explain(given: argparse.Namespace) -> None:
    function, specs = _load(given)
    print(tf_convxla.explain(lambda inputs: function(inputs), _with_shapes(specs, given)))


def _count_convolutions(function: Any) -> int:
    definition = function.graph.as_graph_def()
    nodes = [*definition.node, *(node for f in definition.library.function for node in f.node_def)]
    return sum(node.op in STOCK_OPS or node.op.startswith("Convxla") for node in nodes)


def tune(given: argparse.Namespace) -> None:
    if _tuning_file.has_content(given.output):
        autotune.load(given.output)  # Fails now, rather than after the work, if it is damaged.
    function, specs = _load(given)
    specs = _with_shapes(specs, given)
    for spec in tf.nest.flatten(specs):
        if not spec.shape.is_fully_defined():
            raise ValueError(
                f"the input's shape {spec.shape} has open sizes; give them with --shape"
            )
    inputs = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)
    concrete = tf.function(lambda inputs: function(inputs)).get_concrete_function(inputs)
    tf_convxla.enable()
    before = autotune.stats()
    with (
        tqdm.tqdm(total=_count_convolutions(concrete), desc="tuning", unit="conv") as bar,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(concrete, inputs)
        while concurrent.futures.wait([running], timeout=0.2).not_done:
            bar.update(min(autotune.stats().runs - before.runs, bar.total) - bar.n)
        running.result()
        bar.update(bar.total - bar.n)
    autotune.save(given.output)
    after = autotune.stats()
    print(
        f"Tuned {after.misses - before.misses} new problems for {after.runs - before.runs} convolutions; wrote {given.output}"
    )
    print(f"Use it with TF_CONVXLA_AUTOTUNE_FILE={given.output}")
