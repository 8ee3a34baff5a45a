"""Has converters to other formats trace under stock_ops(), and refuse a graph that has our ops.

Left alone, TFLite's prints pages of MLIR, and tf2onnx writes a file that nothing can load.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import wrapt
from tensorflow.python.saved_model import loader_impl

from tf_convxla._export import stock_ops


def _refuse_our_ops(graph: Any) -> None:
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    if ours := next((node.op for node in nodes if node.op.startswith("Convxla")), None):
        raise ValueError(
            f"{ours} is an op of tf_convxla, which other formats lack: trace or export the model "
            "inside `with tf_convxla.stock_ops():`, and convert that."
        )


def _in_stock_ops(original: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    with stock_ops():
        return original(*args, **kwargs)


def _keras_export(original: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    chosen = args[1] if len(args) > 1 else kwargs.get("format", "tf_saved_model")
    if chosen == "tf_saved_model":
        return original(*args, **kwargs)
    return _in_stock_ops(original, model, args, kwargs)


def _checking(graphs_of: Callable[..., Any], *custom_op_options: str) -> Callable[..., Any]:
    """A wrapper that refuses our ops, unless the user has given one of those options."""

    def check(original: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
        if not any(map(kwargs.get, custom_op_options)):
            for graph in filter(None, graphs_of(*args, **kwargs)):
                _refuse_our_ops(graph)
        return original(*args, **kwargs)

    return check


def _saved_graphs(saved_model_dir: str, **_: Any) -> list[Any]:
    return [meta.graph_def for meta in loader_impl.parse_saved_model(saved_model_dir).meta_graphs]


@wrapt.when_imported("tensorflow.lite.python.lite")
def _wrap_tflite(lite: Any) -> None:
    options = ("allow_custom_ops", "select_user_tf_ops")
    for name, wrapper in {
        "TFLiteConverterBase._convert_and_export_metrics": _in_stock_ops,
        "_convert_graphdef": _checking(lambda input_data, **_: [input_data], *options),
        "_convert_saved_model": _checking(_saved_graphs, *options),
    }.items():
        wrapt.wrap_function_wrapper(lite, name, wrapper)


@wrapt.when_imported("tf2onnx.convert")
def _wrap_tf2onnx(convert: Any) -> None:
    options = ("custom_ops", "custom_op_handlers")
    for name, wrapper in {
        "from_keras": _in_stock_ops,
        "from_function": _in_stock_ops,
        "_convert_common": _checking(lambda frozen_graph, **_: [frozen_graph], *options),
    }.items():
        wrapt.wrap_function_wrapper(convert, name, wrapper)


wrapt.wrap_function_wrapper(keras.Model, "export", _keras_export)
