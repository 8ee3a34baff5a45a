"""Prepared filters are kept between calls, and are never stale."""

import concurrent.futures
import gc

import engine
import keras
import numpy as np
import pytest
import tensorflow as tf
from calls import constants, run_python, traced
from reference import Case, assert_close

import tf_convxla
from tf_convxla import autotune

CASE = Case.square(1, 12, 24, 32)
IMAGE, WEIGHTS, OUTPUT = CASE.tensors()
X = tf.constant(IMAGE)
# No sample of the weights would find it.
PLACE = (1, 1, 5, 7)


@pytest.fixture(autouse=True)
def fresh_kernels():
    """A shared eager kernel grows wary of filters that change often, as they do here."""
    tf_convxla.enable()
    tf_convxla.disable()


def ours(w, x=X):
    return tf_convxla.conv2d(x, w, 1, "SAME")


def expected(w):
    return CASE.solve("forward", IMAGE, np.asarray(w), OUTPUT)


def kept():
    return autotune.stats().kept_filters


def address(variable):
    return np.asarray(memoryview(tf.convert_to_tensor(variable))).ctypes.data


def restore(v, tmp_path):
    tf.train.Checkpoint(v=tf.Variable(v * 3)).write(tmp_path / "checkpoint")
    tf.train.Checkpoint(v=v).read(tmp_path / "checkpoint")


def optimize(jit_compile):
    def update(v, _):
        optimizer = keras.optimizers.Adam(0.5)
        optimizer.build([v])
        traced(lambda: optimizer.apply([tf.ones_like(v)], [v]) and None, jit_compile)()

    return update


UPDATES = {
    "assign": lambda v, _: v.assign(2 * v),
    "assign_sub": lambda v, _: v.assign_sub(tf.scatter_nd([PLACE], [9.0], v.shape)),
    "slice": lambda v, _: v[PLACE].assign(9.0),
    "scatter": lambda v, _: v.scatter_add(tf.IndexedSlices(tf.ones_like(v[:1]), [1])),
    "scatter_nd": lambda v, _: v.scatter_nd_update([PLACE], [9.0]),
    "apply op": lambda v, _: tf.raw_ops.ResourceApplyGradientDescent(
        var=v.handle, alpha=0.5, delta=tf.ones_like(v)
    ),
    "optimizer": optimize(False),
    "compiled optimizer": optimize(True),
    "compiled assign": lambda v, _: traced(lambda: v.assign_add(v)[PLACE], True)(),
    "checkpoint": restore,
}


def caller(mode, v):
    if mode == "enabled":
        tf_convxla.enable()
        return traced(lambda: tf.nn.conv2d(X, v, 1, "SAME") * 1.0)
    return traced(lambda: ours(v)) if mode == "graph" else lambda: ours(v)


@pytest.mark.parametrize("mode", ["eager", "graph", "enabled"])
@pytest.mark.parametrize("update", UPDATES)
def test_call_change_call(mode, update, tmp_path):
    v = tf.Variable(WEIGHTS)
    call = caller(mode, v)
    for _ in range(3):
        assert_close(call(), expected(v))
    assert kept() == 1
    for _ in range(2):
        UPDATES[update](v, tmp_path)
        assert not np.array_equal(v, WEIGHTS)
        for _ in range(4):
            assert_close(call(), expected(v))


def model_of(layer):
    return keras.Sequential([keras.Input(IMAGE.shape[1:]), layer(32, 3, padding="same")])


@pytest.mark.parametrize("layer", [keras.layers.Conv2D, tf_convxla.layers.Conv2D])
def test_set_weights_and_load_weights(layer, tmp_path):
    tf_convxla.enable()
    model = model_of(layer)
    model.jit_compile = False

    def check(weights):
        for _ in range(3):
            assert_close(model.predict_on_batch(IMAGE), expected(weights))
        assert kept() == 1

    model.set_weights([WEIGHTS, np.zeros(32)])
    model.save_weights(tmp_path / "a.weights.h5")
    check(WEIGHTS)
    model.set_weights([-WEIGHTS, np.zeros(32)])
    check(-WEIGHTS)
    model.load_weights(tmp_path / "a.weights.h5")
    check(WEIGHTS)


