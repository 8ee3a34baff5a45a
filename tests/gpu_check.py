"""Checks and times the engine on a GPU, through its C API on PyTorch's buffers.

It needs PyTorch, NumPy, ml_dtypes and the built libraries, and neither TensorFlow nor a network.
With --device cpu it rehearses everything on the CPU engine.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
# The package's folder rather than the package, whose import needs TensorFlow.
sys.path += [str(ROOT), str(ROOT / "tf_convxla")]

import _engine  # noqa: E402
from gpu import speed, values, xla_handler  # noqa: E402
from gpu.runner import Runner  # noqa: E402

from benchmarks import cases  # noqa: E402

PARTS = ("values", "xla", "speed")
TYPES = ("f32", "f16", "bf16")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--problems", type=int, default=120, help="how many random ones to check")
    parser.add_argument("--seed", type=int, default=0, help="of the first of those")
    parser.add_argument("--only", default="", help="time the layers whose name has this text")
    parser.add_argument("--other-layers", action="store_true", help="time the odd shapes instead")
    parser.add_argument("--type", nargs="+", choices=TYPES, default=TYPES, help="to time")
    parser.add_argument("--records", type=Path, help="where to write every candidate's time")
    given, start = parser.parse_args(), time.monotonic()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = True
    runner = Runner(given.device)
    print(
        _engine.call("gpu_info" if runner.gpu else "cpu_info"),
        "PyTorch",
        torch.__version__,
        flush=True,
    )

    layers = cases.OTHER_LAYERS if given.other_layers else cases.LAYERS
    # The deadlines end the whole within 10 minutes.
    parts = {
        "values": values.check_everything(
            runner, range(given.seed, given.seed + given.problems), start + 180
        ),
        "xla": xla_handler.check_handler(runner.gpu),
        "speed": speed.time_types(runner, layers, given.only, given.type, start + 540),
    }
    verdicts = []
    for name in given.parts:
        verdicts += parts[name]
        print(f"Done with {name} after {time.monotonic() - start:.0f} s", flush=True)
    verdicts += values.nothing_was_caught()
    if given.records:
        given.records.write_text(json.dumps(_engine.call("records")))
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
