"""The picker's rules, on solutions with planted times and failures."""

import json

import pytest
from rocm_doubles import WINOGRAD, Solution

from tf_convxla import _engine, autotune


def choice():
    return autotune.results()[-1].algorithm


def failures():
    return {c.name: c.failure for c in autotune.results()[-1].candidates}


def test_the_fastest_wins_in_either_layout(machine):
    case = machine.plant(Solution(1, 5), Solution(2, 4), Solution(3, 3, channels_last=True))
    machine.check(case)
    [record] = autotune.results()
    assert record.algorithm == "miopen_nhwc_s3"
    assert [round(c.time * 1e3) for c in record.candidates if c.time] == [5, 4, 3]
    assert "gfx90a" in record.device
    assert "MIOpen 3.7.1" in record.versions


def test_level_0_takes_miopens_first(machine):
    autotune.configure(level=0)
    machine.check(machine.plant(Solution(2, 9), Solution(1, 2)))
    assert (choice(), machine.runs()) == ("miopen_nchw_s2", [1, 0])


def test_a_single_solution_is_checked_once_and_not_timed(machine):
    case = machine.plant(Solution(1))
    machine.check(case)
    assert (choice(), autotune.stats().trials) == ("miopen_nchw_s1", 0)
    [before] = machine.runs()
    machine.check(case)
    assert before > 1
    assert machine.runs() == [before + 1]


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [("fails", "failed to launch"), ("wrong", "wrong result"), ("overruns", "redzone")],
)
@pytest.mark.parametrize("rivals", [0, 1])
def test_a_flawed_solution_is_out(machine, capfd, flaw, reason, rivals):
    machine.check(machine.plant(Solution(1, 2, flaw, workspace=256), *[Solution(2, 9)] * rivals))
    assert choice() == ("miopen_nchw_s2" if rivals else "naive")
    assert failures()["miopen_nchw_s1"].startswith(reason)
    log = capfd.readouterr().err
    assert "add this line to your denylist" in log
    assert ("using the default, naive" in log) == (not rivals)


def test_if_all_fail_the_default_runs_with_a_warning(machine, capfd):
    machine.check(machine.plant(Solution(1, flaw="fails"), Solution(2, flaw="fails")))
    assert choice() == "naive"
    assert capfd.readouterr().err.count("using the default, naive") == 1


def test_strict_mode_raises(machine):
    autotune.configure(strict=True)
    with pytest.raises(_engine.EngineError, match=r"strict mode.*miopen_nchw_s1"):
        machine.check(machine.plant(Solution(1, flaw="wrong"), Solution(2)))


def test_the_scratch_limit(machine):
    autotune.configure(workspace_limit=1 << 20)
    machine.check(machine.plant(Solution(1, 2, workspace=2 << 20), Solution(2, 9), Solution(3, 7)))
    assert (choice(), machine.runs()[0]) == ("miopen_nchw_s3", 0)
    assert "the limit is 1048576" in failures()["miopen_nchw_s1"]


def test_a_workspace_that_cannot_be_had(machine):
    case = machine.plant(Solution(1, 2, workspace=64 << 20), Solution(2, 9))
    machine.check(case)
    assert choice() == "miopen_nchw_s1"
    first, second = machine.runs()
    machine.largest_allocation.value = 32 << 20
    machine.check(case)
    assert machine.runs() == [first, second + 1]


def test_determinism_takes_the_first_deterministic_one(machine):
    case = machine.plant(Solution(1, 2, "atomic"), Solution(2, 9), Solution(3, 5))
    machine.check(case, deterministic=True)
    assert choice() == "miopen_nchw_s2"
    machine.check(case)
    assert choice() == "miopen_nchw_s1_atomic"


def test_a_transform_runs_only_if_pinned(machine):
    case = machine.plant(Solution(1, 2, algorithm=WINOGRAD), Solution(2, 9))
    machine.check(case)
    assert (choice(), machine.runs()[0]) == ("miopen_nchw_s2", 0)
    assert "only if pinned" in failures()["miopen_nchw_s1_transform"]


def test_the_denylist(machine, tmp_path):
    case = machine.plant(Solution(1, 2), Solution(2, 9))
    entry = {"problem": case.text("forward"), "algorithms": ["miopen_nchw_s1"]}
    (tmp_path / "denylist").write_text(json.dumps(entry))
    autotune.configure(denylist=tmp_path / "denylist")
    machine.check(case)
    assert (choice(), machine.runs()[0]) == ("miopen_nchw_s2", 0)


def test_a_tuning_file_spares_the_tuning(machine, tmp_path):
    case = machine.plant(Solution(1, 9), Solution(2, 2))
    machine.check(case)
    autotune.save(tmp_path / "tuning.json")
    autotune.clear()
    autotune.load(tmp_path / "tuning.json")
    first, second = machine.runs()
    machine.check(case)
    assert machine.runs() == [first, second + 1]
