"""Choosing an algorithm on a GPU, and the memory for that."""

import contextlib
import functools
from pathlib import Path

import pytest
import tensorflow as tf
from calls import MODES, convolve, run_python
from gpu_calls import (
    CUDNN_WORKSPACE,
    NONDETERMINISTIC_ENGINE,
    WRONG_ENGINE,
    gpu_records,
    launches,
    on_cpu,
    on_gpu,
)
from reference import Case, assert_close, relative_error
from tensorflow.python.client import device_lib

from tf_convxla import autotune

SMALL, LARGE = Case.square(2, 6, 4, 8), Case.square(1, 40, 256, 1, filter=1)


def checker(case, mode):
    """Runs one function again in each call, on operands that are on the GPU already."""
    x, w, y = case.tensors()
    with tf.device("GPU:0"):
        operands = list(map(tf.identity, on_cpu(x, w)))
    function, expected = (
        MODES[mode](functools.partial(convolve, case)),
        case.solve("forward", x, w, y),
    )
    return lambda: assert_close(on_gpu(function, *operands), expected)


def used_bytes():
    return tf.config.experimental.get_memory_info("GPU:0")["current"]


def test_eager_calls_graphs_and_xla_share_one_tuning():
    autotune.configure(level=4)
    for mode in MODES:
        checker(SMALL, mode)()
    (record,) = gpu_records()
    assert autotune.stats().misses == 1
    assert sum(candidate.time is not None for candidate in record.candidates) > 1


@pytest.mark.parametrize("mode", MODES)
def test_a_call_takes_only_the_scratch_that_it_needs(double, mode):
    check = checker(SMALL, mode)
    check()
    tf.config.experimental.reset_memory_stats("GPU:0")
    before = used_bytes()
    check()
    peak = tf.config.experimental.get_memory_info("GPU:0")["peak"] - before
    assert CUDNN_WORKSPACE < peak < 3 * CUDNN_WORKSPACE


