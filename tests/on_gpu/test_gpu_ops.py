"""Our ops on a GPU: eagerly, in graphs and under XLA."""

import functools
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from calls import MODES, convolve, run_python, with_gradients
from epilogues import random_fused
from gpu_calls import gpu_records, launches, normal, on_cpu, on_gpu
from reference import KINDS, TF32_TOLERANCE, Case, assert_close, random_case, relative_error

import tf_convxla
from tf_convxla import autotune
from tf_convxla._cli import info

SMALL = Case.square(2, 6, 4, 8, stride=2)


def check_all_directions(case, mode, device="GPU:0", **options):
    tensors = case.tensors()
    function = MODES[mode](with_gradients(functools.partial(convolve, case, **options)))
    results = on_gpu(function, *on_cpu(*tensors), device=device)
    for kind, result in zip(KINDS, results, strict=True):
        assert_close(result, case.solve(kind, *tensors), case.dtype, case.text(kind))


@pytest.mark.parametrize("mode", MODES)
def test_random_problems(mode):
    for seed in range(12):
        check_all_directions(random_case(seed, ("f32", "f64", "f16", "bf16")), mode)
    assert len(gpu_records()) == len(autotune.results()) == 36


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("case", "algorithm", "counter"),
    [
        (SMALL, None, "cudnn"),
        (Case.square(2, 5, 8, 4, filter=1), "cublas", "cublas"),
        (Case.square(1, 5, 8, 8, groups=8), "depthwise_2", "own"),
        (Case.square(1, 6, 8, 24, dtype="f16"), "implicit_64x32", "own"),
        (SMALL, "naive", "own"),
    ],
)
def test_each_family_on_the_second_gpu(double, mode, case, algorithm, counter):
    with launches() as counts:
        check_all_directions(case, mode, "GPU:1", algorithm=algorithm)
    assert counts[counter] >= 3


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["f32", "f16", "i8"])
def test_fused(mode, dtype):
    case = Case.square(2, 5, 4, 8, dtype=dtype)
    for seed in range(5):
        fused = random_fused(case, seed)
        x, w, out, *rest = fused.tensors
        scale, side_scale, slope = fused.scalars
        scale = scale if rest[0] is None else scale * rest[0]

        def run(x, w, channel_scale, bias, side, fused=fused, out=out, numbers=(side_scale, slope)):
            return tf_convxla.fused_conv2d(
                *(x, w, 1, "SAME"),
                conv_scale=fused.scalars[0] if channel_scale is None else channel_scale,
                bias=bias,
                side_input=side,
                side_input_scale=numbers[0],
                negative_slope=numbers[1],
                activation=fused.activation,
                out_dtype=out.dtype,
                rounding=fused.rounding,
            )

        given = (x, w, None if rest[0] is None else scale, *rest[1:])
        result = on_gpu(MODES[mode](run), *(a if a is None else on_cpu(a)[0] for a in given))
        assert_close(result, fused.expected, fused.out_type, fused.text)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_operands_that_the_host_reads_may_live_on_the_gpu(mode):
    x, w, y = tensors = SMALL.tensors()
    with tf.device("GPU"):
        sizes, scale = map(tf.identity, on_cpu(np.int64(x.shape), np.float32(3)))

    def run(x, w, y, sizes, scale):
        return (
            tf_convxla.conv2d_backprop_input(sizes, w, y, *SMALL.arguments()),
            tf_convxla.fused_conv2d(x, w, *SMALL.arguments(), side_input=y, side_input_scale=scale),
        )

    gradient, fused = on_gpu(MODES[mode](run), *on_cpu(x, w, y), sizes, scale)
    assert_close(gradient, SMALL.solve("backward_input", *tensors))
    assert_close(fused, SMALL.solve("forward", *tensors) + 3 * y)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_an_empty_batch(mode):
    function = MODES[mode](with_gradients(lambda x, w: tf_convxla.conv2d(x, w, 1, "SAME")))
    y, dx, dw = on_gpu(function, normal(0, 5, 5, 4), normal(3, 3, 4, 8), normal(0, 5, 5, 8))
    assert (y.shape, dx.shape, dw.shape) == ((0, 5, 5, 8), (0, 5, 5, 4), (3, 3, 4, 8))
    assert not dw.any()


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_back_and_forth_between_two_gpus(double, mode):
    def chain(x, w, devices=("GPU:0", "GPU:1", "GPU:0", "GPU:1")):
        for device in devices:
            with tf.device(device):
                x = tf_convxla.conv2d(x, w, 1, "SAME")
        return x

    operands = normal(1, 6, 6, 4), normal(3, 3, 4, 4)
    assert_close(on_gpu(MODES[mode](chain), *operands), chain(*operands, ["CPU"] * 4))


