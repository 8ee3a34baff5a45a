"""Plants solutions in the double of MIOpen, and runs problems through the C API."""

import ctypes
import dataclasses
import itertools

import engine
import numpy as np
from calls import ROOT
from reference import Case, assert_close

from tf_convxla import _engine

FOLDER = ROOT / "build/rocm"
FLAWS = (None, "atomic", "fails", "wrong", "overruns")
DIRECT, WINOGRAD = 1, 3
# The engine remembers what MIOpen has listed for a problem, so each planting gets a new one.
_SIZES = itertools.count(3)


@dataclasses.dataclass
class Solution:
    id: int
    milliseconds: int = 2
    flaw: str | None = None
    workspace: int = 0
    channels_last: bool = False
    algorithm: int = DIRECT

    def row(self):
        flaw = FLAWS.index(self.flaw)
        return self.id, self.algorithm, self.channels_last, self.workspace, self.milliseconds, flaw


def options(algorithm="", deterministic=False, gpu=0):
    return _engine.Options(algorithm.encode(), 1, deterministic, 0, 1, _engine.Schedule(), gpu + 1)


class Machine:
    def __init__(self):
        hip = ctypes.CDLL(FOLDER / "libhip_double.so", ctypes.RTLD_GLOBAL)
        self.largest_allocation = ctypes.c_int64.in_dll(hip, "hip_double_largest_allocation")
        self.allocations = ctypes.c_int64.in_dll(hip, "hip_double_allocations")
        self._miopen = ctypes.CDLL(FOLDER / "libmiopen_double.so")

    def plant(self, *solutions):
        """Gives a case that MIOpen has not been asked about."""
        self._rows = np.array([[*s.row(), 0] for s in solutions], np.int64)
        self._miopen.miopen_double_plant(ctypes.c_void_p(self._rows.ctypes.data), len(solutions))
        return Case(2, (6, next(_SIZES)), 3, 5, (3, 2), (1, 1), (1, 1), ((1, 1), (0, 1)))

    def runs(self):
        """Of each planted solution."""
        return list(self._rows[:, -1])

    def candidates(self, text):
        return {c["name"]: c["failure"] for c in _engine.call("candidates", text, options())}

    def check(self, case, kind="forward", **settings):
        tensors, result = engine.with_result(kind, case.tensors())
        _engine.call("run", case.text(kind), engine.operands(tensors), options(**settings))
        assert_close(result, case.solve(kind, *case.tensors()), case.dtype, settings)
