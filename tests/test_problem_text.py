"""The text form of a problem."""

import pytest
from epilogues import random_fused
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import KINDS, random_case

from tf_convxla import _engine

seeded = settings(max_examples=300, derandomize=True, database=None, deadline=None)
EXAMPLE = (
    "fused,i8,nchw,n=2,in=9x8,c=4,k=6,filter=3x2,stride=2x1,dilation=1x2,pad=1:0x2:2,groups=2,"
    "scale=channel,bias,side=i8,act=relu6,out=i32,round=truncate"
)


def canonical(text):
    return _engine.call("describe", text)["text"]


@seeded
@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.randoms(use_true_random=False))
def test_round_trip_in_any_order(seed, kind, random):
    case = random_case(seed, ("f32", "f64", "f16", "bf16", "i32"))
    fields = case.text(kind).split(",")
    random.shuffle(fields)
    described = _engine.call("describe", ",".join(fields))
    assert described["text"] == case.text(kind)
    assert (
        tuple(tuple(described[name]["shape"]) for name in ("input", "filter", "output"))
        == case.shapes
    )


def test_case_and_spacing_make_no_difference():
    typed = EXAMPLE.upper().replace("=", " = ").replace(",", ",\t").replace("X", " X ")
    assert canonical(f" {typed},\r\n") == EXAMPLE


def test_fused_round_trip():
    assert canonical(EXAMPLE) == EXAMPLE
    for seed in range(40):
        text = canonical(random_fused(random_case(seed, ("f16", "i8"), ranks=(1,)), seed).text)
        assert canonical(text) == text


@seeded
@given(
    st.integers(0, len(EXAMPLE)),
    st.integers(0, 6),
    st.text("0123456789x:,=- ", max_size=22) | st.text(max_size=5),
)
def test_damaged_text_is_refused_clearly_or_means_something(at, cut, inserted):
    try:
        text = canonical(EXAMPLE[:at] + inserted + EXAMPLE[at + cut :])
    except _engine.EngineError as error:
        assert str(error).startswith("cannot read the problem")
    else:
        assert canonical(text) == text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "'in=' is missing"),
        ("in=8x8,c=1,k=1", "'filter=' is missing"),
        ("in=8,c=1,c=2,k=1,filter=1", "'c' is given twice"),
        ("in=8,c=one,k=1,filter=1", "c needs a 64-bit whole number, got 'one'"),
        ("in=8x8,c=1,k=1,filter=1x1x1", "filter has 3 dimensions but in has 2"),
        ("in=8,c=1,k=1,filter=1,bias", "unexpected field 'bias'"),
        ("in=8,c=1,k=1,filter=1,stride=0,pad=same", "stride must be at least 1"),
        ("n=4000000000,in=4000000000,c=4000000000,k=1,filter=1", "overflows"),
    ],
)
def test_reasons(text, reason):
    with pytest.raises(_engine.EngineError, match=reason):
        canonical(text)
