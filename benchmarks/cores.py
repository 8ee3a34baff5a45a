"""How evenly every benchmark layer is divided for 16 and 64 threads. balance.cc has the method."""

from __future__ import annotations

import argparse
import statistics
import subprocess
from typing import NamedTuple

from benchmarks.cases import LAYERS, OTHER_LAYERS, cases

_THREADS = (16, 64)


class _Division(NamedTuple):
    efficiency: float
    serial: float
    workers: int
    description: str


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built //benchmarks:balance")
    parser.add_argument("--worst", type=int, default=3, help="how many cases to list")
    given = parser.parse_args()
    all_cases = list(cases(LAYERS + OTHER_LAYERS))
    lines = subprocess.run(
        [given.program, *map(str, _THREADS)],
        input="".join(f"{case.text}\n" for case in all_cases),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.splitlines()
    for column, threads in enumerate(_THREADS):
        divisions = []
        for case, line in zip(all_cases, lines[column :: len(_THREADS)], strict=True):
            algorithm, workers, efficiency, serial, microseconds = line.split()
            name = f"{case.layer.name}, {case.direction}, batch {case.batch}"
            description = f"{name}: {algorithm} on {workers}, {microseconds} us"
            divisions.append(_Division(float(efficiency), float(serial), int(workers), description))
        divisions.sort()
        print(
            f"{threads} threads: mean efficiency",
            f"{statistics.geometric_mean(d.efficiency for d in divisions):.2f};",
            f"{sum(d.workers == threads for d in divisions)} of {len(divisions)} cases use all;",
            f"largest serial share {max(d.serial for d in divisions if d.workers > 1):.2f}",
        )
        for worst in divisions[: given.worst]:
            print(f"  {worst.efficiency:.2f} (serial {worst.serial:.2f}) {worst.description}")


if __name__ == "__main__":
    main()
