"""Single layers against every peer. Writes a Markdown table, and with --chart a picture."""

from __future__ import annotations

import argparse
import contextlib

from benchmarks.cases import KINDS, LAYERS, OTHER_LAYERS, Case, cases
from benchmarks.quiet import report_stolen_time
from benchmarks.ratios import Ratio
from benchmarks.workers import OURS, Race, workers

_PEERS = {
    "TensorFlow": "TF",
    "TensorFlow oneDNN": "TF+",
    "XLA": "XLA",
    "PyTorch": "PT",
    "ONNX Runtime": "ORT",
    "OpenVINO": "OV",
}
_COLUMNS = (*KINDS, "forward, batch 1")


def _chart(ratios: dict[Case, Ratio], path: str) -> None:
    import matplotlib.figure

    names = list(dict.fromkeys(case.layer.name for case in ratios))
    figure = matplotlib.figure.Figure((8, 1 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    for column, (label, marker) in enumerate(zip(_COLUMNS, "osD^", strict=True)):
        axes.scatter(
            [r.value for r in ratios.values()][column::4], names, label=label, marker=marker, s=22
        )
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
    ratios: dict[Case, Ratio] = {}
    over_stock: dict[Case, Ratio] = {}
    print(
        "Each cell: our GFLOP/s, and our speed over the best peer:",
        ", ".join(f"{v} = {k}" for k, v in _PEERS.items()),
        "\nA dagger: our tuner chose oneDNN.",
    )
    print("\n| Layer |", " | ".join(_COLUMNS), "|\n" + "|---" * 5 + "|")
    with contextlib.ExitStack() as stack:
        team = workers(stack, OURS, *given.peers)
        for case in cases(LAYERS + OTHER_LAYERS, given.only):
            race = Race(
                team,
                ("layer", case),
                rounds=5,
                seconds=0.04,
                setup_cap=4,
                round_cap=4,
                tolerance=1e-4,
            )
            if not (peer := race.fastest(given.peers)):
                raise SystemExit(f"no peer runs {case}: {race.refusals}")
            ratios[case] = race.speed_over(peer)
            if stock := race.fastest(p for p in given.peers if p.startswith("TensorFlow")):
                over_stock[case] = race.speed_over(stock)
            start = f"| {case.layer.name} |" if len(ratios) % 4 == 1 else ""
            mark = "†" * (team[OURS].ask("last_algorithm") == "onednn")
            cell = (
                f"{case.flops / race.median(OURS) / 1e9:.0f}{mark}, {ratios[case]} {_PEERS[peer]}"
            )
            print(f"{start} {cell} |", end="\n" * (case.batch == 1), flush=True)
    print()
    for title, layers in (("Main layers", LAYERS), ("Other layers", OTHER_LAYERS)):
        if values := [ratio for case, ratio in ratios.items() if case.layer in layers]:
            worst = min(values, key=lambda ratio: ratio.value)
            print(f"{title}: geometric mean {Ratio.geometric_mean(values)}, worst {worst}")
    print("Over the better stock TensorFlow, batch 8 (forward / input / filter gradient):")
    for layer in LAYERS:
        row = [
            str(ratio)
            for case, ratio in over_stock.items()
            if case.layer == layer and case.batch == 8
        ]
        if row and layer.name.startswith("3x3,"):
            print(f"  {layer.name}: {' / '.join(row)}")
    if given.chart:
        _chart(ratios, given.chart)


if __name__ == "__main__":
    main()