@contextlib.contextmanager
def short_of_memory():
    """Leaves 1 MiB. Small pieces fill the gaps between earlier allocations."""
    limit, ballast = device_lib.list_local_devices()[1].memory_limit, []
    while (free := limit - used_bytes()) > 1 << 20:
        size = free // 4 if free > 16 << 20 else 1 << 16
        with tf.device("GPU:0"):
            ballast.append(tf.raw_ops.Empty(shape=[size // 4], dtype=tf.float32))
    yield
    ballast.clear()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("deterministic", [False, True])
def test_short_of_memory_it_runs_at_once_and_tunes_later(double, mode, deterministic):
    autotune.configure(level=4)
    if deterministic:
        tf.config.experimental.enable_op_determinism()
    check = checker(LARGE, mode)
    with short_of_memory(), launches() as counts:
        check()
    assert counts["cublas"] == 1
    assert all(candidate.time is None for candidate in gpu_records()[0].candidates)
    for expected in (True, False):
        with launches() as counts:
            check()
        assert (counts["cublas"] > 1) == expected
    assert any(c.time is not None for c in gpu_records()[0].candidates) != deterministic


def test_short_of_memory_it_does_not_wait_for_more(double):
    script = """
        import sys
        sys.path.append(sys.argv[1])
        from test_gpu_tuning import LARGE, checker, short_of_memory
        for mode in "eager", "xla":
            check = checker(LARGE, mode)
            with short_of_memory():
                check()
        """
    _, log = run_python(script, Path(__file__).parent, TF_CPP_MIN_LOG_LEVEL="0")
    # The allocator says the second only when it has waited in vain.
    assert "ran out of memory" in log and "Current allocation summary" not in log


@pytest.mark.parametrize(
    ("level", "deterministic"), [(1, False), (3, False), (4, False), (4, True)]
)
def test_a_wrong_engine_is_found_before_its_first_use(double, level, deterministic, capfd):
    double.gpu_double_set_favourite_engine(WRONG_ENGINE)
    autotune.configure(level=level)
    if deterministic:
        tf.config.experimental.enable_op_determinism()
    check = checker(SMALL, "eager")
    check()
    assert "_e1_" in capfd.readouterr().err
    with launches() as counts:
        checker(SMALL, "graph")()
    assert counts["cudnn"] <= 1


def test_level_0_checks_nothing_and_vouches_for_nothing(double):
    double.gpu_double_set_favourite_engine(WRONG_ENGINE)
    tf.config.experimental.enable_op_determinism()
    x, w, y = SMALL.tensors()
    result = on_gpu(functools.partial(convolve, SMALL), *on_cpu(x, w))
    assert relative_error(result, SMALL.solve("forward", x, w, y)) > 0.1
    autotune.configure(level=4)
    checker(SMALL, "eager")()


def test_an_unchecked_choice_from_a_file_is_checked_but_not_timed_again(double, tmp_path):
    autotune.configure(level=2, workspace_limit=1 << 20)
    checker(SMALL, "eager")()
    autotune.save(file := tmp_path / "tuned.json")
    (record,) = gpu_records()
    text = file.read_text().replace(f'"algorithm": "{record.algorithm}"', '"algorithm": "WRONG"')
    file.write_text(text.replace("WRONG", "cudnn_nhwc_e1_k2v3"))
    double.gpu_double_set_favourite_engine(WRONG_ENGINE)
    autotune.clear()
    autotune.load(file)
    checker(SMALL, "eager")()
    assert (autotune.stats().misses, autotune.stats().trials) == (0, 0)
    assert [c.name for c in gpu_records()[0].candidates if "wrong" in (c.failure or "")] == [
        "cudnn_nhwc_e1_k2v3"
    ]


def test_switches_in_the_environment(double):
    script = f"""
        import ctypes, numpy as np, tensorflow as tf, tf_convxla
        from tf_convxla import autotune
        ctypes.CDLL("libcuda.so.1").gpu_double_set_favourite_engine({NONDETERMINISTIC_ENGINE})
        autotune.configure(level=0)
        x, w = np.ones([1, 4, 4, 8], "f4"), np.ones([3, 3, 8, 8], "f4")
        for compiled in False, True:
            autotune.clear()
            tf.function(tf_convxla.conv2d, jit_compile=compiled)(x, w, 1, "VALID").numpy()
            (record,) = autotune.results()
            print("_atomic" in record.algorithm)
            assert all(c.failure for c in record.candidates if "implicit" in c.name)
        """
    out, _ = run_python(script, NVIDIA_TF32_OVERRIDE="0", XLA_FLAGS="--xla_gpu_deterministic_ops")
    assert out.split() == ["True", "False"]


def pinned(case, algorithm):
    x, w, _ = case.tensors()
    with tf.device("GPU:0"):
        operands = list(map(tf.identity, on_cpu(x, w)))
    return lambda: on_gpu(functools.partial(convolve, case, algorithm=algorithm), *operands)


def test_a_pinned_algorithm_is_checked_once(double):
    autotune.configure(level=4)
    with pytest.raises(tf.errors.InternalError, match=r"_e1_.*failed its check.*wrong result"):
        pinned(SMALL, "cudnn_nhwc_e1_k2v3")()
    run = pinned(SMALL, "cudnn_nhwc_e0_k2v3")
    for is_first in True, False:
        with launches() as counts:
            run()
        assert (counts["cudnn"] > 1) == is_first
        autotune.configure(strict=False)  # It plans again.


def test_short_of_memory_only_a_plain_library_routine_runs_unchecked(double):
    autotune.configure(level=4)
    case = Case.square(1, 32, 256, 256, stride=2, groups=256)
    check, ours = checker(case, "eager"), pinned(case, "depthwise_4")
    with short_of_memory():
        check()
        assert gpu_records()[0].algorithm.startswith("cudnn")
        with pytest.raises(tf.errors.ResourceExhaustedError, match="must be checked"):
            ours()
    ours()
    with short_of_memory():
        ours()


def test_short_of_memory_a_deterministic_choice_is_not_replaced(double):
    autotune.configure(level=4)
    tf.config.experimental.enable_op_determinism()
    check = checker(Case.square(1, 32, 256, 256, stride=2, groups=256), "eager")
    with short_of_memory(), pytest.raises(tf.errors.ResourceExhaustedError, match="to check"):
        check()
    check()
    assert gpu_records()[0].algorithm.startswith("depthwise")


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_the_half_types_own_kernels_are_not_tried_in_tuning(dtype):
    pinned(Case.square(1, 6, 8, 24, dtype=dtype), None)()
    reasons = {c.failure for c in gpu_records()[0].candidates if c.name == "implicit_64x32"}
    assert reasons == {"runs only if pinned, as it has not run on a GPU in the half types"}


@pytest.mark.parametrize(
    ("text", "mistake", "message"),
    [
        ("(erfc, erfcf(a))", "(erfc, erff(a))", "element-wise kernel.*wrong result"),
        ("if (a.offset) x +=", "if (a.offset) x -=", "no algorithm is left.*wrong result"),
    ],
)
def test_a_miscompiled_kernel_is_found_before_its_first_use(double, text, mistake, message):
    script = """
        import ctypes, sys, numpy as np, pytest, tensorflow as tf, tf_convxla
        text, mistake, message = sys.argv[1:]
        ctypes.CDLL("libcuda.so.1").gpu_double_miscompile(text.encode(), mistake.encode())
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf_convxla.enable(gpu=True)
        x, w = np.ones([1, 4, 4, 3], "f4"), np.ones([3, 3, 3, 3], "f4")
        mean, scale = np.float32([1, 2, 3]), np.float32([4, 5, 6])
        with tf.device("GPU:0"):
            layer = lambda x, a, b: tf.math.erfc((tf_convxla.conv2d(x, w, 1, "SAME") + a) * b)
            with pytest.raises(tf.errors.InternalError, match="(?s)" + message):
                tf.function(layer)(x, mean, scale).numpy()
        """
    run_python(script, text, mistake, message)
