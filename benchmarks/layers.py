"""Single layers against every peer. Writes a Markdown table, and with --chart a picture."""

from __future__ import annotations

import argparse
import contextlib
import statistics

from benchmarks.cases import KINDS, LAYERS, OTHER_LAYERS, Case, cases
from benchmarks.quiet import report_stolen_time
from benchmarks.workers import OURS, race, workers

_PEERS = {
    "TensorFlow": "TF",
    "TensorFlow oneDNN": "TF+",
    "XLA": "XLA",
    "PyTorch": "PT",
    "ONNX Runtime": "ORT",
    "OpenVINO": "OV",
}
_COLUMNS = (*KINDS, "forward, batch 1")


def _best(outcomes: dict[str, float | str], *peers: str) -> tuple[float, str]:
    return min(
        ((time, peer) for peer in peers if isinstance(time := outcomes[peer], float)),
        default=(float("inf"), ""),
    )


def _chart(ratios: dict[Case, float], path: str) -> None:
    import matplotlib.figure

    names = list(dict.fromkeys(case.layer.name for case in ratios))
    figure = matplotlib.figure.Figure((8, 1 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    for column, (label, marker) in enumerate(zip(_COLUMNS, "osD^", strict=True)):
        axes.scatter(list(ratios.values())[column::4], names, label=label, marker=marker, s=22)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="speed over the best peer of each case", xlim=(0, None))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


@report_stolen_time()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="layers whose name has this text")
    parser.add_argument("--peers", nargs="+", default=list(_PEERS), choices=_PEERS)
    parser.add_argument("--chart", metavar="PNG")
    given = parser.parse_args()
    ratios: dict[Case, float] = {}
    over_stock: dict[Case, float] = {}
    print(
        "Each cell: our GFLOP/s, and our speed over the best peer:",
        ", ".join(f"{v} = {k}" for k, v in _PEERS.items()),
        "\nA dagger: our tuner chose oneDNN.",
    )
    print("\n| Layer |", " | ".join(_COLUMNS), "|\n" + "|---" * 5 + "|")
    with contextlib.ExitStack() as stack:
        team = workers(stack, OURS, *given.peers)
        for case in cases(LAYERS + OTHER_LAYERS, given.only):
            outcomes = race(team, ("layer", case), rounds=5, seconds=0.04, cap=4, tolerance=1e-4)
            ours, (best, peer) = _best(outcomes, OURS)[0], _best(outcomes, *given.peers)
            ratios[case] = best / ours
            over_stock[case] = (
                _best(outcomes, *(p for p in given.peers if p.startswith("TensorFlow")))[0] / ours
            )
            start = f"| {case.layer.name} |" if len(ratios) % 4 == 1 else ""
            mark = "†" * (team[OURS].ask("last_algorithm") == "onednn")
            cell = f"{case.flops / ours / 1e9:.0f}{mark}, {best / ours:.2f} {_PEERS.get(peer, '')}"
            print(f"{start} {cell} |", end="\n" * (case.batch == 1), flush=True)
    print()
    for title, layers in (("Main layers", LAYERS), ("Other layers", OTHER_LAYERS)):
        if values := [ratio for case, ratio in ratios.items() if case.layer in layers]:
            print(
                f"{title}: geometric mean {statistics.geometric_mean(values):.2f}, "
                f"worst {min(values):.2f}"
            )
    print("Over the better stock TensorFlow, batch 8 (forward / input / filter gradient):")
    for layer in LAYERS:
        row = [
            f"{ratio:.1f}"
            for case, ratio in over_stock.items()
            if case.layer == layer and case.batch == 8
        ]
        if row and layer.name.startswith("3x3,"):
            print(f"  {layer.name}: {' / '.join(row)}")
    if given.chart:
        _chart(ratios, given.chart)


if __name__ == "__main__":
    main()