def test_a_session_that_grows():
    case = Case.square(1, 5, 4, 4)
    x, w, y = case.tensors()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        value = fed = tf.compat.v1.placeholder(tf.float32)
        expected = x
        for _ in range(2):
            value, expected = convolve(case, value, w), case.solve("forward", expected, w, y)
            assert_close(session.run(value, {fed: x}), expected)
    assert len(gpu_records()) == 1


def test_many_threads_tune_and_run():
    autotune.configure(level=4)
    cases = [Case.square(1, size, 4, 4) for size in (4, 5, 6)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_all_directions, cases * 3, sorted([*MODES] * 3)))
    assert autotune.stats().misses == 9


def test_tf32_follows_the_switch():
    case = Case.square(1, 6, 8, 24)
    x, w, y = case.tensors()
    function = functools.partial(convolve, case, algorithm="implicit_64x32")
    with pytest.raises(tf.errors.InvalidArgumentError, match="TF32 on"):
        on_gpu(function, *on_cpu(x, w))
    tf.config.experimental.enable_tensor_float_32_execution(True)
    error = relative_error(on_gpu(function, *on_cpu(x, w)), case.solve("forward", x, w, y))
    assert 1e-5 < error < TF32_TOLERANCE


def test_a_kept_filter_is_transposed_once_and_never_stale(double):
    x, w, y = SMALL.tensors()
    image, weights = on_cpu(x)[0], tf.Variable(w)
    function = MODES["graph"](lambda x: convolve(SMALL, x, weights))
    for factor in (1, 2):
        weights.assign(on_cpu(factor * w)[0])
        kernels = []
        for _ in range(4):
            with launches() as counts:
                assert_close(on_gpu(function, image), factor * SMALL.solve("forward", x, w, y))
            kernels.append(counts["own"])
        assert kernels[-1] == kernels[0] - 1
    assert autotune.stats().kept_filters == 1


def test_info_checks_each_gpu(capsys):
    assert info.run() == 0
    assert capsys.readouterr().out.count(": ok") == 8 * len(tf.config.list_logical_devices("GPU"))


def test_without_a_usable_back_end_ops_go_to_the_cpu(double, tmp_path):
    """TensorFlow lists the GPU without NVRTC."""
    script = """
        import ctypes, sys
        ctypes.CDLL(sys.argv[1])
        import numpy as np, tensorflow as tf, tf_convxla
        assert tf.config.list_physical_devices("GPU")
        x, w = np.ones([1, 4, 4, 2], "f4"), np.ones([3, 3, 2, 2], "f4")
        for function in tf_convxla.conv2d, tf.function(tf_convxla.conv2d):
            with tf.device("GPU"):
                assert (function(x, w, 1, "VALID").numpy() == 18).all()
        assert all(" sm_" not in record.device for record in tf_convxla.autotune.results())
        tf_convxla.enable(gpu=True)
        print(tf_convxla.explain(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), x, w))
        """
    empty = tmp_path / "libnvrtc.so.12"
    subprocess.run(
        ["c++", "-shared", f"-Wl,-soname,{empty.name}", "-xc++", "/dev/null", "-o", empty],
        check=True,
    )
    assert "libnvrtc.so.12 is too old" in run_python(script, empty)[0]
