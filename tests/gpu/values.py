"""Holds the engine's results to the float64 reference."""

import concurrent.futures
import time

import _engine
import numpy as np
import torch
from epilogues import random_fused
from reference import KINDS, TF32_TOLERANCE, TOLERANCE, Case, activate, random_case, relative_error

from gpu.runner import TYPES, on_host

RESULT = {"forward": 2, "backward_input": 0, "backward_filter": 1, "fused": 2}
FLOATS = ("f32", "f64", "f16", "bf16")


def verdict(passed, what):
    if not passed:
        print(f"FAILED {what}", flush=True)
    return bool(passed)


def compare(runner, text, tensors, expected, out_type, scalars=(1, 1, 0.2), tf32=False):
    """Yields whether the picker's choice, and each candidate, is right."""
    tolerance = TF32_TOLERANCE if tf32 and out_type == "f32" else TOLERANCE[out_type]
    for name in ["", *runner.candidates(text, tf32=tf32)]:
        result = tensors[RESULT[text.partition(",")[0]]].fill_(77)
        try:
            runner.bind(text, tensors, scalars, algorithm=name, tf32=tf32, own_scratch=bool(name))()
        except _engine.EngineError as failure:
            # The candidates were listed without the scales, which cuDNN's fused graph lacks.
            if "takes no scalar scales" not in str(failure):
                yield verdict(False, f"{text} {name}: {failure}")
            continue
        error = relative_error(on_host(result), expected)
        yield verdict(
            error <= tolerance * (1 if expected.size >= 32 else 30),
            f"{text} {name or 'as chosen'}: error {error:.3g}",
        )


def check(runner, case, kind, tf32=False):
    out_type = "f32" if case.dtype == "i8" else case.dtype
    tensors = [
        runner.random(shape, dtype)
        for shape, dtype in zip(case.shapes, (case.dtype, case.dtype, out_type), strict=True)
    ]
    text = case.text(kind)
    expected = case.solve(kind.replace("fused", "forward"), *map(on_host, tensors))
    if kind == "fused":
        bias = runner.random((case.out_channels,), "f64" if out_type == "f64" else "f32")
        side = runner.random(case.shapes[2], out_type)
        tensors += [None, bias, side]
        text += f",bias,side={out_type},act=relu"
        expected = activate(expected + case.along_channels(on_host(bias)) + on_host(side), "relu")
    yield from compare(runner, text, tensors, expected, out_type, tf32=tf32)


def every_kind_type_and_layout(runner):
    for dtype in (*FLOATS, "i8"):
        for first in (False, True):
            case = Case(
                2, (12, 11), 16, 32, (3, 3), (2, 1), (1, 1), ((0, 1), (1, 1)), 1, dtype, first
            )
            for kind in ["fused"] if dtype == "i8" else RESULT:
                if runner.gpu:
                    yield verdict(
                        any("cudnn" in name for name in runner.candidates(case.text(kind))),
                        f"{case.text(kind)}: cuDNN offers no engine; TF_CONVXLA_LOG=1 says why",
                    )
                for tf32 in (False, True) if dtype == "f32" else (False,):
                    yield from check(runner, case, kind, tf32)


def random_problem(runner, seed):
    if seed % 4 < 3:
        case = random_case(seed, ("f32", "f32", *FLOATS))
        yield from check(runner, case, KINDS[seed % 4], tf32=seed % 3 > 0)
        return
    fused = random_fused(random_case(seed, ("f32", *FLOATS, "i8")), seed)
    names = {str(type).removeprefix("torch."): name for name, type in TYPES.items()}
    tensors = [None if t is None else runner.upload(t, names[t.dtype.name]) for t in fused.tensors]
    tf32 = fused.case.dtype == "f32"
    yield from compare(
        runner, fused.text, tensors, fused.expected, fused.out_type, fused.scalars, tf32
    )


def own_kernels(runner):
    """Shapes that reach every tile, width of reads and split."""
    same, uneven = ((1, 1), (1, 1)), ((0, 1), (2, 1))
    for case in (
        Case(3, (19, 23), 72, 136, (3, 3), (1, 1), (1, 1), same),
        Case(3, (19, 23), 72, 136, (3, 3), (1, 1), (1, 1), same, 1, "f16"),
        Case(2, (21, 17), 67, 70, (3, 2), (2, 3), (2, 1), uneven, 1, "bf16"),
        Case(2, (21, 17), 67, 70, (3, 2), (2, 3), (2, 1), uneven),
        Case(2, (15, 14), 70, 80, (2, 3), (2, 2), (1, 2), uneven, 2),
        Case(3, (20, 27), 40, 40, (3, 3), (2, 2), (1, 1), uneven, 40),
        Case(2, (13, 30), 36, 36, (7, 5), (1, 1), (1, 2), same, 36, "f16"),
        Case(2, (17, 12), 7, 7, (2, 4), (3, 2), (2, 1), uneven, 7, "bf16", True),
    ):
        for kind in RESULT:
            yield from check(runner, case, kind, tf32=True)


def long_int8_sums(runner):
    """Their odd totals are beyond what float32 can hold."""
    case = Case.square(2, 9, 256, 16, dtype="i8")
    x, w, y = case.tensors()
    x, w = np.minimum(x, -120), np.minimum(w, -120)
    expected = case.solve("forward", x, w, y)
    tensors = [runner.upload(x, "i8"), runner.upload(w, "i8"), runner.upload(y, "i32")]
    yield from compare(runner, case.text("fused") + ",out=i32", tensors, expected, "i32")


def determinism(runner):
    case = Case.square(8, 28, 64, 64)
    for kind in KINDS:
        tensors = [runner.random(shape, "f32") for shape in case.shapes]
        run, results = runner.bind(case.text(kind), tensors, tf32=True, deterministic=True), []
        for _ in range(4):
            run()
            results.append(tensors[RESULT[kind]].clone())
        yield verdict(all(results[0].equal(other) for other in results), f"determinism of {kind}")


def threads_on_a_cold_cache(runner):
    """Each thread has a stream of its own, and the engine allocates the scratch."""

    def run(index):
        if runner.gpu:
            torch.cuda.set_stream(torch.cuda.Stream())
        case, kind = Case.square(3, 19, 24, 40), KINDS[index % 3]
        arrays = case.tensors(index)
        tensors = [runner.upload(array, "f32") for array in arrays]
        call = runner.bind(case.text(kind), tensors, tf32=True, own_scratch=False)
        for _ in range(10):
            call()
        error = relative_error(on_host(tensors[RESULT[kind]]), case.solve(kind, *arrays))
        return verdict(error <= TF32_TOLERANCE, f"thread {index}: error {error:.3g}")

    with concurrent.futures.ThreadPoolExecutor(9) as pool:
        yield from pool.map(run, range(9))


def nothing_was_caught():
    """The picker's own checks must have found no fault, in cuDNN or in themselves."""
    for record in _engine.call("records"):
        faults = [
            f"{candidate['name']}: {candidate['failure']}"
            for candidate in record["candidates"]
            if (candidate["failure"] or "").startswith(("redzone", "wrong result", "failed to"))
        ]
        yield verdict(not faults, f"tuning {record['problem']}: {faults}")


def check_everything(runner, seeds, deadline):
    yield from every_kind_type_and_layout(runner)
    yield from own_kernels(runner)
    yield from long_int8_sums(runner)
    yield from determinism(runner)
    yield from threads_on_a_cold_cache(runner)
    for seed in seeds:
        if time.monotonic() > deadline:
            print(f"Time allowed {seed - seeds.start} of {len(seeds)} random problems", flush=True)
            break
        yield from random_problem(runner, seed)
