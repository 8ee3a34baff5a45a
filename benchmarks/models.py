"""Whole models with enable() against stock graph mode, and OpenVINO and LiteRT or XLA and PyTorch.

Writes a Markdown table, and with --chart a picture.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import statistics
from collections.abc import Collection
from typing import NamedTuple

from benchmarks.quiet import report_stolen_time
from benchmarks.workers import OURS, race, workers

_STOCK = ("TensorFlow", "TensorFlow oneDNN")
_CONVERTERS = ("OpenVINO", "LiteRT")
_TRAINERS = ("XLA", "PyTorch")
_NETWORKS = (
    *("ResNet50", "MobileNetV2", "EfficientNetB0", "DenseNet121", "ConvNeXtTiny", "VGG16"),
    *("UNet", "YOLO", "Generator", "GatedAudio"),
)


class Row(NamedTuple):
    outcomes: dict[str, float | str]
    # Ours over that of the faster stock TensorFlow.
    first_call: float
    memory: float

    def speed_over(self, peers: Collection[str]) -> float:
        """The fastest of them."""
        times = (time for peer in peers if isinstance(time := self.outcomes.get(peer), float))
        return min(times, default=float("nan")) / float(self.outcomes[OURS])

    def cell(self, peer: str) -> str:
        time = self.outcomes[peer]
        if isinstance(time, str):
            return time
        return f"{time * 1e3:.4g}" + f", {self.speed_over([peer]):.2f}" * (peer != OURS)


def _measure(name: str, batch: int, training: bool, peers: list[str]) -> Row:
    with contextlib.ExitStack() as stack:
        team = workers(stack, OURS, *peers)
        request = ("model", name, training, batch)
        # Rounding flips some ReLUs, and a deep, untrained network's gradient is sensitive to that.
        tolerance = 0.2 if training else 1e-4
        outcomes = race(team, request, rounds=7, seconds=0.2, cap=180, tolerance=tolerance)
        _, stock = min((t, p) for p in _STOCK if isinstance(t := outcomes.get(p), float))
        measures = ("first_call", "peak_memory")
        return Row(outcomes, *(team[OURS].ask(m) / team[stock].ask(m) for m in measures))


def _chart(rows: dict[tuple[str, int], Row], others: Collection[str], path: str) -> None:
    import matplotlib.figure

    names, batches = (list(dict.fromkeys(column)) for column in zip(*rows, strict=True))
    figure = matplotlib.figure.Figure((9, 1.2 + 0.42 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(batches), sharex=True, sharey=True, squeeze=False)[0]
    groups = {"stock TensorFlow": _STOCK, **{peer: (peer,) for peer in others}}
    for axes, batch in zip(panels, batches, strict=True):
        for number, (label, peers) in enumerate(groups.items()):
            places = [row + 0.27 * (number - 1) for row in range(len(names))]
            speeds = [rows[name, batch].speed_over(peers) for name in names]
            bars = axes.barh(places, speeds, 0.27, label=f"over {label}")
            axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xlabel=f"speed with enable(), batch {batch}")
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


@report_stolen_time()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=_NETWORKS,
        help="names in keras.applications or benchmarks/networks.py",
    )
    parser.add_argument("--batches", nargs="+", type=int, help="by default 8, and 1 in inference")
    parser.add_argument(
        "--training", action="store_true", help="time a step of fit(), with momentum"
    )
    parser.add_argument("--peers", nargs="+", choices=[*_STOCK, *_CONVERTERS, *_TRAINERS])
    parser.add_argument("--chart", metavar="PNG")
    given = parser.parse_args()
    peers = given.peers or [*_STOCK, *(_TRAINERS if given.training else _CONVERTERS)]
    batches = given.batches or ([8] if given.training else [1, 8])
    if not set(peers) & set(_STOCK):
        parser.error("the first call and memory are compared with stock, so --peers needs one")

    columns = ("Network, batch", OURS, *peers, "First call", "Peak memory")
    print("Times in ms, and our speed over each. The last two columns are ours over stock's.\n")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    rows = {}
    for batch, name in itertools.product(batches, given.models):
        row = rows[name, batch] = _measure(name, batch, given.training, peers)
        cells = " | ".join(map(row.cell, (OURS, *peers)))
        print(
            f"| {name}, {batch} | {cells} | {row.first_call:.2f} | {row.memory:.2f} |", flush=True
        )
    print()
    for title, group in (("the best peer", peers), ("stock", _STOCK)):
        speeds = [row.speed_over(group) for row in rows.values()]
        mean = statistics.geometric_mean(speeds)
        print(f"Over {title}: geometric mean {mean:.2f}, worst {min(speeds):.2f}")
    if given.chart:
        _chart(rows, [peer for peer in peers if peer not in _STOCK], given.chart)


if __name__ == "__main__":
    main()
