"""Has converters to other formats trace under stock_ops(), and refuse a graph that has our ops.

Left alone, TFLite's prints pages of MLIR, and tf2onnx writes a file that nothing can load.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import wrapt
from tensorflow.python.saved_model import loader_impl

from tf_convxla._export import stock_ops
from tf_convxla._patches.patch import Patch


def _refuse_our_ops(graph: Any) -> None:
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    if ours := next((node.op for node in nodes if node.op.startswith("Convxla")), None):
        raise ValueError(
            f"{ours} is an op of tf_convxla, which other formats lack: trace or export the model "
            "inside `with tf_convxla.stock_ops():`, and convert that."
        )


def _in_stock_ops(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with stock_ops():
        return original(*args, **kwargs)


def _keras_export(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    chosen = args[2] if len(args) > 2 else kwargs.get("format", "tf_saved_model")
    if chosen == "tf_saved_model":
        return original(*args, **kwargs)
    return _in_stock_ops(original, *args, **kwargs)


def _checking(graphs_of: Callable[..., Any], *custom_op_options: str) -> Callable[..., Any]:
    """A wrapper that refuses our ops, unless the user has given one of those options."""

    def check(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not any(map(kwargs.get, custom_op_options)):
            try:
                graphs = graphs_of(*args, **kwargs)
            except TypeError:  # The private function has other arguments now.
                graphs = []
            for graph in filter(None, graphs):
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
        Patch(lite.__name__, name, wrapper).apply()


@wrapt.when_imported("tf2onnx.convert")
def _wrap_tf2onnx(convert: Any) -> None:
    options = ("custom_ops", "custom_op_handlers")
    for name, wrapper in {
        "from_keras": _in_stock_ops,
        "from_function": _in_stock_ops,
        "_convert_common": _checking(lambda frozen_graph, **_: [frozen_graph], *options),
    }.items():
        Patch(convert.__name__, name, wrapper).apply()


Patch("keras", "Model.export", _keras_export).apply()
