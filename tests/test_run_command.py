"""tf-convxla run."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from calls import ROOT

LAUNCHER = f"""
import runpy, sys
sys.path.insert(0, {str(ROOT)!r})
runpy.run_path({str(ROOT / "pip_package/tf-convxla")!r})
"""


def python(folder, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=inherited | environment,
        input="typed\n",
        capture_output=True,
        text=True,
        timeout=400,
    )
    return done.returncode, done.stdout, done.stderr


def run(folder, *arguments, **environment):
    return python(folder, "-c", LAUNCHER, "run", *arguments, **environment)


@pytest.mark.parametrize("target", [["my script.py"], ["-m", "my script"]])
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("os.kill(os.getpid(), 15)", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
    ],
)
def test_a_script_sees_and_ends_as_under_python(tmp_path, target, ending, status):
    seen = "__name__, sys.argv, sys.path, input(), 'tensorflow' in sys.modules"
    (tmp_path / "my script.py").write_text(f"import os, sys\nprint({seen}, flush=True)\n{ending}")
    arguments = (*target, "--summary", "-h", "a b", "$HOME")
    expected = python(tmp_path, *arguments)
    assert expected[0] == status
    assert run(tmp_path, *arguments) == expected


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 7")
    code = "import sys; print(sys.modules['sitecustomize'].MINE)"
    assert run(tmp_path, "-c", code, PYTHONPATH=str(tmp_path)) == (0, "7\n", "")


def test_usage(tmp_path):
    status, _, errors = run(tmp_path, "--summary")
    assert status == 2
    assert "needs a script" in errors
    assert "did not import TensorFlow" in run(tmp_path, "--summary", "-c", "pass")[2]


def test_settings_spawned_workers_and_the_summary(tmp_path):
    script = """
        import multiprocessing, os, sys

        def convolve():
            import tensorflow as tf
            tf.nn.conv2d(tf.ones([1, 9, 9, 8]), tf.ones([3, 3, 8, 8]), 1, "SAME")
            return sys.modules["tf_convxla"].autotune.results()[0].context.split(",")[0]

        if __name__ == "__main__":
            os.environ["TF_NUM_INTRAOP_THREADS"] = "5"
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                worker = pool.apply_async(convolve)
                import keras
                import tensorflow as tf
                from tensorflow.python.eager import context
                assert context.context()._physical_devices is None
                tf.config.threading.set_intra_op_parallelism_threads(3)
                print(convolve(), worker.get())
            x = tf.ones([1, 2, 2, 1])
            odd = tf.function(lambda: tf.raw_ops.Conv2DBackpropInput(
                input_sizes=[1, 2, 2, 1], filter=tf.ones([1, 1, 1, 1]), out_backprop=x,
                strides=[2, 1, 1, 1], padding="SAME", name="odd"))
            try:
                odd()
            except (tf.errors.OpError, ValueError):
                pass
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    status, out, errors = run(tmp_path, "--summary", "script.py")
    assert (status, out) == (0, "threads=3 threads=5\n"), errors
    assert errors.count("tf_convxla: ran 1 convolutions") == 1
    assert "Tuning took" in errors
    rows = {line.split()[0]: line for line in errors.splitlines() if line.startswith("Conv2D")}
    assert rows["Conv2D"].endswith("tf_convxla")
    assert "TensorFlow: " in rows["Conv2DBackpropInput"]
