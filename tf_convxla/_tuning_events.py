"""What is done each time that the engine has chosen for a new problem."""

from __future__ import annotations

import atexit
import ctypes
import json
import logging
import warnings

from tf_convxla import _tuning_file
from tf_convxla._library import hooks
from tf_convxla._tuning_file import Entry

# Parts of a context that go with the problem, and not with the process.
_OF_THE_PROBLEM = ("kept", "scaled", "without=")

_log = logging.getLogger("tf_convxla")
# The entries of files, by path, that have yet to be compared with what this process needs.
_unchecked: dict[str, list[Entry]] = {}
_saved_to = ""


def _settings(entry: Entry) -> set[str]:
    return {part for part in entry["context"].split(",") if not part.startswith(_OF_THE_PROBLEM)}


def _why_none_applies(entries: list[Entry], record: Entry) -> str:
    """Or "", if some are for the device, versions and settings of the record."""
    for name in ("device", "versions"):
        others = " or ".join(sorted({repr(entry[name]) for entry in entries}))
        entries = [entry for entry in entries if entry[name] == record[name]]
        if not entries:
            return f"they are for the {name} {others}, and this is {record[name]!r}"
    ours = _settings(record)
    nearest = min(map(_settings, entries), key=lambda theirs: len(theirs ^ ours))
    if nearest == ours:
        return ""
    only_theirs, only_ours = (
        ", ".join(sorted(a - b)) or "no such setting" for a, b in ((nearest, ours), (ours, nearest))
    )
    return f"they were timed with {only_theirs}, and this process has {only_ours}"


def _check_files(record: Entry) -> None:
    while _unchecked:
        path, entries = _unchecked.popitem()
        if reason := _why_none_applies(entries, record):
            _log.warning("tf_convxla: no entry of the tuning file %r applies: %s.", path, reason)


def _save(record: Entry) -> None:
    global _saved_to
    try:
        if _saved_to and (entry := _tuning_file.from_record(record)):
            _tuning_file.append(_saved_to, entry)
    except (OSError, ValueError) as error:
        _saved_to = ""
        warnings.warn(f"TF_CONVXLA_AUTOTUNE_FILE: not saved: {error}", stacklevel=1)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def _on_record(text: bytes) -> None:
    record = json.loads(text.decode(errors="replace"))
    _check_files(record)
    _save(record)


def check_at_next_miss(path: str, entries: list[Entry]) -> None:
    """Says so, once, if a file is of no use. Until then the thread count and device may change."""
    if entries:
        _unchecked[path] = entries
        hooks.convxla_set_python_tuning_listener(_on_record)


def forget_checks() -> None:
    _unchecked.clear()


def save_each_choice(path: str) -> None:
    """Before its problem runs, as a pool kills its workers as soon as it has their results."""
    global _saved_to
    if not _tuning_file.has_content(path):
        _log.warning("tf_convxla: the tuning file %r is new, so nothing is tuned yet.", path)
    _saved_to = path
    hooks.convxla_set_python_tuning_listener(_on_record)


# TensorFlow's threads must not call into an interpreter that is shutting down.
atexit.register(hooks.convxla_set_python_tuning_listener, None)
