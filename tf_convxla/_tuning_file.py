"""The tuning file. docs/autotuning.md has the format."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tf_convxla import _engine, _files

Entry: TypeAlias = dict[str, Any]
_FORMAT, _VERSION = "tf_convxla autotune", 1
_KEY = ("problem", "device", "versions", "context")


def _check(entry: Any) -> None:
    for name in (*_KEY, "algorithm"):
        _files.field(entry, name, str)
    if not 1 <= _files.field(entry, "level", int, 4) <= 4:
        raise ValueError('"level" must be from 1 to 4')
    for candidate in _files.field(entry, "candidates", list, []):
        _files.field(candidate, "name", str)
        _files.field(candidate, "failure", str | None, None)
        time = _files.field(candidate, "time", int | float | None, None)
        if not (0 <= (time or 0) < 1e9 and 0 <= _files.field(candidate, "scratch", int, 0) < 2**63):
            raise ValueError(f"a time or scratch size is out of range in {candidate}")
    # Another version may write problems that this one can't read.
    if entry["versions"] == _engine.call("cpu_info")["versions"]:
        _engine.call("describe", entry["problem"])


def has_content(path: _files.Path) -> bool:
    """An empty file, as `touch` or mkstemp leaves it, is a place to save to."""
    return os.path.exists(path) and os.path.getsize(path) > 0


def read(path: _files.Path) -> list[Entry]:
    """The entries, all checked."""
    place = ""
    try:
        text = _files.read_text(path)
        if not text:
            raise ValueError("it is empty")
        content = _files.parse_json(text)
        if _files.field(content, "format", str) != _FORMAT:
            raise ValueError(f'"format" is not "{_FORMAT}"')
        if (version := _files.field(content, "version", int)) != _VERSION:
            raise ValueError(
                f"it has format version {version}, and this tf_convxla reads {_VERSION}"
            )
        entries: list[Entry] = _files.field(content, "entries", list)
        for number, entry in enumerate(entries, 1):
            place = f", entry {number}"
            _check(entry)
    except ValueError as error:
        raise ValueError(f"cannot use the tuning file {path}{place}: {error}") from None
    return entries


def offer(entry: Entry) -> None:
    """Puts an entry in the cache, unless its problem is one that this version can't run."""
    candidates = entry.get("candidates", [])
    times = [-1 if c.get("time") is None else c["time"] for c in candidates]
    with contextlib.suppress(_engine.EngineError):
        _engine.call(
            "add_record",
            *(entry[name] for name in (*_KEY, "algorithm")),
            entry.get("level", 4),
            len(candidates),
            _engine.strings([c["name"] for c in candidates]),
            (ctypes.c_double * len(times))(*times),
            (ctypes.c_int64 * len(times))(*(c.get("scratch", 0) for c in candidates)),
            _engine.strings([c.get("failure") or "" for c in candidates]),
        )


def key(entry: Entry) -> tuple[str, ...]:
    return tuple(entry[name] for name in _KEY)


def _render(entries: list[Entry]) -> bytes:
    """Indented JSON with one line for each candidate."""

    def render(entry: Entry) -> str:
        fields = [
            f"   {json.dumps(k)}: {json.dumps(v)}" for k, v in entry.items() if k != "candidates"
        ]
        rows = ",".join(f"\n    {json.dumps(row)}" for row in entry.get("candidates", []))
        return "\n  {\n" + ",\n".join([*fields, f'   "candidates": [{rows}\n   ]']) + "\n  }"

    head = f'{{\n "format": "{_FORMAT}",\n "version": {_VERSION},\n "entries": ['
    return (head + ",".join(map(render, entries)) + "\n ]\n}\n").encode()


def merge_into(path: _files.Path, entries: list[Entry], older: Sequence[Entry] = ()) -> None:
    """Adds entries to the file in one atomic replacement. `older` ones yield to the file's own."""
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise ValueError(f"the tuning file {path} is not a regular, writable file")
    target.parent.mkdir(parents=True, exist_ok=True)
    # The file itself is replaced, so a lock on it would not hold.
    lock_path = target.with_name(f".{target.name}.lock")
    with open(os.open(lock_path, os.O_RDONLY | os.O_CREAT, 0o666)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        existing = read(path) if has_content(target) else []
        content = _render(
            list({key(entry): entry for entry in (*older, *existing, *entries)}.values())
        )
        if len(content) > _files.SIZE_LIMIT:
            raise ValueError(
                f"the tuning file {path} would exceed the limit of {_files.SIZE_LIMIT >> 20} MiB"
            )
        temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
        try:
            with temporary.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