def aligned(values, view):
    """TensorFlow borrows only memory that is aligned to 64 bytes."""
    if view:
        room = np.zeros(values.size + 16, np.float32)
        array = room[-room.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
        array[...] = values
        return array
    tried = [(values.copy(), np.empty(2000 + 16 * i, np.uint8)) for i in range(200)]
    return next(array for array, _ in tried if array.ctypes.data % 64 == 0)


def test_weights_from_numpy_are_kept_wherever_their_copy_happens_to_lie():
    pairs = [(tf.Variable(WEIGHTS), np.empty(2000 + 16 * i, np.uint8)) for i in range(40)]
    for v, _ in pairs * 2:
        ours(v)
    assert kept() == 40


@pytest.mark.parametrize("view", [False, True])
@pytest.mark.parametrize("source", ["dlpack", "variable", "feed", "EagerTensor"])
def test_memory_that_numpy_can_write_is_not_trusted(source, view):
    array = aligned(WEIGHTS, view)
    if source == "feed":
        with tf.Graph().as_default():
            fed = tf.compat.v1.placeholder(tf.float32, array.shape)
            result, session = ours(fed, IMAGE), tf.compat.v1.Session()
        call = lambda: session.run(result, {fed: array})  # noqa: E731
    elif source == "EagerTensor":
        call = caller("eager", type(X)(array, "/job:localhost/replica:0/task:0/device:CPU:0"))
    else:
        w = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        call = caller("graph", tf.Variable(w)) if source == "variable" else caller("eager", w)
    for _ in range(3):
        for _ in range(3):
            assert_close(call(), expected(array))
        array[PLACE] += 5


def test_what_writes_in_place():
    # A process of its own, as it stays on its guard afterwards.
    run_python("""
        from test_kept_filters import *
        v1 = tf.compat.v1
        tf_convxla.enable()
        with tf.Graph().as_default(), v1.Session() as session:
            v = v1.Variable(WEIGHTS, use_resource=False)
            apart = {"_noinline": True}
            nested = tf.function(lambda w: ours(w, IMAGE), experimental_attributes=apart)
            results = [ours(v, IMAGE), tf.nn.conv2d(IMAGE, v, 1, "SAME"), nested(tf.identity(v))]
            session.run(v.initializer)
            for update in (v1.scatter_nd_add(v, [PLACE], [9.0]), v1.assign_add(v, WEIGHTS), v.op):
                for result in results * 3:
                    assert_close(session.run(result), expected(session.run(v)))
                session.run(update)

        v = tf.Variable(WEIGHTS)
        call = caller("graph", v)
        call(), call()
        assert kept() == 1
        for _ in range(2):
            tf.raw_ops.InplaceAdd(x=v.value(), i=[1], v=tf.ones_like(v[:1]))
            for _ in range(3):
                assert_close(call(), expected(v))
        assert not np.array_equal(v, WEIGHTS)
    """)


def test_updates_from_another_thread():
    autotune.configure(allow_transforms=False)
    v, x = tf.Variable(tf.zeros(WEIGHTS.shape)), tf.ones(IMAGE.shape)
    call = traced(lambda: tf_convxla.conv2d(x, v, 1, "VALID") / (9 * 24))
    finished = [0]

    def write():
        for step in range(1, 200):
            tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=-1.0, delta=tf.ones_like(v))
            finished[0] = step
            for _ in range(step % 7):
                np.testing.assert_allclose(call(), step, rtol=1e-6)

    def read():
        while not writer.done():
            least, values = finished[0], np.unique(call())
            assert len(values) == 1
            assert values[0] >= least - 0.01

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        writer = pool.submit(write)
        for future in (writer, pool.submit(read), pool.submit(read)):
            future.result()


