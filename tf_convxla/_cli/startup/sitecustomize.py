"""Calls enable() as soon as a program has imported TensorFlow.

Under `tf-convxla run`, Python imports this as it starts, and so does every Python that the program
starts in turn. Those may be of another environment, in which it does nothing.
"""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
# They import one another, so none is whole until the first has finished.
_PACKAGES = ("tensorflow", "keras", "tf_keras", "tf_convxla")


class _Watcher:
    """A finder that finds what the others do, and notes when those packages have loaded."""

    def __init__(self, gpu: bool, summary: bool) -> None:
        self._gpu, self._wants_summary, self._loading = gpu, summary, 0
        self._summary: object = None
        if summary:
            atexit.register(self._print_summary)

    def find_spec(self, name: str, *arguments: Any) -> Any:
        if name not in _PACKAGES:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (f.find_spec(name, *arguments) for f in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._load(execute, module)
        return spec

    def _load(self, execute: Any, module: Any) -> None:
        self._loading += 1
        try:
            execute(module)
        finally:
            self._loading -= 1
        if not self._loading and "tensorflow" in sys.modules and self in sys.meta_path:
            sys.meta_path.remove(self)
            self._enable()

    def _enable(self) -> None:
        # In a clone, the package is on no path.
        sys.path.append(os.path.normpath(os.path.join(_FOLDER, "../../..")))
        try:
            import tf_convxla
            from tf_convxla._cli.summary import Summary
        finally:
            sys.path.pop()
        if self._wants_summary:
            self._summary = Summary()
        tf_convxla.enable(self._gpu)

    def _print_summary(self) -> None:
        print(
            self._summary or "tf_convxla: this process did not import TensorFlow.", file=sys.stderr
        )


def _import_hidden_namesake() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this)


if os.environ.get("_TF_CONVXLA_RUN_PREFIX") == sys.prefix:
    _gpu = bool(os.environ.get("_TF_CONVXLA_RUN_GPU"))
    sys.meta_path.insert(0, _Watcher(_gpu, bool(os.environ.pop("_TF_CONVXLA_RUN_SUMMARY", ""))))
_import_hidden_namesake()
