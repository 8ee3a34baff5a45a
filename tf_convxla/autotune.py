"""The process's one autotuner: inspect it, configure it, and keep what it found."""

from __future__ import annotations

import atexit
import dataclasses
import gc
import operator
import os
import warnings
from typing import Any

from tensorflow.python.eager import context

from tf_convxla import _denylist, _engine, _files, _tuning_events, _tuning_file
from tf_convxla._library import ops

__all__ = ["Candidate", "Record", "Stats", "clear", "configure", "load", "results", "save", "stats"]

# What load() read. The cache is bounded, and save() must not drop what it has forgotten.
_loaded: dict[tuple[str, ...], _tuning_file.Entry] = {}


@dataclasses.dataclass(frozen=True)
class Stats:
    """Counts since the start, or since `clear()`."""

    runs: int  # Convolutions executed.
    hits: int
    misses: int
    trials: int  # Candidates timed.
    entries: int
    # No part of a comparison: what is held between calls at present, and a time.
    kept_filters: int = dataclasses.field(default=0, compare=False)
    kept_bytes: int = dataclasses.field(default=0, compare=False)
    tuning_seconds: float = dataclasses.field(default=0.0, compare=False)
    arena_bytes: int = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """How one algorithm fared."""

    name: str
    time: float | None  # In seconds, if it was timed.
    scratch: int  # In bytes.
    failure: str | None  # Why it was out.


@dataclasses.dataclass(frozen=True)
class Record:
    """One tuning."""

    problem: str
    kind: str
    algorithm: str
    candidates: tuple[Candidate, ...]
    device: str
    versions: str
    context: str  # The thread count and settings that the choice holds for.


def stats() -> Stats:
    """The counters."""
    return Stats(**_engine.call("stats"))


def results() -> list[Record]:
    """The records in the cache, oldest first."""
    return [
        Record(
            entry["problem"],
            entry["problem"].partition(",")[0],
            entry["algorithm"],
            tuple(Candidate(**candidate) for candidate in entry["candidates"]),
            entry["device"],
            entry["versions"],
            entry["context"],
        )
        for entry in _engine.call("records")
    ]


def clear() -> None:
    """Empties the cache, frees kept filters and zeroes the counters. Settings and files stay."""
    _loaded.clear()
    _tuning_events.forget_checks()
    _engine.call("clear")


def _new_entries() -> list[_tuning_file.Entry]:
    """The timed choices that did not come from a file."""

    def choice(entry: _tuning_file.Entry) -> tuple[Any, ...]:
        return entry.get("algorithm"), entry.get("level", 4)

    entries = filter(None, map(_tuning_file.from_record, _engine.call("records")))
    return [e for e in entries if choice(e) != choice(_loaded.get(_tuning_file.key(e), {}))]


def save(path: _files.Path) -> None:
    """Adds every timed choice to the file, keeping what it already has.

    Shapes that have run, and whose timing was put off, are timed first.

    Raises:
        ValueError: The file exists and is not a valid tuning file. It is left as it is.
    """
    if any(entry["postponed"] for entry in _engine.call("records")):
        with context.eager_mode(), context.device("/CPU:0"):
            ops.convxla_time_postponed()
    _tuning_file.merge_into(_files.expand(path), _new_entries(), older=list(_loaded.values()))


def load(path: _files.Path) -> None:
    """Adds the file's choices to the cache. Those for other devices or versions are never used.

    If none is for this process's device and settings, the logger "tf_convxla" says why.

    Raises:
        ValueError: The file is not a valid tuning file. Nothing of it is loaded.
    """
    path = _files.expand(path)
    entries = _tuning_file.read(path)
    device = _engine.call("cpu_info")["device"]
    # This processor's go last, so that they are the ones to stay if the cache overflows.
    for entry in sorted(entries, key=lambda entry: entry["device"] == device):
        _tuning_file.offer(entry)
        _loaded[_tuning_file.key(entry)] = entry
    _tuning_events.check_at_next_miss(path, entries)


def _whole_number(name: str, value: Any, most: int) -> int:
    if value is None:
        return -1
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, got {value!r}")
    if not 0 <= value <= most:
        raise ValueError(f"{name} must be from 0 to {most}, got {value}")
    return operator.index(value)


def _switch(name: str, value: bool | None) -> int:
    if value not in (None, True, False):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return -1 if value is None else int(value)


def configure(
    level: int | None = None,
    workspace_limit: int | None = None,
    allow_transforms: bool | None = None,
    denylist: _files.Path | None = None,
    strict: bool | None = None,
    kept_filter_limit: int | None = None,
) -> None:
    """Changes the settings that are given, for the whole process.

    Args:
        level: 0 chooses by the cost model; 1 times; 2 and 3 time on random data; 4, the default,
            also checks redzones and results.
        workspace_limit: The most scratch for one convolution, in bytes. By default 256 MiB on CPU
            and 4 GiB on GPU.
        allow_transforms: Whether Winograd and FFT algorithms may be chosen.
        denylist: The path of a denylist, which replaces the one in force; `""` for none.
        strict: Whether a candidate that breaks a redzone or gives a wrong result is an error.
        kept_filter_limit: The most memory for prepared filters that are kept between calls, in
            bytes. By default 256 MiB; 0 keeps none.
    """
    numbers = (
        _whole_number("level", level, 4),
        _whole_number("workspace_limit", workspace_limit, 2**63 - 1),
        _switch("allow_transforms", allow_transforms),
        _switch("strict", strict),
    )
    kept_bytes = _whole_number("kept_filter_limit", kept_filter_limit, 2**63 - 1)
    if denylist is not None:
        _denylist.install(_denylist.read(_files.expand(denylist)) if denylist != "" else [])
    _engine.call("configure", *numbers)
    if kept_bytes >= 0:
        _engine.call("set_kept_filter_limit", kept_bytes)


def _after_collection(phase: str, details: dict[str, int]) -> None:
    """Models are cyclic, so it is a full collection that frees their weights."""
    if phase == "stop" and details["generation"] == 2:
        _engine.free_unused_filters()


def _follow_environment() -> None:
    if denylist := os.environ.get("TF_CONVXLA_DENYLIST"):
        configure(denylist=denylist)
    if not (given := os.environ.get("TF_CONVXLA_AUTOTUNE_FILE")):
        return
    path = os.path.abspath(_files.expand(given))
    try:
        if _tuning_file.has_content(path):
            load(path)
    except (OSError, ValueError) as error:
        warnings.warn(f"TF_CONVXLA_AUTOTUNE_FILE: going on without it: {error}", stacklevel=1)
        return
    _tuning_events.save_each_choice(path)


_follow_environment()
gc.callbacks.append(_after_collection)
atexit.register(gc.callbacks.remove, _after_collection)
