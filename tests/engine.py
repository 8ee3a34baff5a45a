"""Runs problems on NumPy arrays through the engine's C API."""

import concurrent.futures

import numpy as np
from reference import KINDS

from tf_convxla import _engine

INSTRUCTION_SETS = _engine.call("cpu_info")["instruction_sets"]
# Every set that this kind of processor can have.
ALL_INSTRUCTION_SETS = (
    ["neon", "neon_dot"]
    if "neon" in INSTRUCTION_SETS
    else ["portable", "avx2", "avx512", "avx512_vnni"]
)
_POOL = concurrent.futures.ThreadPoolExecutor(3)


@_engine.Schedule
def _schedule(task, argument):
    _POOL.submit(task, argument)


def options(algorithm="", threads=1, deterministic=False):
    return _engine.Options(algorithm.encode(), 0, deterministic, 0, threads, _schedule)


def operands(tensors, scalars=(1, 1, 0.2)):
    pointers = [None if tensor is None else tensor.ctypes.data for tensor in tensors]
    return _engine.Operands(*pointers, *[None] * (6 - len(pointers)), *scalars)


def candidates(text, threads=1):
    return _engine.call("candidates", text, options(threads=threads))


def claimants(text, threads=1):
    return [
        candidate["name"] for candidate in candidates(text, threads) if not candidate["failure"]
    ]


# Before any test has registered one of its own.
ALGORITHMS = [candidate["name"] for candidate in candidates("in=1,c=1,k=1,filter=1")]


def with_result(kind, tensors):
    """The tensors with junk in place of the result, and that result."""
    tensors = list(tensors)
    index = (2, 0, 1)[KINDS.index(kind)]
    tensors[index] = np.full_like(tensors[index], 77)
    return tensors, tensors[index]


def run(case, kind, tensors, **settings):
    tensors, result = with_result(kind, tensors)
    _engine.call("run", case.text(kind), operands(tensors), options(**settings))
    return result
