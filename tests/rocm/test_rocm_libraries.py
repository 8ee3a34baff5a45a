"""The real MIOpen and hiprtc, for described GPUs; and a TensorFlow that says it is for ROCm."""

import json
import os
import subprocess
import sys

import pytest
from gpu_kernel_names import KERNELS
from reference import KINDS
from rocm_doubles import FOLDER

REAL = FOLDER / "tree/usr/lib/x86_64-linux-gnu"
ARCHITECTURES = ("gfx90a:sramecc+:xnack-", "gfx942:sramecc+:xnack-", "gfx1100")
SHAPES = (
    "n=8,in=56x56,c=64,k=64,filter=3,pad=1",
    "nchw,n=2,in=19x20,c=16,k=24,filter=3x2,stride=2,pad=same",
    "n=2,in=28x28,c=32,k=64,filter=3,dilation=2,groups=4",
    "n=4,in=200,c=8,k=16,filter=5,pad=4:0",
    "n=1,in=6x9x10,c=4,k=8,filter=3,stride=1x2x2,pad=1",
)
TEXTS = [
    f"{kind},{dtype},{shape}" + ",bias,act=relu" * (kind == "fused")
    for kind in (*KINDS, "fused")
    for dtype in ("f32", "f16", "bf16")
    for shape in SHAPES
]


def run(command, **environment):
    done = subprocess.run(
        command, env={**os.environ, **environment}, cwd=FOLDER, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done


def with_real_libraries(script, argument, architecture, folder):
    """They need a newer C library than most systems have, so Python runs under its loader."""
    loader = [REAL / "ld-linux-x86-64.so.2", "--library-path", REAL]
    python = [os.path.realpath(sys.executable), "-S", "-c", script, json.dumps(argument)]
    done = run(
        [*loader, "--preload", FOLDER / "libhip_double.so", *python],
        PYTHONPATH=str(FOLDER / "package/tf_convxla"),
        HIP_DOUBLE_ARCHITECTURE=architecture,
        MIOPEN_USER_DB_PATH=str(folder),
        MIOPEN_CUSTOM_CACHE_DIR=str(folder),
        AMD_COMGR_CACHE="0",
    )
    return json.loads(done.stdout)


LIST = """
import json, sys, _engine
_engine.call("add_library_folder", "hip_alone")
listed = [_engine.call("candidates", t, _engine.Options(gpu=1)) for t in json.loads(sys.argv[1])]
print(json.dumps([_engine.call("gpu_info"), listed]))
"""
COMPILE = """
import ctypes, json, os, sys
function = ctypes.CDLL("./libcompile_kernel.so").compile_kernel
function.restype = ctypes.c_char_p
architecture = os.environb[b"HIP_DOUBLE_ARCHITECTURE"]
kernels = json.loads(sys.argv[1])
print(json.dumps({k: function(k.encode(), n, architecture).decode() for k, n in kernels.items()}))
"""


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_miopen_takes_our_descriptors_and_lists_solutions(architecture, tmp_path):
    info, listed = with_real_libraries(LIST, TEXTS, architecture, tmp_path)
    assert info["GPU back end"] == "ROCm"
    assert architecture in info["GPU"]
    for text, candidates in zip(TEXTS, listed, strict=True):
        names = [c["name"] for c in candidates if not c["failure"]]
        for layout in ("nchw", "nhwc"):
            assert any(name.startswith(f"miopen_{layout}") for name in names), text


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_hiprtc_compiles_each_portable_kernel(architecture, tmp_path):
    faults = with_real_libraries(COMPILE, {**KERNELS, "Absent": 1}, architecture, tmp_path)
    assert "could not compile Absent" in faults.pop("Absent")
    assert faults == dict.fromkeys(KERNELS, "")


ON_TENSORFLOW = """
import tensorflow as tf, tf_convxla
from tensorflow.python.framework import kernels
from tf_convxla._cli import info
found = kernels.get_registered_kernels_for_op("ConvxlaConv").kernel
print("has GPU kernels:", any(kernel.device_type == "GPU" for kernel in found))
y = tf_convxla.conv2d(tf.ones([1, 3, 3, 2]), tf.ones([3, 3, 2, 1]), 1, "VALID")
print("sum:", y.numpy().sum())
info.run()
"""


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({}, None),
        ({"LD_LIBRARY_PATH": str(FOLDER / "hip_alone")}, "cannot load libMIOpen.so.1"),
        ({"MIOPEN_DOUBLE_IS_OLD": "1"}, "MIOpen 2 is not supported"),
    ],
)
def test_on_a_rocm_build_of_tensorflow(environment, message):
    done = run(
        [sys.executable, "-c", ON_TENSORFLOW],
        PYTHONPATH=str(FOLDER / "package"),
        LD_PRELOAD=f"{FOLDER / 'librocm_tensorflow.so'}:{FOLDER / 'libhip_double.so'}",
        HIP_DOUBLE_ARCHITECTURE="gfx942",
        **{"LD_LIBRARY_PATH": str(FOLDER / "doubles"), **environment},
    )
    assert f"has GPU kernels: {not message}" in done.stdout
    assert all(text in done.stdout for text in ("sum: 18", "ROCm", "gfx942", message or "3.7.1"))
    told = [line for line in done.stderr.splitlines() if "will run on the CPU" in line]
    assert [message in line for line in told] == ([True] if message else [])
