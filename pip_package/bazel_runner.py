"""Runs the Bazel release that `.bazelversion` names, fetching it if PATH has none that fits.

As a script it takes Bazel's arguments: `python pip_package/bazel_runner.py build //:native`.
"""

from __future__ import annotations

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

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


async def _fetch(version: str, prefix: Path) -> None:
    import rattler

    with tempfile.TemporaryDirectory(dir=prefix.parent) as temporary:
        packages = await rattler.solve(
            ["conda-forge"],
            [f"bazel =={version}"],
            gateway=rattler.Gateway(cache_dir=Path(temporary) / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            packages, prefix, cache_dir=Path(temporary) / "packages", show_progress=False
        )


def _private_bazel(version: str) -> list[str]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tf_convxla"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / f"bazel-{version}"
    finished = prefix / ".complete"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"Fetching Bazel {version} from conda-forge into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_fetch(version, prefix))
            finished.touch()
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
        env={**os.environ, "PYTHON_BIN_PATH": sys.executable},
    )


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
