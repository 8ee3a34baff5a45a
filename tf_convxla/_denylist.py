"""The denylist file: one JSON object on each line. docs/autotuning.md has the format."""

from __future__ import annotations

import difflib
import re
import warnings

from tf_convxla import _engine, _files

_FIELDS = {"problem", "device", "versions", "algorithms"}


def _warn_if_unknown(name: str, source: str) -> None:
    """It is no error, as the list may be shared with another version or build."""
    names = _engine.call("algorithm_names")
    if name not in names and not re.match(r"(cudnn|miopen)_n(hwc|chw)_[es]\d", name):
        guess = "".join(f"; did you mean {n!r}?" for n in difflib.get_close_matches(name, names, 1))
        warnings.warn(f"tf_convxla: {source}: no algorithm is called {name!r}{guess}", stacklevel=1)


def _entries(line: str, source: str) -> list[str]:
    entry = _files.parse_json(line)
    problem = _engine.call("describe", _files.field(entry, "problem", str))["text"]
    if unknown := set(entry) - _FIELDS:
        raise ValueError(f"unknown fields {sorted(unknown)}; there are {sorted(_FIELDS)}")
    where = [_files.field(entry, name, str, "") for name in ("device", "versions")]
    algorithms = _files.field(entry, "algorithms", list)
    if not all(isinstance(name, str) for name in algorithms):
        raise ValueError('"algorithms" must be a list of names')
    algorithms = [name.strip().lower() for name in algorithms]
    for name in algorithms:
        _warn_if_unknown(name, source)
    return [text for name in algorithms for text in (problem, *where, name)]


def read(path: _files.Path) -> list[str]:
    """Problem, device, versions and algorithm of each denial, one after another."""
    entries, place = [], ""
    try:
        for number, line in enumerate(map(str.strip, _files.read_text(path).splitlines()), 1):
            place = f", line {number}"
            if line and not line.startswith("#"):
                entries += _entries(line, f"the denylist {path}{place}")
    except ValueError as error:
        raise ValueError(f"cannot use the denylist {path}{place}: {error}") from None
    return entries


def install(entries: list[str]) -> None:
    _engine.call("set_denylist", len(entries) // 4, _engine.strings(entries))