@pytest.mark.parametrize("mode", ["eager", "graph", "traced forward"])
def test_training_neither_keeps_nor_copies_its_weights(mode):
    v = tf.Variable(tf.constant(WEIGHTS) * 1)
    forward = traced(lambda: ours(v)) if mode == "traced forward" else lambda: ours(v)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(forward() ** 2)
        return tape.gradient(loss, v)

    step = traced(step) if mode == "graph" else step
    first = address(v)
    for _ in range(5):
        v.assign_sub(0.01 * step())
        assert (kept(), address(v)) == (0, first)


def test_a_graph_that_takes_filter_gradients_keeps_nothing_even_of_steady_weights():
    v = tf.Variable(WEIGHTS)
    step = traced(lambda: tf.gradients(ours(v) ** 2, v))
    step(), step(), step()
    assert kept() == 0


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    "case",
    [
        Case.square(1, 9, 300, 70),
        Case.square(2, 30, 16, 64, stride=2),
        Case.square(1, 9, 700, 128, filter=1),
        Case.square(1, 20, 40, 40, filter=5, stride=2, groups=40),
        Case.square(1, 9, 32, 48, groups=2, channels_first=True),
    ],
    ids=lambda case: case.text("forward"),
)
def test_each_algorithm_gives_the_same_bits_with_a_kept_filter(case, dtype):
    case = Case(**{**vars(case), "dtype": dtype})
    tensors = case.tensors()
    x, w, y = constants(tensors)
    arguments = case.arguments()
    calls = {
        "forward": lambda name: tf_convxla.conv2d(x, w, *arguments, algorithm=name),
        "backward_input": lambda name: tf_convxla.conv2d_backprop_input(
            x.shape, w, y, *arguments, algorithm=name
        ),
    }
    for kind, call in calls.items():
        # One filter in many formats at once, none of which may be taken for another.
        for name in set(engine.claimants(case.text(kind))) - {"naive"}:
            first = call(name)
            assert_close(first, case.solve(kind, *tensors), dtype, name)
            np.testing.assert_array_equal(call(name), first, name)
    assert kept() >= 2


def test_functions_share_a_kept_filter():
    v = tf.Variable(WEIGHTS)
    function = traced(lambda x: tf_convxla.conv2d(x, v, 1, "SAME", algorithm="winograd_6"))
    for batch in (1, 2, 3) * 3:
        function(tf.tile(X, [batch, 1, 1, 1]))
    assert kept() == 1
    assert 4 * WEIGHTS.nbytes <= autotune.stats().kept_bytes < 5 * WEIGHTS.nbytes


def test_the_limit():
    variables = [tf.Variable(WEIGHTS + i) for i in range(4)]

    def kept_under(limit):
        autotune.configure(kept_filter_limit=limit)
        for v in variables * 3:
            assert_close(tf_convxla.conv2d(X, v, 1, "SAME", algorithm="direct"), expected(v))
        assert autotune.stats().kept_bytes <= limit
        return kept()

    assert kept_under(1 << 20) == 4
    assert kept_under(int(2.5 * WEIGHTS.nbytes)) == 2
    assert kept_under(0) == 0
    with pytest.raises(ValueError, match="kept_filter_limit"):
        autotune.configure(kept_filter_limit=-1)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_the_memory_goes_with_the_model(mode):
    model = model_of(tf_convxla.layers.Conv2D)
    call = traced(model) if mode == "graph" else model
    call(X), call(X)
    assert kept() == 1
    del model, call
    keras.backend.clear_session()
    gc.collect()
    assert (kept(), autotune.stats().kept_bytes) == (0, 0)


def test_a_filter_that_is_computed_in_each_call_stays_right():
    v = tf.Variable(WEIGHTS)
    call = traced(lambda mask: ours(v * mask))
    for step in range(40):
        mask = np.ones_like(WEIGHTS)
        mask[PLACE] = step
        assert_close(call(tf.constant(mask)), expected(WEIGHTS * mask))
    assert kept() == 0
