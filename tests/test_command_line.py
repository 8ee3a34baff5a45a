"""tf-convxla, the import's checks and the examples."""

import json
import subprocess
import sys

import keras
import pytest
from calls import ROOT

from tf_convxla import autotune, layers
from tf_convxla._cli import info
from tf_convxla._cli.main import main


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    model = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            keras.layers.Conv2D(8, 3, activation="relu"),
            layers.Conv2D(4, 1),
        ]
    )
    model.save(folder / "model.keras")
    model.export(folder / "saved", verbose=False)
    (folder / "junk.keras").write_text("junk")
    return folder


def test_info(capsys):
    assert main(["info"]) == 0
    assert "instruction set" in capsys.readouterr().out
    assert info.check_device("CPU")
    assert capsys.readouterr().out.count(": ok") == 8


@pytest.mark.parametrize(
    "problem", ["backward_input", "backward_filter,nchw", "fused,i8,bias,side=i8,scale=channel"]
)
def test_bench_lists_every_candidate(capsys, problem):
    assert main(["bench", f"{problem},in=9x9,c=20,k=20,filter=3"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert float(rows["direct"].split()[1]) > 0
    assert "not one matrix product" in rows["gemm"]
    assert sum("chosen" in row for row in rows.values()) == 1


@pytest.mark.parametrize(
    ("model", "options", "count"),
    [("model.keras", [], 2), ("saved", [], 2), ("model.keras", ["--training"], 5)],
)
def test_tune_writes_a_file_that_saves_the_work(models, tmp_path, capsys, model, options, count):
    command = [
        "tune",
        str(models / model),
        "--shape",
        "2x12x12x3",
        "-o",
        str(tmp_path / "tuned.json"),
        *options,
    ]
    assert main(command) == 0
    assert "100%" in capsys.readouterr().err
    assert len(json.loads((tmp_path / "tuned.json").read_text())["entries"]) == count
    autotune.clear()
    assert main(command) == 0
    assert autotune.stats().trials == 0


@pytest.mark.parametrize("model", ["model.keras", "saved"])
def test_explain(models, capsys, model):
    assert main(["explain", str(models / model)]) == 0
    assert "bias, relu" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["bench", "nonsense"], "cannot read the problem"),
        (["tune", "absent.keras"], "does not exist"),
        (["explain", "junk.keras"], "cannot load junk.keras"),
        (["tune", "model.keras"], "give them with --shape"),
        (["tune", "saved", "--shape", "1,9,9,4"], "does not fit"),
    ],
)
def test_errors(models, monkeypatch, capsys, command, message):
    monkeypatch.chdir(models)
    assert main(command) == 1
    assert message in capsys.readouterr().err


def test_another_tensorflow_gets_advice(tmp_path):
    (tmp_path / "tensorflow.py").write_text("__version__ = '2.21.0'")
    done = subprocess.run(
        [sys.executable, "-c", "import tf_convxla"],
        cwd=tmp_path,
        env={"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert (
        "ImportError: tf_convxla needs TensorFlow 2.22, found 2.21.0. Install it with: pip install"
        in done.stderr
    )


@pytest.mark.parametrize(
    ("example", "expected"),
    [("train_digits", "times as fast"), ("resnet18", "The top five are the same")],
)
def test_examples(example, expected):
    done = subprocess.run(
        [sys.executable, "-m", f"examples.{example}"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert expected in done.stdout
