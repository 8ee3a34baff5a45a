"""What it costs to keep a causal future and a masked filter's hidden inputs out of the results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.quiet import report_stolen_time
from tf_convxla._cli.bench import median_times
from tf_convxla._cli.problems import Problem

_KINDS = ("forward", "backward_input", "backward_filter")
_MASK = np.array([[1, 1, 1], [1, 0, 0], [0, 0, 0]], np.float32)[..., None, None]  # A PixelCNN's.


def _call(text: str, mask: Any = 1) -> Callable[[], Any]:
    problem = Problem(text)
    operands = problem.operands()
    filter = {"forward": 1, "backward_input": 0}.get(problem.kind)
    if filter is not None:
        operands[filter] *= mask
    return functools.partial(problem.function(), *operands)


def _cell(restricted: Callable[[], Any], ordinary: Callable[[], Any]) -> str:
    times = median_times({"restricted": restricted, "ordinary": ordinary}, rounds=25, seconds=1)
    return f"{times['restricted'] / times['ordinary']:.2f}"


@report_stolen_time()
def main() -> None:
    print("Time over that of the same layer with even padding or with no mask, at batch 8.\n")
    print("| Layer | Forward | Input gradient | Filter gradient |\n" + "|---" * 4 + "|")
    for taps, channels in (3, 128), (7, 128), (3, 512):
        layer = f"n=8,c={channels},k={channels},filter={taps}"
        cells = (
            _cell(
                _call(f"{kind},{layer},in={999 + taps}"), _call(f"{kind},{layer},in=1000,pad=same")
            )
            for kind in _KINDS
        )
        print(f"| 1-D, {taps} taps, {channels} channels, unpadded | {' | '.join(cells)} |")
    for size, channels in (32, 64), (32, 128):
        layer = f"n=8,in={size}x{size},c={channels},k={channels},filter=3,pad=1"
        cells = (_cell(_call(f"{k},{layer}", _MASK), _call(f"{k},{layer}")) for k in _KINDS[:2])
        print(f"| Masked 3x3, {size}, {channels} channels | {' | '.join(cells)} | |")


if __name__ == "__main__":
    main()
