import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest

import tf_convxla
from tf_convxla import autotune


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
