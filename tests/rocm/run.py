"""Builds a copy of the package with the fetched ROCm's headers, and runs pytest on that copy."""

import os
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/rocm"
sys.path.insert(0, str(ROOT / "pip_package"))

import build_native  # noqa: E402

HELPERS = ("hip_double", "hiprtc_double", "miopen_double", "compile_kernel", "rocm_tensorflow")

package = FOLDER / "package/tf_convxla"
shutil.rmtree(package, ignore_errors=True)
shutil.copytree(ROOT / "tf_convxla", package)
targets = [f"//tests/rocm:lib{name}.so" for name in HELPERS]
build_native.build(package, [f"--repo_env=ROCM_PATH={FOLDER / 'tree/usr'}", *targets])
for name in HELPERS:
    shutil.copyfile(ROOT / f"bazel-bin/tests/rocm/lib{name}.so", FOLDER / f"lib{name}.so")

# The doubles go under the real libraries' names: all of them, and HIP's alone.
real = FOLDER / "tree/usr/lib/x86_64-linux-gnu"
for folder, stem, double in (
    ("doubles", "amdhip64", "hip"),
    ("doubles", "hiprtc", "hiprtc"),
    ("doubles", "MIOpen", "miopen"),
    ("hip_alone", "amdhip64", "hip"),
):
    link = FOLDER / folder / min(real.glob(f"lib{stem}.so.*")).name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(FOLDER / f"lib{double}_double.so")
os.execv(
    sys.executable,
    [sys.executable, *sys.argv[1:], "-o", f"pythonpath={package.parent} tests"],
)
