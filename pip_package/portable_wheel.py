"""Builds a manylinux_2_28 wheel in dist/, for this Python's TensorFlow release.

The compiler is a recent GCC with an old C library's headers. What the code needs of libstdc++ is
taken from an old shared one where it can be, and from the compiler's static one otherwise.
"""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import bazel_runner
import conda_forge

_MACHINE = platform.machine()
_SUBDIRECTORY = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[_MACHINE]


def _environment() -> dict[str, str]:
    toolchain = conda_forge.fetch(
        "gcc-12-glibc-2.28",
        [f"gxx_impl_{_SUBDIRECTORY} 12.*", f"sysroot_{_SUBDIRECTORY} 2.28.*"],
    )
    patchelf = conda_forge.fetch("patchelf", ["patchelf"])
    old_library = conda_forge.fetch("libstdcxx-7", ["libstdcxx-ng 7.*"]) / "lib/libstdc++.so.6"
    # Colons part the libraries, and % escapes one.
    libraries = [str(old_library), "-l%:libstdc++.a", "-Wl,--exclude-libs=libstdc++.a", "-lm"]
    tools = toolchain / f"bin/{_MACHINE}-conda-linux-gnu"
    options = [
        f"--repo_env=CC={tools}-gcc",
        f"--repo_env=BAZEL_LINKLIBS={':'.join(libraries)}",
        # Bazel would choose the machine's own gold or lld.
        "--linkopt=-fuse-ld=bfd",
        "--features=-supports_start_end_lib",
    ]
    given = os.environ.get("TF_CONVXLA_BAZEL_OPTIONS", "")
    return {
        **os.environ,
        "PATH": os.pathsep.join([str(patchelf / "bin"), os.environ["PATH"]]),
        "TF_CONVXLA_BAZEL_OPTIONS": f"{given} {shlex.join(options)}",
        "TF_CONVXLA_PORTABLE_WHEEL": "1",
    }


def main() -> None:
    environment = _environment()

    def run(*arguments: str | Path) -> None:
        command = [sys.executable, "-m", *arguments]
        if status := subprocess.call(command, cwd=bazel_runner.ROOT, env=environment):
            sys.exit(status)

    with tempfile.TemporaryDirectory() as folder:
        run("hatchling", "build", "--target=wheel", f"--directory={folder}")
        (wheel,) = Path(folder).glob("*.whl")
        # It fails if a symbol is too new for the tag. TensorFlow's libraries are loaded first.
        tag = f"--plat=manylinux_2_28_{_MACHINE}"
        run("auditwheel", "repair", tag, "--exclude=libtensorflow_*", "--wheel-dir=dist", wheel)


if __name__ == "__main__":
    main()
