"""Wraps a function of another library, in a way that others can wrap and unwrap it too."""

from __future__ import annotations

import functools
import importlib
import inspect
import logging
from collections.abc import Callable
from typing import Any

from tf_convxla import _failures


class Patch:
    def __init__(
        self, module: str, path: str, wrapper: Callable[..., Any], bypasses: bool = False
    ) -> None:
        """`wrapper` is given the function at that dotted path, and then each call's arguments.

        If it `bypasses` the function, it is not put over another library's patch, which would then
        miss calls.
        """
        self._module, self._path, self._wrapper, self._bypasses = module, path, wrapper, bypasses
        self._installed: Any = None

    def _place(self) -> tuple[Any, str]:
        *owners, name = self._path.split(".")
        return functools.reduce(getattr, owners, importlib.import_module(self._module)), name

    def apply(self) -> bool:
        """Returns whether it is in force. A function that is missing is left alone."""
        if self._installed:
            return True
        try:
            owner, name = self._place()
            original = getattr(owner, name)
        except (ImportError, AttributeError) as error:
            self.give_up(error)
            return False
        # Another library may have put one of our earlier wrappers back.
        while inspect.isfunction(original) and vars(original).get("_patch") == (self, original):
            original = vars(original)["__wrapped__"]
        if self._bypasses and not _is_unpatched(original, owner):
            return False
        wrapper = self._wrapper

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if self._installed is patched:
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        # With the function itself, as functools.wraps() copies this to whatever wraps it.
        vars(patched)["_patch"] = self, patched
        self._installed = patched
        setattr(owner, name, patched)
        return True

    def undo(self) -> None:
        """If another library has wrapped ours since, that stays, and ours only passes calls on."""
        patched = self._installed
        self._installed = None
        if patched is not None:
            owner, name = self._place()
            if getattr(owner, name, None) is patched:
                setattr(owner, name, vars(patched)["__wrapped__"])

    def give_up(self, error: Exception) -> None:
        """For when the library is not as the wrapper expects."""
        self.undo()
        message = _failures.record(f"patching {self._module}.{self._path}", repr(error))
        logging.getLogger("tf_convxla").warning("%s. Going on without that patch.", message)


def _is_unpatched(function: Any, owner: Any) -> bool:
    is_plain = type(function) is type(_is_unpatched) and not hasattr(function, "__wrapped__")
    return is_plain and function.__module__ == owner.__module__
