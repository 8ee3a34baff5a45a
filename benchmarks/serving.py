"""ResNet50 on requests of random sizes, four at a time: the default tuner, level 0 and stock."""

from __future__ import annotations

import contextlib

from benchmarks.quiet import report_stolen_time
from benchmarks.workers import OURS, workers

_ROUNDS = 12


@report_stolen_time()
def main() -> None:
    with contextlib.ExitStack() as stack:
        team = workers(stack, OURS, "tf_convxla level 0", "TensorFlow")
        for worker in team.values():
            worker.ask("start_serving", cap=600)
        totals = dict.fromkeys(team, 0.0)
        for number in range(_ROUNDS):
            for name in list(team)[:: -1 if number % 2 else 1]:
                totals[name] += team[name].ask("time_once")
    for name, seconds in totals.items():
        print(f"{name}: {seconds:.2f} s, our speed over it {seconds / totals[OURS]:.2f}")


if __name__ == "__main__":
    main()
