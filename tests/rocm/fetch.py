"""Unpacks ROCm from Debian's unstable suite into a folder, and installs nothing.

It uses the Debian mirror that apt has, with a state of its own: 355 MB, and over 4 GB unpacked.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

# These bring MIOpen, HIP and hiprtc.
PACKAGES = ("libmiopen-dev", "libamdhip64-dev")


def mirror():
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    for line in subprocess.check_output(query, text=True).splitlines():
        suite, address = line.split()
        if "debian" in address and "-" not in suite:
            return address
    raise SystemExit("Fetching ROCm needs an apt that has a Debian mirror.")


def main(tree):
    tree.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tree.parent) as temporary:
        state = Path(temporary).resolve()
        for folder in ("lists/partial", "archives/partial", "parts"):
            (state / folder).mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [arch=amd64] {mirror()} sid main\n")
        places = {
            "Dir::Etc::sourcelist": "sources.list",
            "Dir::Etc::sourceparts": "parts",
            "Dir::State::status": "status",
            "Dir::State": "",
            "Dir::Cache": "",
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={state / place}" for name, place in places.items())]
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--no-install-recommends", *PACKAGES]
        subprocess.run([*apt, *download], check=True)
        for package in sorted(state.glob("archives/*.deb")):
            subprocess.run(["dpkg-deb", "-x", package, tree], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
