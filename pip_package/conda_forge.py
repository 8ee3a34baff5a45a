"""Programs that the build fetches for itself."""

from __future__ import annotations

import asyncio
import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path


async def _install(packages: Sequence[str], prefix: Path) -> None:
    import rattler

    with tempfile.TemporaryDirectory(dir=prefix.parent) as temporary:
        solution = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=Path(temporary) / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            solution, prefix, cache_dir=Path(temporary) / "packages", show_progress=False
        )


def fetch(name: str, packages: Sequence[str]) -> Path:
    """The folder of that name in the user's cache, with the packages installed in it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tf_convxla"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / name
    finished = prefix / ".complete"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"Fetching {name} from conda-forge into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(packages, prefix))
            finished.touch()
    return prefix
