"""Our patches of other libraries get on with others' patches, and give way when they fail."""

import functools
import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from calls import run_python
from rewriting import X, on_and_off
from tensorflow.core.function.polymorphism.function_type import FunctionType
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

import tf_convxla
from tf_convxla._patches import captures, repeats
from tf_convxla._patches.patch import Patch

TARGETS = [(Function, "_call"), (ConcreteFunction, "_call_flat"), (FunctionType, "__hash__")]


def counted(function, calls):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        calls.append(1)
        return function(*args, **kwargs)

    return wrapper


def model_function():
    model = keras.Sequential([keras.layers.Conv2D(4, 1) for _ in range(9)])
    model.build(X.shape)
    return tf.function(lambda x: model(x), autograph=False)


@pytest.mark.parametrize(("owner", "name"), TARGETS)
def test_disable_restores_what_was_there(owner, name):
    before = getattr(owner, name)
    with tf_convxla.enable():
        assert getattr(owner, name) is not before
    assert getattr(owner, name) is before


@pytest.mark.parametrize("comes_first", [True, False])
@pytest.mark.parametrize(("owner", "name"), TARGETS[:2])
def test_another_library_s_patch_stays_and_sees_every_call(owner, name, comes_first):
    stock, calls, function = getattr(owner, name), [], model_function()
    if not comes_first:
        tf_convxla.enable()
    before = getattr(owner, name)
    setattr(owner, name, theirs := counted(before, calls))
    try:
        for switch in tf_convxla.enable, tf_convxla.disable, tf_convxla.enable, tf_convxla.disable:
            switch()
            calls.clear()
            for _ in range(4):
                function(X)
            assert len(calls) == 4
        assert getattr(owner, name) is theirs
    finally:
        setattr(owner, name, before)
    with tf_convxla.enable():
        pass
    assert getattr(owner, name) is stock


def test_a_patch_under_another_is_undone_without_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "library", library := types.ModuleType("library"))
    library.double = lambda x: 2 * x
    plus, times = (
        Patch("library", "double", wrapper)
        for wrapper in (lambda f, x: f(x) + 1, lambda f, x: f(x) * 10)
    )
    plus.apply(), times.apply()
    assert library.double(1) == 30
    plus.undo()
    assert library.double(1) == 20
    times.undo()
    assert library.double(1) == 2


@pytest.mark.parametrize(
    ("module", "name"),
    [(captures, "_wrapper"), (captures, "_runner"), (repeats, "_key"), (repeats, "_trace_for")],
)
def test_a_shortcut_that_fails_leaves_the_call_to_tensorflow(module, name, monkeypatch, failures):
    monkeypatch.setattr(module, name, lambda *_: None.missing)
    function = model_function()
    on_and_off(lambda x: [function(x) for _ in range(4)], X)
    assert "missing" in failures.pop()


def test_an_error_of_the_user_s_function_is_not_blamed_on_a_shortcut():
    tf_convxla.enable()
    model = model_function()
    function = tf.function(lambda x: tf.debugging.check_numerics(model(x), "bad input"))
    for _ in range(3):
        function(X)
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad input"):
        function(X * np.nan)


def test_a_converter_that_lacks_a_private_name_still_imports(tmp_path):
    (tmp_path / "tf2onnx").mkdir()
    (tmp_path / "tf2onnx/convert.py").write_text("from_keras = from_function = lambda: 7")
    (tmp_path / "tf2onnx/__init__.py").touch()
    script = """
        import logging, sys
        sys.path.insert(0, sys.argv[1])
        logging.getLogger("tf_convxla").addHandler(logging.StreamHandler(sys.stdout))
        logging.getLogger("tf_convxla").propagate = False
        import tf_convxla, tf2onnx.convert
        assert tf2onnx.convert.from_keras() == 7
        """
    out, _ = run_python(script, tmp_path)
    assert "_convert_common" in out
