"""ResNet50 for four callers at once, with a new image size in each request."""

from __future__ import annotations

import argparse
import contextlib
from typing import NamedTuple

import numpy as np

from benchmarks.quiet import report_stolen_time
from benchmarks.ratios import Ratio
from benchmarks.workers import OURS, workers

_CALLERS = 4
_PEERS = (OURS, "tf_convxla level 0", "TensorFlow")


class _Load(NamedTuple):
    rounds: int
    requests: int  # In each round.
    batches: tuple[int, ...]
    sides: tuple[int, int]  # The least and the most.


_LOADS = {"short": _Load(12, 8, (1, 1, 2, 4), (48, 159)), "long": _Load(12, 40, (1,), (96, 288))}


def _report(name: str, load: _Load) -> None:
    """Each library starts anew, is called once, and then gets the same requests."""
    random = np.random.default_rng(0)
    totals: dict[str, list[float]] = {peer: [] for peer in _PEERS}
    latencies: dict[str, list[float]] = {peer: [] for peer in _PEERS}
    with contextlib.ExitStack() as stack:
        team = workers(stack, *_PEERS)
        for worker in team.values():
            worker.ask("start_serving", cap=600)
        for number in range(load.rounds):
            shapes = [
                (random.choice(load.batches), *random.integers(*load.sides, 2, endpoint=True), 3)
                for _ in range(load.requests)
            ]
            for peer in _PEERS[:: -1 if number % 2 else 1]:
                total, each = team[peer].ask("serve", shapes, _CALLERS)
                totals[peer].append(total)
                latencies[peer] += each
    for peer in _PEERS:
        rate = len(latencies[peer]) / sum(totals[peer])
        median, slow = 1e3 * np.percentile(latencies[peer], [50, 99])
        speed = Ratio.of(totals["TensorFlow"], totals[peer])
        print(f"| {name} | {peer} | {rate:.1f} | {speed} | {median:.0f} | {slow:.0f} |", flush=True)


@report_stolen_time()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_LOADS)
    given = parser.parse_args()
    print("| Run | | Requests a second | Over stock | Median latency, ms | 99th percentile |")
    print("|---" * 6 + "|")
    for name, load in _LOADS.items():
        if given.only in (None, name):
            _report(name, load)


if __name__ == "__main__":
    main()
