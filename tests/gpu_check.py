"""Checks and times the engine on a GPU, through its C API on PyTorch's buffers.

It needs PyTorch, NumPy and tf_convxla/libconvxla_engine.so, and neither TensorFlow nor a network.
With --device cpu it rehearses everything on the CPU engine.
"""

import argparse
import functools
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parent.parent
# The package's folder rather than the package, whose import needs TensorFlow.
sys.path += [str(ROOT), str(ROOT / "tf_convxla")]

import _engine  # noqa: E402
from reference import KINDS, TOLERANCE, Case, activate, random_case, relative_error  # noqa: E402

from benchmarks import cases  # noqa: E402
from benchmarks.peers.pytorch import convolution  # noqa: E402

TYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
}
RESULT = {"forward": 2, "backward_input": 0, "backward_filter": 1, "fused": 2}


class Runner:
    def __init__(self, device):
        self.device, self.gpu = device, device == "cuda"

    def options(self, algorithm="", tf32=False):
        stream = torch.cuda.current_stream().cuda_stream if self.gpu else None
        return _engine.Options(
            algorithm.encode(), self.gpu, False, tf32, 1, _engine.Schedule(), stream
        )

    def call(self, text, tensors, **options):
        """`tensors` are in the order of the C API's operands."""
        pointers = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        operands = _engine.Operands(*pointers, *[None] * (6 - len(pointers)), 1, 1, 0.2)
        return functools.partial(_engine.call, "run", text, operands, self.options(**options))

    def random(self, shape, dtype):
        values = (
            torch.randint(-128, 128, shape)
            if dtype == "i8"
            else torch.randn(shape, dtype=torch.float64)
        )
        return values.to(TYPES[dtype]).to(self.device)

    def seconds(self, call, repeats):
        self.wait()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        self.wait()
        return (time.perf_counter() - start) / repeats

    def wait(self):
        if self.gpu:
            torch.cuda.synchronize()


def on_host(tensor):
    return tensor.double().cpu().numpy()


def check(runner, case, kind, tf32=False):
    """Yields whether each of some algorithms, and the picker's choice, is right."""
    out_type = "f32" if case.dtype == "i8" else case.dtype
    tensors = [
        runner.random(shape, dtype)
        for shape, dtype in zip(case.shapes, (case.dtype, case.dtype, out_type), strict=True)
    ]
    text, expected = (
        case.text(kind),
        case.solve(kind.replace("fused", "forward"), *map(on_host, tensors)),
    )
    if kind == "fused":
        bias, side = (
            runner.random((case.out_channels,), "f64" if out_type == "f64" else "f32"),
            runner.random(case.shapes[2], out_type),
        )
        tensors += [None, bias, side]
        text += f",bias,side={out_type},act=relu"
        expected = activate(expected + case.along_channels(on_host(bias)) + on_host(side), "relu")
    tolerance = (1e-3 if tf32 else TOLERANCE[out_type]) * (1 if expected.size >= 32 else 30)
    names = [
        c["name"]
        for c in _engine.call("candidates", text, runner.options(tf32=tf32))
        if not c["failure"]
    ]
    if runner.gpu and case.channels == 16 and not any(name.startswith("cudnn") for name in names):
        print(f"FAILED {text}: cuDNN offers no engine; TF_CONVXLA_LOG=1 says why", flush=True)
        yield False
    for name in ["", *names[:: max(len(names) // 3, 1)]]:
        result = tensors[RESULT[kind]].fill_(77)
        try:
            runner.call(text, tensors, algorithm=name, tf32=tf32)()
            error = relative_error(on_host(result), expected)
        except _engine.EngineError as failure:
            error, name = np.inf, f"{name}: {failure}"
        if not error <= tolerance:
            print(f"FAILED {text} {name or 'as chosen'}: error {error:.3g}", flush=True)
        yield error <= tolerance


def check_everything(runner, deadline):
    """Every kind, type and layout, and then random problems while there is time."""
    verdicts = []
    for dtype in TYPES:
        for first in (False, True):
            case = Case(
                2, (12, 11), 16, 32, (3, 3), (2, 1), (1, 1), ((0, 1), (1, 1)), 1, dtype, first
            )
            for kind in ["fused"] if dtype == "i8" else RESULT:
                verdicts += check(runner, case, kind)
                if dtype == "f32":
                    verdicts += check(runner, case, kind, tf32=True)
    for seed in range(60):
        if time.monotonic() < deadline:
            verdicts += check(
                runner,
                random_case(seed, ("f32", "f64", "f16", "bf16")),
                [*KINDS, "fused"][seed % 4],
            )
    return verdicts


def time_case(runner, case, fused):
    """PyTorch's time over ours. Both have TF32 on, and ours includes transforming the filter."""
    tensors = [runner.random(shape, "f32") for shape in case.shapes]
    x, w, y = tensors
    images = (
        x.permute(0, 3, 1, 2),
        w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last),
        y.clone().permute(0, 3, 1, 2),
    )
    theirs, text = convolution(case, *images), case.text
    if fused:
        bias, side = runner.random(y.shape[-1:], "f32"), y.clone()
        tensors += [None, bias, side]
        bare, text = (
            convolution(case, *images, bias=bias),
            text.replace("forward", "fused") + ",bias,side=f32,act=relu",
        )

        def theirs():
            return bare().add_(images[2]).relu_()

    calls = (runner.call(text, tensors, tf32=True), theirs)
    rounds = [[runner.seconds(call, 20 if runner.gpu else 1) for call in calls] for _ in range(6)]
    ours, other = (statistics.median(column) for column in zip(*rounds[1:], strict=True))
    print(
        f"{case.layer.name}, {'fused' if fused else case.direction}, batch {case.batch}: {ours * 1e6:.0f} us, {other / ours:.2f} times PyTorch",
        flush=True,
    )
    return other / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", default="", help="time the layers whose name has this text")
    given, start = parser.parse_args(), time.monotonic()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    runner = Runner(given.device)
    runner.random((1,), "f32")  # PyTorch makes its context first.
    print(_engine.call("gpu_info" if runner.gpu else "cpu_info"), flush=True)
    verdicts = check_everything(runner, start + 180)
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed", flush=True)

    ratios, late = {"bare": [], "fused": []}, 0
    for case in cases.cases(cases.LAYERS, given.only):
        if time.monotonic() > start + 440:  # The whole must end within 8 minutes.
            late += 1
            continue
        ratios["bare"].append(time_case(runner, case, False))
        if case.kind == "forward" == case.direction and case.batch > 1:
            ratios["fused"].append(time_case(runner, case, True))
    for name, values in ratios.items():
        if values:
            print(
                f"{name}: geometric mean {statistics.geometric_mean(values):.2f} times PyTorch over {len(values)} cases"
            )
    print(f"{late} cases were left out for lack of time")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
