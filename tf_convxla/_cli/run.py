"""tf-convxla run.

The program loads this file by its path, so it imports nothing of the package. That would load
TensorFlow, and the user's script must be the first to do so.
"""

from __future__ import annotations

import argparse
import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

RUN_HELP = "run a Python script or module with enable() on"


def run(arguments: Sequence[str]) -> NoReturn:
    """Becomes Python itself, with startup/sitecustomize.py on its path."""
    parser = argparse.ArgumentParser(
        "tf-convxla run",
        usage="%(prog)s [--summary] [--gpu] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]",
        description=f"{RUN_HELP}. What follows these options goes to Python as it is.",
    )
    parser.add_argument(
        "--summary", action="store_true", help="at exit, say what ran on tf_convxla and what not"
    )
    parser.add_argument("--gpu", action="store_true", help="as enable(gpu=True)")
    own = list(itertools.takewhile({"--summary", "--gpu", "-h", "--help"}.__contains__, arguments))
    given, for_python = parser.parse_args(own), arguments[len(own) :]
    if not for_python:
        parser.error("it needs a script or -m MODULE")
    search_path = [str(Path(__file__).resolve().with_name("startup")), os.environ.get("PYTHONPATH")]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        "_TF_CONVXLA_RUN_PREFIX": sys.prefix,
        "_TF_CONVXLA_RUN_GPU": "1" * given.gpu,
        "_TF_CONVXLA_RUN_SUMMARY": "1" * given.summary,
    }
    os.execve(sys.executable, [sys.executable, *for_python], environment)
