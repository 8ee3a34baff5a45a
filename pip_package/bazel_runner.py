"""Runs the Bazel release that `.bazelversion` names, fetching it if PATH has none that fits.

As a script it takes Bazel's arguments: `python pip_package/bazel_runner.py build //:native`.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import conda_forge
import installed_tensorflow

ROOT = Path(__file__).resolve().parent.parent


def _is_suitable(program: str, wanted: str) -> bool:
    """Whether the program runs here as a Bazel of the wanted major version."""
    try:
        reply = subprocess.run(
            [program, "--version"], cwd=ROOT, capture_output=True, text=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    found = re.search(r"^bazel (\d+)\.", reply.stdout, re.MULTILINE)
    return found is not None and found[1] == wanted.split(".")[0]


def _private_bazel(version: str) -> list[str]:
    prefix = conda_forge.fetch(f"bazel-{version}", [f"bazel =={version}"])
    # The `bazel` beside it is a wrapper that breaks arguments with spaces. The helper programs
    # that Bazel unpacks look for their libraries relative to the user root.
    return [
        str(prefix / "bin" / "bazel-real"),
        f"--output_user_root={prefix / 'share' / 'bazel'}",
        f"--server_javabase={prefix / 'lib' / 'jvm'}",
    ]


def run(arguments: Sequence[str], startup_options: Sequence[str] = ()) -> int:
    """Runs one Bazel command against this interpreter's TensorFlow and gives its exit status."""
    version = (ROOT / ".bazelversion").read_text().strip()
    on_path = (shutil.which(name) for name in ("bazelisk", "bazel"))
    program = next(([path] for path in on_path if path and _is_suitable(path, version)), None)
    return subprocess.call(
        [*(program or _private_bazel(version)), *startup_options, *arguments],
        cwd=ROOT,
        env={**os.environ, "TF_CONVXLA_TENSORFLOW": str(installed_tensorflow.require().folder)},
    )


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
