"""tf-convxla: arguments and errors."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import tensorflow as tf

from tf_convxla import __version__
from tf_convxla._cli import bench, info, models

_DEFAULT_PROBLEM = "forward,f32,nhwc,n=8,in=56x56,c=64,k=64,filter=3x3,pad=same"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a positive whole number, got {text!r}")
    return int(text)


def _shape(text: str) -> list[int]:
    return [_positive(size.strip()) for size in text.strip("()[]").replace("x", ",").split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tf-convxla", description="Fast convolution for TensorFlow.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    commands.add_parser("info", help="show the processor, GPU and libraries found").set_defaults(
        run=lambda _: info.run()
    )

    command = commands.add_parser("bench", help="time every algorithm on one problem")
    command.add_argument(
        "problem", nargs="?", default=_DEFAULT_PROBLEM, help="default: %(default)s"
    )
    command.set_defaults(run=lambda given: bench.run(given.problem))

    tune = commands.add_parser("tune", help="tune a model's convolutions and write a tuning file")
    explain = commands.add_parser(
        "explain", help="show what enable() rewrites and fuses in a model"
    )
    for command in (tune, explain):
        command.add_argument("model", help="a .keras file or a SavedModel folder")
        command.add_argument(
            "--batch", type=_positive, default=1, help="if the model leaves it open (default: 1)"
        )
        command.add_argument(
            "--shape",
            type=_shape,
            action="append",
            help="an input's whole shape, as 8x224x224x3; once for each input",
        )
        command.add_argument(
            "--training", action="store_true", help="include the gradients (.keras only)"
        )
    tune.add_argument(
        "-o",
        "--output",
        default=os.environ.get("TF_CONVXLA_AUTOTUNE_FILE") or "autotune.json",
        help="default: $TF_CONVXLA_AUTOTUNE_FILE, or autotune.json",
    )
    tune.set_defaults(run=models.tune)
    explain.set_defaults(run=models.explain)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    try:
        return given.run(given) or 0
    except (ValueError, OSError, MemoryError, tf.errors.OpError) as error:
        print(f"tf-convxla: {getattr(error, 'message', error)}", file=sys.stderr)
        return 1
