"""Kernels plan once for each shape, and new sizes are timed only where that pays."""

import json

import native_support
import numpy as np
import pytest
import tensorflow as tf
from calls import MODES, constants, run_python
from reference import Case, assert_close

import tf_convxla
from tf_convxla import autotune

CASE = Case.square(2, 20, 32, 32)
# Its filter is so large beside its image that it is tuned apart when the filter is kept.
DEEP = Case.square(1, 6, 96, 96)


def conv(x, w):
    return tf_convxla.conv2d(x, w, 1, "SAME")


def checked(mode, case=CASE):
    """A call that checks its result."""
    tensors = case.tensors()
    x, w, _ = constants(tensors)
    function, expected = MODES[mode](conv), case.solve("forward", *tensors)
    return lambda: assert_close(function(x, w), expected)


def timed_problems(path):
    autotune.save(path)
    entries = json.loads(path.read_text())["entries"]
    assert all(any(c["time"] for c in entry["candidates"]) for entry in entries)
    return [entry["problem"] for entry in entries]


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_repeated_call_neither_plans_nor_prepares(mode):
    library = native_support.library
    library.testing_register_counted_algorithm()
    function = MODES[mode](conv)
    images, w = [tf.ones([1, size, 2, 1013]) for size in (1, 2, 3)], tf.ones([1, 1, 1013, 2])

    def counts_after(rounds):
        for x in images * rounds:
            np.testing.assert_array_equal(function(x, w), np.full([*x.shape[:3], 2], 1013))
        return library.testing_times_compiled(), library.testing_times_prepared()

    start, warm = counts_after(0), counts_after(2)
    assert warm[0] > start[0]
    assert warm[1] == start[1] + 1
    assert counts_after(5) == warm


@pytest.mark.parametrize("mode", MODES)
def test_every_call_counts_as_a_hit_or_a_miss(mode):
    call = checked(mode)
    for _ in range(5):
        call()
    stats = autotune.stats()
    assert (stats.runs, stats.hits, stats.misses) == (5, 4, 1)


@pytest.mark.parametrize("mode", MODES)
def test_settings_reach_a_kernel_that_has_planned(mode, tmp_path):
    call = checked(mode)
    call(), call()
    autotune.clear()
    call()
    assert autotune.stats().misses == 1
    autotune.configure(allow_transforms=False)
    call()
    assert "no_transforms" in autotune.results()[-1].context

    line = {"problem": CASE.text("forward"), "algorithms": ["direct"]}
    (tmp_path / "denylist").write_text(json.dumps(line))
    autotune.configure(denylist=tmp_path / "denylist")
    call()
    assert "without=direct" in autotune.results()[-1].context


@pytest.mark.parametrize("mode", MODES)
def test_a_loaded_choice_replaces_the_one_that_a_kernel_has(mode, tmp_path):
    x, w, _ = constants(CASE.tensors())
    function, path = MODES[mode](conv), tmp_path / "tuned.json"
    function(x, w), function(x, w)
    autotune.save(path)
    content = json.loads(path.read_text())
    for algorithm in ("direct", "winograd_4"):
        content["entries"][0]["algorithm"] = algorithm
        path.write_text(json.dumps(content))
        autotune.load(path)
        pinned = tf_convxla.conv2d(x, w, 1, "SAME", algorithm=algorithm)
        np.testing.assert_array_equal(function(x, w), pinned)


def test_determinism_reaches_a_kernel_that_has_planned():
    script = """
        import tensorflow as tf
        from test_planning import *
        calls = [checked(mode) for mode in MODES]
        for call in calls * 2:
            call()
        tf.config.experimental.enable_op_determinism()
        for call in calls:
            call()
        print(*(record.context.endswith("deterministic") for record in autotune.results()))
    """
    assert run_python(script)[0].split() == ["False", "True"]


def test_a_filter_that_will_be_kept_is_tuned_as_such():
    checked("graph", DEEP)()
    checked("xla", DEEP)()
    assert [record.context.endswith(",kept") for record in autotune.results()] == [True, False]


@pytest.mark.parametrize(("saver", "user"), [("xla", "graph"), ("graph", "xla")])
def test_a_file_spares_the_tuning_whether_or_not_filters_were_kept(saver, user, tmp_path):
    checked(saver, DEEP)()
    autotune.save(tmp_path / "tuned.json")
    autotune.clear()
    autotune.load(tmp_path / "tuned.json")
    call = checked(user, DEEP)
    call(), call(), call()
    assert (autotune.stats().misses, autotune.stats().trials) == (0, 0)


@pytest.fixture
def served():
    """One kernel that has run 64 sizes of a layer, few of them near each other."""
    w = tf.random.stateless_normal([3, 3, 16, 16], [0, 0])
    function = tf.function(
        lambda x: conv(x, w), input_signature=[tf.TensorSpec([1, None, None, 16])]
    )
    sizes = (1, 2, 3, 4, 6, 8, 12, 16)
    images = [tf.ones([1, height, width, 16]) for height in sizes for width in sizes]
    for x in images:
        assert_close(function(x), tf.nn.conv2d(x, w, 1, "SAME"))
    return function, images


def count_timed():
    return sum(any(c.time is not None for c in r.candidates) for r in autotune.results())


def test_few_of_many_sizes_are_timed(served):
    assert autotune.stats().misses == 64
    assert 1 <= count_timed() <= 12


def test_saving_times_the_sizes_that_were_put_off(served, tmp_path):
    function, images = served
    assert len(timed_problems(tmp_path / "tuned.json")) == 64
    autotune.clear()
    autotune.load(tmp_path / "tuned.json")
    for x in images:
        function(x)
    assert (autotune.stats().misses, autotune.stats().trials) == (0, 0)


def test_a_size_that_keeps_coming_is_timed_in_the_end(served):
    function, _ = served
    x = tf.ones([1, 300, 300, 16])
    before = count_timed()
    function(x)
    assert count_timed() == before
    for _ in range(150):
        function(x)
    assert count_timed() == before + 1


def test_the_first_call_of_a_kernel_is_timed_whatever_came_before(served):
    before = count_timed()
    MODES["graph"](conv)(tf.ones([1, 40, 40, 16]), tf.ones([3, 3, 16, 16]))
    assert count_timed() == before + 1
