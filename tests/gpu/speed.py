"""Times the benchmark's layers beside PyTorch. Both may use TF32, and ours gets HWIO filters."""

import statistics
import time

import _engine
import torch

from benchmarks import cases
from benchmarks.peers.pytorch import convolution
from gpu.values import RESULT, verdict

ROUNDS = 7


def seconds(runner, call, repeats):
    runner.wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    runner.wait()
    return (time.perf_counter() - start) / repeats


def alternate(runner, calls, repeats):
    rounds = [[seconds(runner, call, repeats) for call in calls] for _ in range(ROUNDS + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def device_seconds(runner, calls):
    """Replays graphs of many calls, which leaves out the host's share."""
    if not runner.gpu:
        return alternate(runner, calls, 1)
    graphs, length = [torch.cuda.CUDAGraph() for _ in calls], 20
    for graph, call in zip(graphs, calls, strict=True):
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            for _ in range(length):
                call()
    return [total / length for total in alternate(runner, [graph.replay for graph in graphs], 5)]


def time_case(runner, case, fused, dtype):
    """Whether the results agree, and PyTorch's time over ours in a loop and on the device."""
    tensors = [runner.random(shape, dtype) for shape in case.shapes]
    x, w, y = tensors
    images = (
        x.clone().permute(0, 3, 1, 2),
        w.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last),
        y.clone().permute(0, 3, 1, 2),
    )
    theirs, text = convolution(case, *images), f"{case.text},{dtype}"
    if fused:
        # PyTorch adds a bias in a pass of its own, so it is spared one.
        tensors += [None, runner.random(y.shape[-1:], "f32") * 0, y.clone()]
        bare, text = theirs, text.replace("forward", "fused") + f",bias,side={dtype},act=relu"

        def theirs():
            return bare().add_(images[2]).relu_()

    calls = runner.bind(text, tensors, tf32=True), theirs
    calls[0]()
    order = (2, 3, 1, 0) if case.kind == "backward_filter" else (0, 2, 3, 1)
    expected = theirs().permute(order).double()
    error = float((tensors[RESULT[case.kind]] - expected).norm() / expected.norm())
    looped, device = (
        alternate(runner, calls, 100 if runner.gpu else 1),
        device_seconds(runner, calls),
    )
    canonical = _engine.call("describe", text)["text"]
    chosen = [r["algorithm"] for r in _engine.call("records") if r["problem"] == canonical]
    print(
        f"| {case.layer.name} | {'fused' if fused else case.direction} | {case.batch}",
        *(f"{ours * 1e6:.1f} | {other / ours:.2f}" for ours, other in (looped, device)),
        f"{''.join(chosen[:1])} |",
        sep=" | ",
        flush=True,
    )
    agree = verdict(
        error < (2e-2 if dtype == "bf16" else 3e-3), f"{text}: {error:.3g} from PyTorch"
    )
    return agree, looped[1] / looped[0], device[1] / device[0]


def time_layers(runner, layers, only, dtype, deadline):
    """Prints a table, and yields whether each result agrees with PyTorch's."""
    print("| Layer | Direction | Batch | Looped, µs | Ratio | Device, µs | Ratio | Algorithm |")
    ratios, late = {"bare": [], "fused": []}, 0
    for case in cases.cases(layers, only):
        fusable = case.kind == "forward" == case.direction and case.batch > 1
        for name in ratios if fusable else ["bare"]:
            if time.monotonic() > deadline:
                late += 1
                continue
            agree, *pair = time_case(runner, case, name == "fused", dtype)
            ratios[name].append(pair)
            yield agree
    for name, pairs in ratios.items():
        for measure, values in zip(("looped", "device"), zip(*pairs, strict=True), strict=False):
            print(
                f"{dtype} {name}, {measure}: geometric mean {statistics.geometric_mean(values):.2f}"
                f" times PyTorch over {len(values)} cases, worst {min(values):.2f}"
            )
    if late:
        print(f"{late} cases were left out for lack of time")


def time_types(runner, layers, only, types, deadline):
    """Each has an equal share of the time that is left."""
    for done, dtype in enumerate(types):
        share = (deadline - time.monotonic()) / (len(types) - done)
        yield from time_layers(runner, layers, only, dtype, time.monotonic() + share)
