"""autotune.save and load, and the environment variables."""

import json
import os
import shutil
import textwrap
from pathlib import Path

import engine
import pytest
from calls import ROOT, finish, run_python, start_python
from reference import Case
from test_picker import CASE, run

from tf_convxla import _tuning_file, autotune

TUNE = """
    import sys, engine
    from reference import Case
    from tf_convxla import autotune
    for channels in map(int, sys.argv[1:]):
        case = Case.square(1, 9, channels, 8)
        engine.run(case, "forward", case.tensors())
    print(autotune.stats().trials)
"""


@pytest.fixture
def saved(tmp_path):
    run()
    autotune.save(tmp_path / "tuned.json")
    autotune.clear()
    return tmp_path / "tuned.json"


def edit(path, **changes):
    content = json.loads(path.read_text())
    content["entries"][0].update(changes)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_round_trip_through_an_editor(tmp_path, encoding):
    record, path = run(), tmp_path / "new" / "tuned.json"
    autotune.save(path)
    autotune.clear()
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    autotune.load(path)
    assert run() == record
    assert autotune.stats().trials == 0


def test_format_version_1_stays_readable(tmp_path):
    path = shutil.copy(ROOT / "tests/data/autotune_v1.json", tmp_path)
    autotune.load(path)
    (record,) = autotune.results()
    assert (record.kind, record.algorithm, record.candidates[0].time) == (
        "forward",
        "winograd_6",
        0.0108,
    )


@pytest.mark.parametrize(
    "change",
    [
        {"device": "another"},
        {"versions": "convxla 0"},
        {"versions": "convxla 99", "problem": "a newer form"},
    ],
)
def test_other_entries_are_kept_and_not_used(saved, tmp_path, change):
    edit(saved, **change)
    autotune.load(saved)
    run()
    assert autotune.stats().misses == 1
    for path in (saved, tmp_path / "copy.json"):
        autotune.save(path)
        kept, _ = json.loads(path.read_text())["entries"]
        assert change.items() <= kept.items()


@pytest.mark.parametrize("algorithm", ["gemm", "depthwise", "winograd_8", "unheard of"])
def test_a_file_cannot_force_an_algorithm_on_a_problem(saved, algorithm):
    edit(saved, algorithm=algorithm)
    autotune.load(saved)
    assert run(CASE).algorithm != algorithm


def test_saving_does_not_revert_what_another_process_wrote(saved):
    autotune.load(saved)
    edit(saved, algorithm="newer")
    autotune.save(saved)
    assert json.loads(saved.read_text())["entries"][0]["algorithm"] == "newer"


def test_an_empty_file_cannot_be_loaded_but_can_be_saved_to(tmp_path):
    (path := tmp_path / "empty.json").touch()
    with pytest.raises(ValueError, match="it is empty"):
        autotune.load(path)
    run()
    autotune.save(path)
    assert len(json.loads(path.read_text())["entries"]) == 1


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular"):
        autotune.save(tmp_path / "pipe")


DAMAGE = {
    "cut": lambda text: text[:-20],
    "other JSON": lambda text: "[1, 2]",
    "nested": lambda text: "[" * 100_000,
    "newer": lambda text: text.replace('"version": 1', '"version": 2'),
    "bad problem": lambda text: text.replace("stride=1x1", "stride=0x1"),
    "bad field": lambda text: text.replace('"scratch": 0', '"scratch": 1e99'),
    "too large": lambda text: text + " " * (32 << 20),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_and_never_overwritten(saved, damage):
    saved.write_text(text := DAMAGE[damage](saved.read_text()))
    for function in (autotune.load, autotune.save):
        with pytest.raises(ValueError, match=r"tuned\.json"):
            function(saved)
    assert saved.read_text() == text
    assert autotune.results() == []


def test_processes_share_a_file_and_a_later_one_times_nothing(tmp_path):
    variables = {"TF_CONVXLA_AUTOTUNE_FILE": str(tmp_path / "shared.json"), "TF_CONVXLA_LOG": "1"}
    for process in [start_python(TUNE, channels, 7, **variables) for channels in (3, 4, 5)]:
        trials, log = finish(process)
        assert int(trials) > 0
        assert log.count(" -> ") >= 1
    trials, log = run_python(TUNE, 3, 4, 5, 7, **variables)
    assert (int(trials), log.count(" -> ")) == (0, 0)


def test_a_damaged_file_in_the_variable_is_a_warning(tmp_path):
    (tmp_path / "bad.json").write_text("{")
    _, log = run_python(TUNE, 3, TF_CONVXLA_AUTOTUNE_FILE=str(tmp_path / "bad.json"))
    assert "bad.json" in log
    assert (tmp_path / "bad.json").read_text() == "{"


def test_autotuning_can_be_turned_off_in_the_environment():
    assert int(run_python(TUNE, 3, TF_CUDNN_USE_AUTOTUNE="0")[0]) == 0


def test_pool_workers_that_are_killed_lose_nothing(tmp_path):
    task = "import sys; sys.argv[1:] = '3', '4'" + textwrap.dedent(TUNE)
    script = f"""
        import multiprocessing, sys
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(exec, ({task!r}, {{}}))
        assert "tf_convxla" not in sys.modules
    """
    _, log = run_python(script, HOME=str(tmp_path), TF_CONVXLA_AUTOTUNE_FILE="~/pool.json")
    assert log.count("pool.json' is new") == 1
    autotune.load(tmp_path / "pool.json")
    assert len(autotune.results()) == 2


def test_appending_gives_the_file_that_merging_does(saved, tmp_path):
    (first,) = _tuning_file.read(saved)
    entries = [first, first | {"context": "other"}, first | {"algorithm": "newer"}]
    entries.append(first | {"device": "another"})
    for entry in entries:
        _tuning_file.append(tmp_path / "appended.json", entry)
    _tuning_file.merge_into(tmp_path / "merged.json", entries)
    assert (tmp_path / "appended.json").read_text() == (tmp_path / "merged.json").read_text()
    assert len(_tuning_file.read(tmp_path / "merged.json")) == 3


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, None),
        ({"device": "another"}, "for the device 'another', and this is"),
        ({"versions": "convxla 0"}, "for the versions 'convxla 0'"),
        ({"context": "threads=9,workspace=268435456,kept"}, "with threads=9, and this process"),
    ],
)
def test_a_file_that_does_not_apply_is_reported_once(saved, caplog, change, reason):
    edit(saved, **change)
    autotune.load(saved)
    for channels in (5, 6):
        run(Case.square(1, 9, channels, 8))
    assert [reason in message for message in caplog.messages] == [True] * bool(reason)


def test_a_path_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    record = run()
    autotune.save("~/tuned.json")
    autotune.clear()
    autotune.load(Path("~/tuned.json"))
    assert autotune.results() == [record]
    line = {"problem": record.problem, "algorithms": [record.algorithm.upper()]}
    (tmp_path / "home/denied").write_text(json.dumps(line))
    autotune.configure(denylist="~/denied")
    assert record.algorithm not in engine.claimants(record.problem)
    assert os.listdir(tmp_path) == ["home"]
