import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import engine
import pytest

import tf_convxla
from tf_convxla import _engine, _failures, autotune


@pytest.fixture(autouse=True)
def fresh_engine():
    autotune.clear()
    yield
    tf_convxla.disable()
    autotune.configure(
        level=4,
        workspace_limit=256 << 20,
        allow_transforms=True,
        denylist="",
        strict=False,
        kept_filter_limit=256 << 20,
    )


@pytest.fixture(autouse=True)
def failures():
    """A rewrite or patch that fails gives way to stock TensorFlow, whose results are right too."""
    _failures.recent.clear()
    yield _failures.recent
    assert not _failures.recent


@pytest.fixture(params=engine.ALL_INSTRUCTION_SETS)
def instruction_set(request):
    if request.param not in engine.INSTRUCTION_SETS:
        pytest.skip(f"this processor has no {request.param}")
    before = _engine.call("cpu_info")["instruction_set"]
    _engine.call("set_instruction_set", request.param)
    yield request.param
    _engine.call("set_instruction_set", before)
