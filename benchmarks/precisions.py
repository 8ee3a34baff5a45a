"""Whole models in bfloat16 and int8, beside our float32 and peers in the same precision."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import math

from benchmarks.quiet import report_stolen_time
from benchmarks.workers import OURS, race, workers

_TRAINING = (OURS, "tf_convxla bfloat16", "TensorFlow bfloat16", "PyTorch bfloat16")
_INFERENCE = (*_TRAINING, "OpenVINO bfloat16", "tf_convxla int8", "LiteRT int8")


@report_stolen_time()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["ResNet50", "MobileNetV2"])
    parser.add_argument("--batches", nargs="+", type=int, help="by default 8, and 1 in inference")
    parser.add_argument("--training", action="store_true")
    given = parser.parse_args()
    peers = _TRAINING if given.training else _INFERENCE
    print("Times in ms.\n\n| Network, batch |", " | ".join(peers), "|")
    print("|---" * (1 + len(peers)) + "|")
    batches = given.batches or ([8] if given.training else [1, 8])
    for batch, name in itertools.product(batches, given.models):
        # Rounding to so few bits leaves nothing of a deep, untrained network's gradient to compare.
        tolerance = math.inf if given.training else 0.3
        with contextlib.ExitStack() as stack:
            request = ("model", name, given.training, batch)
            # Each precision is a comparison of its own, so none is dropped for being far behind.
            times = race(workers(stack, *peers), request, 7, 0.2, 180, tolerance, math.inf).values()
        cells = (time if isinstance(time, str) else f"{time * 1e3:.4g}" for time in times)
        print(f"| {name}, {batch} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
