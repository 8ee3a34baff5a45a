"""A saved model of any kind, as a function."""

from __future__ import annotations

import importlib
import re
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from google.protobuf.message import DecodeError

from tf_convxla import _files
from tf_convxla._rewriter.explain import input_specs


class Model(NamedTuple):
    function: Callable[[list[Any]], Any]  # Of a list of tensors.
    specs: list[tf.TensorSpec]  # Named.


def import_modules(names: Sequence[str]) -> dict[str, Any]:
    """The classes and functions that they have, for those that were not registered with Keras."""
    found: dict[str, Any] = {}
    for name in names:
        path = Path(_files.expand(name))
        folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
        sys.path.insert(0, str(folder.resolve()))
        try:
            members = vars(importlib.import_module(module))
        except Exception as error:  # It is the user's code.
            raise ValueError(f"cannot import {name}: {error!r}") from error
        found |= {key: value for key, value in members.items() if callable(value)}
    return found


def _saved_model(path: Path) -> Model:
    loaded = tf.saved_model.load(str(path))
    if not loaded.signatures:
        raise ValueError(f"the SavedModel {path} has no signature to call")
    name = min(loaded.signatures, key=lambda name: name != "serving_default")
    specs = dict(sorted(loaded.signatures[name].structured_input_signature[1].items()))
    return Model(
        lambda inputs: loaded.signatures[name](**dict(zip(specs, inputs, strict=True))),
        [tf.TensorSpec.from_spec(spec, key) for key, spec in specs.items()],
    )


def _frozen_graph(path: Path, fetches: Sequence[str]) -> Model:
    try:
        definition = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    except DecodeError as error:
        raise ValueError(f"cannot load {path} as a frozen graph: {error}") from error
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(definition, name="")
    nodes = graph.get_operations()
    if any(node.type in ("VarHandleOp", "VariableV2") for node in nodes):
        raise ValueError(f"the graph {path} has variables, so it is not frozen")
    feeds = [node.outputs[0] for node in nodes if node.type == "Placeholder"]
    results = [name if ":" in name else f"{name}:0" for name in fetches] or [
        node.outputs[0].name
        for node in nodes
        if node.inputs and node.outputs and not any(value.consumers() for value in node.outputs)
    ]
    if not results:
        raise ValueError(f"the graph {path} computes nothing")
    if unknown := set(results) - {value.name for node in nodes for value in node.outputs}:
        raise ValueError(f"the graph {path} has no tensor {', '.join(sorted(unknown))}")

    def function(inputs: list[Any]) -> Any:
        given = {feed.name: x for feed, x in zip(feeds, inputs, strict=True)}
        return tf.graph_util.import_graph_def(definition, given, results, name="")

    return Model(function, [tf.TensorSpec(x.shape, x.dtype, x.op.name) for x in feeds])


def _keras_model(path: Path, training: bool, custom_objects: dict[str, Any]) -> Model:
    if path.suffix == ".keras" and path.is_file() and not zipfile.is_zipfile(path):
        raise ValueError(f"cannot load {path}: it is cut short or damaged, not a whole zip archive")
    try:
        model = keras.models.load_model(path, custom_objects, compile=False)
        specs = input_specs(model)
    except Exception as error:  # Keras raises many kinds.
        if unknown := re.search(r"Could not locate (class|function) '\w+'", str(error)):
            advice = "name the module that has it with --import"
            raise ValueError(f"cannot load {path}: {unknown[0]}; {advice}") from error
        kinds = "a SavedModel or a functional or sequential .keras model"
        raise ValueError(f"cannot load {path} as {kinds}: {error}") from error

    def forward(inputs: list[Any], **options: bool) -> Any:
        return model(keras.tree.pack_sequence_as(specs, inputs), **options)

    def gradients(inputs: list[Any]) -> Any:
        with tf.GradientTape() as tape:
            results = tf.nest.flatten(forward(inputs, training=True))
            loss = sum(tf.nn.l2_loss(tf.cast(y, tf.float32)) for y in results)
        return [x for x in tape.gradient(loss, model.trainable_variables) if x is not None]

    named = [
        tf.TensorSpec.from_spec(spec, x.name)
        for spec, x in zip(keras.tree.flatten(specs), model.inputs, strict=True)
    ]
    return Model(gradients if training else forward, named)


def load(path: Path, training: bool, modules: Sequence[str], fetches: Sequence[str]) -> Model:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    custom_objects = import_modules(modules)
    if path.name == "saved_model.pb":
        path = path.parent
    is_saved_model = (path / "saved_model.pb").exists()
    is_frozen = not is_saved_model and path.suffix.lower() == ".pb"
    if training and (is_saved_model or is_frozen):
        raise ValueError("--training needs a .keras file")
    if fetches and not is_frozen:
        raise ValueError("--fetch needs a frozen .pb file")
    if is_saved_model:
        return _saved_model(path)
    return (
        _frozen_graph(path, fetches) if is_frozen else _keras_model(path, training, custom_objects)
    )
