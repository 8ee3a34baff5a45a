"""Reading the text files that people keep and edit."""

from __future__ import annotations

import json
import os
from typing import Any, TypeAlias

Path: TypeAlias = str | os.PathLike[str]
SIZE_LIMIT = 32 << 20


def expand(path: Path) -> str:
    """With the home folder for a leading ~, which no shell has seen."""
    return os.path.expanduser(path)


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 or 32 as some editors save it, with or without a byte order mark."""
    with open(path, "rb") as file:
        content = file.read(SIZE_LIMIT + 1)
    if len(content) > SIZE_LIMIT:
        raise ValueError(f"it is larger than the limit of {SIZE_LIMIT >> 20} MiB")
    return content.decode(json.detect_encoding(content))


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def field(holder: Any, name: str, kind: Any, default: Any = ...) -> Any:
    """A member of a JSON object, checked for its type."""
    if not isinstance(holder, dict):
        raise ValueError(f"expected an object, got {json.dumps(holder)[:60]}")
    if name not in holder and default is ...:
        raise ValueError(f'"{name}" is missing')
    value = holder.get(name, default)
    if not isinstance(value, kind) or isinstance(value, bool):
        raise ValueError(f'"{name}" cannot be {json.dumps(value)[:60]}')
    return value
