"""Whole models with enable() against stock graph mode and OpenVINO, at 224x224."""

from __future__ import annotations

import argparse
import contextlib
import itertools

from benchmarks.quiet import report_stolen_time
from benchmarks.workers import OURS, race, workers

_STOCK = ("TensorFlow", "TensorFlow oneDNN")
_BATCHES = {"inference": (1, 4), "training": (4,)}


@report_stolen_time()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=["ResNet50", "VGG16", "MobileNetV2"],
        help="names in keras.applications",
    )
    parser.add_argument(
        "--modes", nargs="+", default=["inference", "training"], choices=["inference", "training"]
    )
    everyone = [*_STOCK, "OpenVINO"]
    parser.add_argument("--peers", nargs="+", default=everyone, choices=everyone)
    given = parser.parse_args()
    peers = given.peers
    stock = [peer for peer in peers if peer in _STOCK]
    if not stock:
        parser.error("memory is compared with stock, so --peers needs a TensorFlow")
    print(
        f"| Model | {OURS} |",
        " | ".join(peers),
        "| Peak memory over stock |\n" + "|---" * (len(peers) + 3) + "|",
    )
    runs = [(mode, batch) for mode in given.modes for batch in _BATCHES[mode]]
    for (mode, batch), name in itertools.product(runs, given.models):
        with contextlib.ExitStack() as stack:
            team = workers(stack, OURS, *(stock if mode == "training" else peers))
            outcomes = race(
                team,
                ("model", name, mode == "training", batch),
                rounds=5,
                seconds=0.3,
                cap=60,
                tolerance=1e-2,
            )
            memory = {
                peer: team[peer].ask("peak_memory")
                for peer in (OURS, *stock)
                if isinstance(outcomes[peer], float)
            }
        ours = float(outcomes[OURS])
        cells = (
            f"{time * 1e3:.4g} ms, {time / ours:.2f}"
            if isinstance(time := outcomes.get(peer, "-"), float)
            else time
            for peer in peers
        )
        print(
            f"| {name} {mode}, batch {batch} | {ours * 1e3:.4g} ms |",
            " | ".join(cells),
            f"| {memory.pop(OURS) / min(memory.values()):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
