"""tf-convxla: arguments and errors."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import tensorflow as tf

from tf_convxla import __version__, _files
from tf_convxla._cli import bench, info, models, run

_DEFAULT_PROBLEM = "forward,f32,nhwc,n=8,in=56x56,c=64,k=64,filter=3x3,pad=same"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a positive whole number, got {text!r}")
    return int(text)


def _shape(text: str) -> list[int]:
    return [
        _positive(size.strip()) for size in text.lower().strip("()[] ").replace("x", ",").split(",")
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tf-convxla", description="Fast convolution for TensorFlow.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    commands.add_parser("run", help=run.RUN_HELP)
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
        command.add_argument(
            "model", type=_files.expand, help="a .keras file, a SavedModel folder or a frozen .pb"
        )
        command.add_argument(
            "--batch",
            type=_positive,
            action="append",
            help="if the model leaves it open (default: 1); again for another size",
        )
        command.add_argument(
            "--shape",
            type=_shape,
            action="append",
            help="an input's whole shape, as 8x224x224x3: once for each input, and so on for "
            "another size",
        )
        command.add_argument(
            "--inputs",
            type=_files.expand,
            action="append",
            metavar="FILE",
            help="sample inputs in place of zeros: a .npy file, or a .npz with an array for each "
            "input; again for another sample",
        )
        command.add_argument(
            "--import",
            dest="modules",
            action="append",
            metavar="MODULE",
            help="a module or .py file that has the model's custom layers",
        )
        command.add_argument(
            "--fetch",
            action="append",
            metavar="NAME",
            help="a result of a frozen graph (default: all that nothing uses)",
        )
        command.add_argument(
            "--training", action="store_true", help="include the gradients (.keras only)"
        )
    tune.add_argument(
        "--threads",
        type=_positive,
        help="the intra-op threads that the file is for (default: as TensorFlow chooses)",
    )
    tune.add_argument(
        "-o",
        "--output",
        type=_files.expand,
        default=os.environ.get("TF_CONVXLA_AUTOTUNE_FILE") or "autotune.json",
        help="default: $TF_CONVXLA_AUTOTUNE_FILE, or autotune.json",
    )
    tune.set_defaults(run=models.tune)
    explain.set_defaults(run=models.explain)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["run"]:
        run.run(arguments[1:])
    given = _parser().parse_args(arguments)
    try:
        return given.run(given) or 0
    except (ValueError, OSError, MemoryError, tf.errors.OpError) as error:
        print(f"tf-convxla: {getattr(error, 'message', error)}", file=sys.stderr)
        return 1
