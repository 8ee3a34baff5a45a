"""The wheel's build hook: compiles the native code with Bazel."""

from __future__ import annotations

import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent))
import build_native


class BazelHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="tf_convxla-")
        folder = Path(self._temporary.name)
        # An editable install imports from the source tree. --batch leaves no server running.
        editable = version == "editable"
        destination = Path(self.root) / "tf_convxla" if editable else folder
        startup_options = ["--batch", f"--output_base={folder / 'output'}"]
        libraries = build_native.build(destination, startup_options=startup_options, links=folder)
        if not editable:
            build_data["force_include"].update(
                {str(path): f"tf_convxla/{path.name}" for path in libraries}
            )
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._temporary.cleanup()
