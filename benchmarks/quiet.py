"""Whether the machine was quiet. A virtual machine's host may take its cores away at any time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path


def _ticks() -> tuple[int, int]:
    fields = [int(text) for text in Path("/proc/stat").read_text().split()[1:9]]
    return fields[7], sum(fields)


@contextlib.contextmanager
def report_stolen_time() -> Iterator[None]:
    before = _ticks()
    yield
    stolen, total = (end - start for start, end in zip(before, _ticks(), strict=True))
    print(f"The host took {stolen / max(total, 1):.1%} of the processor time during this run.")
