"""The launcher's decisions for described GPUs, and its whole plans executed on the host."""

import ctypes

import engine
import native_support
import numpy as np
import pytest
from calls import run_python
from epilogues import random_fused
from reference import KINDS, assert_close, random_case

from tf_convxla import _engine

LAYER = "n=2,in=8x8,c=4,k=6,filter=3,pad=1"


def simulate(text, sm=80, tf32=False, form="", limit=1 << 32, operands=None):
    return native_support.call(
        "simulate_gpu",
        text,
        sm,
        tf32,
        form,
        ctypes.c_int64(limit),
        operands and ctypes.byref(operands),
    )


def test_same_puts_the_odd_element_last():
    assert (
        "pad=0:1x1:2"
        in _engine.call("describe", "in=8x9,c=1,k=1,filter=3x4,stride=2,pad=same")["text"]
    )


@pytest.mark.parametrize(
    ("problem", "product"),
    [
        ("filter=1", "n=1,in=128,c=4,k=6"),
        ("filter=8", "n=1,in=2,c=256,k=6"),
        ("filter=8,stride=3", "n=1,in=2,c=256,k=6"),
        ("filter=1,stride=2", None),
        ("filter=1,pad=1", None),
        ("filter=1,groups=2", None),
        ("filter=1,nchw", None),
        ("filter=8x1", None),
        ("filter=2,dilation=7", None),
    ],
)
def test_gemm_shortcuts(problem, product):
    text = f"n=2,in=8x8,c=4,k=6,{problem}"
    assert ("gemm" in engine.claimants(text)) == bool(product)
    if product:
        plan = simulate(text, form="gemm")
        assert product in plan["inner"]
        assert plan["converted"] == []


def test_the_pointwise_shortcut_can_be_turned_off():
    script = (
        "import engine\n"
        "print([('gemm' in engine.claimants(f'in=8x8,c=4,k=6,filter={f}')) for f in (1, 8)])"
    )
    assert (
        run_python(script, TF_CUDNN_DISABLE_CONV_1X1_OPTIMIZATION="1")[0].strip() == "[False, True]"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_padding_is_made_symmetric_only_when_asked(kind):
    text = f"{kind},f16,n=2,in=8x8,c=4,k=6,filter=3,pad=1:3x2:1"
    assert simulate(text)["converted"] == ["filter"]
    plan = simulate(text, form="symmetric")
    assert plan["converted"] == ["input", "filter"]
    assert all(part in plan["inner"] for part in ("in=10x9", "pad=1:1x1:1"))


@pytest.mark.parametrize(
    ("given", "sm", "tf32", "computed"),
    [
        ("f16,nhwc", 70, False, "f16,nhwc"),
        ("f16,nhwc", 61, False, "f16,nchw"),
        ("f16,nchw", 90, True, "f16,nchw"),
        ("bf16,nhwc", 80, False, "bf16,nhwc"),
        ("bf16,nhwc", 75, True, "f32,nchw"),
        ("f32,nhwc", 80, True, "f32,nhwc"),
        ("f32,nhwc", 80, False, "f32,nchw"),
        ("f32,nhwc", 70, True, "f32,nchw"),
        ("f64,nhwc", 90, True, "f64,nchw"),
    ],
)
def test_layout_and_type(given, sm, tf32, computed):
    inner = simulate(f"{given},{LAYER}", sm, tf32)["inner"]
    assert inner.startswith(f"forward,{computed}")
    assert inner.endswith("ohwi" if "nhwc" in computed else "oihw")


def test_with_one_channel_a_layout_change_is_free():
    assert simulate("n=2,in=8x8,c=1,k=1,filter=3")["converted"] == []
    assert simulate("n=2,in=8x8,c=1,k=6,filter=3")["converted"] == ["filter", "output"]


def test_a_kept_filter_is_not_converted_in_each_run():
    assert "filter" in simulate(LAYER)["converted"]
    assert "filter" not in simulate(LAYER, form="kept")["converted"]


def test_conversions_count_against_the_scratch_limit():
    with pytest.raises(RuntimeError, match="the limit is 1000"):
        simulate(LAYER, limit=1000)


@pytest.mark.parametrize("sm", [70, 80, 90])
def test_whole_plans_on_the_host(sm):
    products = 0
    for seed in range(sm, sm + 70):
        case = random_case(seed, ("f32", "f64", "f16", "bf16"))
        if np.prod(case.shapes[2]) * np.prod(case.shapes[1][:-1]) > 2e6:
            continue
        tensors = case.tensors()
        is_product = "gemm" in engine.claimants(case.text("forward"))
        products += is_product
        for kind in KINDS:
            kept = " kept" * (seed % 4 < 2 and kind != "backward_filter")
            for form in ["symmetric" * (seed % 2) + kept, *["gemm"] * is_product]:
                given, result = engine.with_result(kind, tensors)
                simulate(case.text(kind), sm, seed % 3 == 0, form, operands=engine.operands(given))
                assert_close(
                    result, case.solve(kind, *tensors), case.dtype, f"{form} {case.text(kind)}"
                )
        fused = random_fused(random_case(seed, ("f32", "f64", "bf16", "i8")), seed)
        for form in (
            "symmetric",
            "unfused" + " kept" * (seed % 2),
            *["gemm"] * (is_product and fused.case.dtype != "i8"),
        ):
            fused.tensors[2][...] = 77
            simulate(
                fused.text,
                sm,
                seed % 3 == 0,
                form,
                operands=engine.operands(fused.tensors, fused.scalars),
            )
            assert_close(fused.tensors[2], fused.expected, fused.out_type, f"{form} {fused.text}")
    assert products >= 3


def test_the_check_kernel_on_the_host():
    def scan(data, width, value=0):
        native_support.library.testing_scan.restype = ctypes.c_uint64
        return native_support.library.testing_scan(
            bytes(data), ctypes.c_int64(len(data) // max(width, 1)), width, value
        )

    data = np.random.default_rng(0).integers(2, size=4096).astype(np.uint8) * 255
    for width in (1, 2, 4, 8):
        assert scan(data, width, 255) == data.reshape(-1, width).all(axis=1).sum()
    assert (
        len(
            {
                scan(data, 0),
                scan(data[::-1].copy(), 0),
                scan(data ^ (np.arange(4096) == 7).astype(np.uint8), 0),
            }
        )
        == 3
    )
