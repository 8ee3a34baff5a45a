import os

import pytest
from rocm_doubles import FOLDER, Machine

from tf_convxla import _engine


@pytest.fixture
def machine():
    """The engine on doubles of HIP, hiprtc and MIOpen."""
    os.environ["HIP_DOUBLE_ARCHITECTURE"] = "gfx90a:sramecc+:xnack-"
    _engine.call("add_library_folder", str(FOLDER / "doubles"))
    _engine.call("use_gpu_back_end", "ROCm")
    machine = Machine()
    yield machine
    machine.largest_allocation.value = 2**62
    assert machine.allocations.value == 0
