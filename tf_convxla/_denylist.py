"""The denylist file: one JSON object on each line. docs/autotuning.md has the format."""

from __future__ import annotations

from tf_convxla import _engine, _files

_FIELDS = {"problem", "device", "versions", "algorithms"}


def _entries(line: str) -> list[str]:
    entry = _files.parse_json(line)
    problem = _engine.call("describe", _files.field(entry, "problem", str))["text"]
    if unknown := set(entry) - _FIELDS:
        raise ValueError(f"unknown fields {sorted(unknown)}; there are {sorted(_FIELDS)}")
    where = [_files.field(entry, name, str, "") for name in ("device", "versions")]
    algorithms = _files.field(entry, "algorithms", list)
    if not all(isinstance(name, str) for name in algorithms):
        raise ValueError('"algorithms" must be a list of names')
    return [text for name in algorithms for text in (problem, *where, name)]


def read(path: _files.Path) -> list[str]:
    """Problem, device, versions and algorithm of each denial, one after another."""
    entries, place = [], ""
    try:
        for number, line in enumerate(map(str.strip, _files.read_text(path).splitlines()), 1):
            place = f", line {number}"
            if line and not line.startswith("#"):
                entries += _entries(line)
    except ValueError as error:
        raise ValueError(f"cannot use the denylist {path}{place}: {error}") from None
    return entries


def install(entries: list[str]) -> None:
    _engine.call("set_denylist", len(entries) // 4, _engine.strings(entries))
