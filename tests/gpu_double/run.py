"""Runs Python, with these arguments, where TensorFlow finds the double's two GPUs."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/gpu_double"
NAMES = (
    *("cuda.so.1", "cudart.so.12", "cublas.so.12", "cublasLt.so.12", "cudnn.so.9", "nvrtc.so.12"),
    *("cufft.so.11", "cusolver.so.11", "cusparse.so.12", "nvidia-ml.so.1"),
)

FOLDER.mkdir(parents=True, exist_ok=True)
for name in NAMES:
    link = FOLDER / f"lib{name}"
    link.unlink(missing_ok=True)
    link.symlink_to(ROOT / "bazel-bin/tests/libgpu_double.so")
os.execve(
    sys.executable, [sys.executable, *sys.argv[1:]], {**os.environ, "LD_LIBRARY_PATH": str(FOLDER)}
)
