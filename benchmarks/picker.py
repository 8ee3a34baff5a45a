"""How good the picker's choices are, and what the first call costs.

Each choice is compared with the best algorithm, found by timing all of them at length.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import time

from benchmarks.cases import LAYERS, OTHER_LAYERS, cases
from benchmarks.quiet import report_stolen_time
from tf_convxla import autotune
from tf_convxla._cli import bench
from tf_convxla._cli.problems import Problem


@report_stolen_time()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="layers whose name has this text")
    near_best, by_model, first_calls = [], [], []
    for case in cases(LAYERS + OTHER_LAYERS, parser.parse_args().only):
        problem = Problem(case.text)
        operands = problem.operands()
        costs = {c["name"]: c["cost"] for c in bench.candidates(problem) if not c["failure"]}
        cheapest = min(costs, key=costs.__getitem__)
        names = [name for name in costs if costs[name] < 4 * costs[cheapest]]
        times = bench.median_times(
            {name: functools.partial(problem.function(name), *operands) for name in names}, 5, 0.15
        )
        autotune.clear()
        start = time.perf_counter()
        problem.function()(*operands)
        first = time.perf_counter() - start
        chosen, best = autotune.results()[0].algorithm, min(times.values())
        near_best.append(times[chosen] <= 1.1 * best)
        by_model.append(times[cheapest] / best)
        first_calls.append(first / (10 * times[chosen] + 0.05))
        fastest = sorted(times, key=times.__getitem__)[:4]
        print(
            f"{case.layer.name}, {case.direction}, batch {case.batch}: "
            f"chosen {times[chosen] / best:.2f}, "
            f"level 0 {by_model[-1]:.2f}, first call {first_calls[-1]:.2f};",
            ", ".join(f"{name} {case.flops / times[name] / 1e9:.0f}" for name in fastest),
            "GFLOP/s",
            flush=True,
        )
    print(f"chosen within 10% of the best: {sum(near_best)} of {len(near_best)}")
    print(f"level 0 over the best, geometric mean: {statistics.geometric_mean(by_model):.3f}")
    print(f"first call over (10 steady calls + 50 ms), at most: {max(first_calls):.2f}")


if __name__ == "__main__":
    main()
