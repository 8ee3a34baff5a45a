"""Whole plans, through the C API on doubles."""

import engine
import pytest
from epilogues import random_fused
from reference import KINDS, Case, assert_close, random_case
from rocm_doubles import Solution, options

from tf_convxla import _engine, autotune

BOTH_LAYOUTS = (Solution(7, workspace=1000), Solution(8, channels_last=True))
NAMES = ("miopen_nchw_s7", "miopen_nhwc_s8")
TYPES = ("f32", "f16", "bf16")


@pytest.mark.parametrize("seed", range(45))
def test_each_layout_and_the_default_are_right(machine, seed):
    machine.plant(*BOTH_LAYOUTS)
    case = random_case(seed, TYPES)
    for name in (*NAMES, "naive"):
        machine.check(case, KINDS[seed % 3], algorithm=name)
    # A pinned solution is checked before its first use, and only then.
    first = machine.runs()
    assert min(first) > 1
    for name in NAMES:
        machine.check(case, KINDS[seed % 3], algorithm=name)
    assert machine.runs() == [runs + 1 for runs in first]


@pytest.mark.parametrize("seed", range(100, 120))
def test_our_kernels_do_the_epilogue(machine, seed):
    machine.plant(*BOTH_LAYOUTS)
    for name in NAMES:
        fused = random_fused(random_case(seed, TYPES), seed)
        operands = engine.operands(fused.tensors, fused.scalars)
        _engine.call("run", fused.text, operands, options(name))
        assert_close(fused.tensors[2], fused.expected, fused.out_type, fused.text)


@pytest.mark.parametrize("kind", KINDS)
def test_our_depthwise_kernel_races_miopen(machine, kind):
    machine.plant(*BOTH_LAYOUTS)
    machine.check(Case.square(2, 9, 8, 8, groups=8), kind)
    [record] = autotune.results()
    timed = {c.name for c in record.candidates if c.time is not None and not c.failure}
    assert {"depthwise_4", "depthwise_8"} <= timed
    assert record.algorithm.startswith("depthwise")


def test_types_that_miopen_lacks_go_to_our_kernel(machine):
    machine.plant(*BOTH_LAYOUTS)
    machine.check(Case.square(1, 7, 3, 4, dtype="f64"))
    assert autotune.results()[0].algorithm == "naive"
    with pytest.raises(_engine.EngineError, match="takes float32, float16 and bfloat16"):
        machine.check(Case.square(1, 7, 3, 4, dtype="f64"), algorithm=NAMES[0])


def test_bfloat16_reaches_miopen_uncast(machine):
    machine.plant(Solution(8, channels_last=True))
    text = "bf16,n=4,in=32x32,c=16,k=16,filter=3,pad=1"
    scratch = {c["name"]: c["scratch"] for c in _engine.call("candidates", text, options())}
    assert scratch["miopen_nhwc_s8"] == 3 * 3 * 16 * 16 * 2  # The transposed filter alone.


def test_a_stream_of_the_second_gpu(machine):
    case = machine.plant(*BOTH_LAYOUTS)
    for gpu in (1, 0, 1):
        machine.check(case, gpu=gpu)
    assert autotune.stats().runs == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [("miopen_nchw_s9", "MIOpen does not offer it"), ("implicit_64x64", "no such algorithm")],
)
def test_pinning_what_is_not_there(machine, name, message):
    with pytest.raises(_engine.EngineError, match=f"{message}.*These can: miopen_nchw_s7"):
        machine.check(machine.plant(*BOTH_LAYOUTS), algorithm=name)
