"""The double notices what it is there to notice."""

import signal

import pytest
from calls import run_python, start_python

PRELUDE = """
from ctypes import *
cuda = CDLL("libcuda.so.1")
context, first, second, event, memory = (c_void_p() for _ in range(5))
cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
cuda.cuCtxSetCurrent(context)
for stream in first, second:
    cuda.cuStreamCreate(byref(stream), 0)
cuda.cuEventCreate(byref(event), 0)
one, host = c_size_t(1), c_byte(-1)
cuda.cuMemAlloc_v2(byref(memory), one)
"""


def test_work_is_done_only_when_it_is_waited_for(double):
    script = """
cuda.cuMemsetD8Async(memory, 7, one, first)
cuda.cuEventRecord(event, first)
for waits in False, True:
    if waits:
        cuda.cuStreamWaitEvent(second, event, 0)
    cuda.cuMemcpyDtoHAsync_v2(byref(host), memory, one, second)
    print(host.value)
    cuda.cuStreamSynchronize(second)
    print(host.value)
"""
    assert run_python(PRELUDE + script)[0].split() == ["-1", "0", "0", "7"]


@pytest.mark.parametrize(
    "misuse",
    [
        "string_at(memory, 1)",
        "cuda.cuMemFreeAsync(memory, first); cuda.cuMemsetD8Async(memory, 7, one, first)",
        "cuda.cuDevicePrimaryCtxRetain(byref(context), 1); cuda.cuCtxSetCurrent(context); "
        "cuda.cuMemsetD8Async(memory, 7, one, None)",
    ],
    ids=["on the host", "after it is freed", "on the other GPU"],
)
def test_memory_faults(double, misuse):
    process = start_python(f"{PRELUDE}{misuse}\ncuda.cuCtxSynchronize()")
    process.communicate()
    assert process.returncode == -signal.SIGSEGV
