"""The TensorFlow that this Python has, whose binary interface the build must match."""

from __future__ import annotations

import importlib.metadata
import site
import sys
from pathlib import Path
from typing import NamedTuple

RELEASES = ("2.21", "2.22")
# For a Python that has none.
DEFAULT_REQUIREMENT = f"tensorflow=={RELEASES[-1]}.*"
_NAMES = ("tensorflow", "tensorflow-cpu", "tensorflow-aarch64", "tensorflow-rocm")


class TensorFlow(NamedTuple):
    name: str
    release: str
    folder: Path

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.release}.*"


def find() -> TensorFlow | None:
    # pip's isolated build takes the user's packages off sys.path.
    own = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
    for name in _NAMES:
        for found in importlib.metadata.distributions(name=name, path=[*sys.path, *own]):
            release = ".".join(found.version.split(".")[:2])
            if release not in RELEASES:
                raise SystemExit(
                    f"tf_convxla needs TensorFlow {' or '.join(RELEASES)}, found {found.version}. "
                    f"First run: pip install '{name}=={RELEASES[-1]}.*'"
                )
            return TensorFlow(name, release, Path(str(found.locate_file("tensorflow"))))
    return None


def require() -> TensorFlow:
    if found := find():
        return found
    raise SystemExit(f"This Python has no TensorFlow. Run: pip install '{DEFAULT_REQUIREMENT}'")
