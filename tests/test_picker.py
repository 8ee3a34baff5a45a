"""The picker: cache, levels, checks, denylist and determinism."""

import concurrent.futures
import json
import re

import engine
import native_support
import numpy as np
import pytest
from calls import finish, start_python
from reference import KINDS, Case, assert_close

from tf_convxla import _engine, autotune

CASE = Case.square(2, 20, 32, 32)
FAULTS = {
    "writes_before": "redzone: wrote 1 bytes before the",
    "writes_after": "redzone: wrote 1 bytes after the",
    "writes_past_scratch": "redzone: wrote 1 bytes after the scratch",
    "wrong_result": "wrong result: element",
    "leaves_a_hole": "unwritten",
    "fails_to_launch": "failed to launch: no such luck",
}


def run(case=CASE, kind="forward", **settings):
    tensors = case.tensors()
    assert_close(
        engine.run(case, kind, tensors, **settings), case.solve(kind, *tensors), case.dtype
    )
    return autotune.results()[-1]


def failures(record):
    return {candidate.name: candidate.failure for candidate in record.candidates}


@pytest.fixture(scope="module")
def faulty():
    native_support.library.testing_register_faulty_algorithms()
    return Case.square(1, 9, 13, 5)


def deny(path, problem, algorithms, **fields):
    path.write_text(json.dumps({"problem": problem, "algorithms": algorithms, **fields}))
    autotune.configure(denylist=path)


def test_counters_and_records():
    run(), run()
    (record,) = autotune.results()
    timed = {c.name: c.time for c in record.candidates if c.time is not None}
    assert autotune.stats() == autotune.Stats(
        runs=2, hits=1, misses=1, trials=len(timed), entries=1
    )
    assert (record.problem, record.kind, record.algorithm) == (
        CASE.text("forward"),
        "forward",
        min(timed, key=timed.get),
    )
    assert all((c.time is None) == bool(c.failure) for c in record.candidates)
    autotune.clear()
    assert autotune.stats() == autotune.Stats(0, 0, 0, 0, 0)


def test_the_key_has_all_that_changes_the_candidates():
    run(), run(threads=2)
    autotune.configure(allow_transforms=False)
    assert "allow_transforms is off" in failures(run())["winograd_6"]
    autotune.configure(workspace_limit=1000)
    assert "the limit is 1000" in failures(run())["direct"]
    assert autotune.stats().misses == 4


@pytest.mark.parametrize("level", range(5))
def test_levels(level):
    autotune.configure(level=level)
    run()
    assert (autotune.stats().trials > 0) == (level > 0)


def test_nearby_shapes_reuse_a_choice_and_distant_ones_do_not():
    for batch, size in ((2, 100), (2, 140), (3, 101), (1, 199)):
        run(Case.square(batch, size, 4, 4))
    assert autotune.stats().misses == 1
    run(Case.square(2, 10, 4, 4))
    assert autotune.stats().misses == 2


def test_the_cache_is_bounded():
    autotune.configure(level=0)
    data = [np.zeros(10_000, np.float32) for _ in range(3)]
    for size in range(1, 10_001):
        _engine.call("run", f"in={size},c=1,k=1,filter=1", engine.operands(data), engine.options())
    assert (autotune.stats().misses, autotune.stats().entries) == (10_000, 4096)


def test_sixteen_threads_tune_once_and_leave_their_tensors_alone():
    tensors = CASE.tensors()
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        results = list(
            pool.map(lambda _: engine.run(CASE, "forward", tensors, threads=2), range(16))
        )
    assert (autotune.stats().misses, autotune.stats().hits) == (1, 15)
    assert all(np.array_equal(result, results[0]) for result in results)
    assert all(map(np.array_equal, tensors, CASE.tensors()))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["f32", "i32"])
def test_faulty_algorithms_are_caught_and_can_be_denied(faulty, kind, dtype, capfd, tmp_path):
    case = Case.square(1, 9, 13, 5, dtype=dtype)
    record = run(case, kind)
    assert record.algorithm not in FAULTS
    for name, reason in FAULTS.items():
        assert reason in failures(record)[name]
    log = capfd.readouterr().err
    assert f"{record.device} ({record.versions})" in log

    (tmp_path / "denylist").write_text("\n".join(re.findall(r"^\{.*", log, re.MULTILINE)))
    autotune.configure(denylist=tmp_path / "denylist", strict=True)
    autotune.clear()
    assert {failures(run(case, kind))[name] for name in FAULTS} == {"is on the denylist"}
    assert capfd.readouterr().err == ""


def test_strict_mode_raises_after_writing_the_record(faulty):
    autotune.configure(strict=True)
    for _ in range(2):
        with pytest.raises(_engine.EngineError, match=r"strict mode.*writes_before"):
            run(faulty)
    assert "redzone" in failures(autotune.results()[0])["writes_before"]


def test_with_no_survivor_the_default_runs_with_a_warning(tmp_path, capfd):
    deny(tmp_path / "denylist", CASE.text("forward"), engine.claimants(CASE.text("forward")))
    assert run().algorithm == run().algorithm == "direct"
    assert capfd.readouterr().err.count("using the default, direct") == 1


def test_a_denied_name_that_matches_nothing_is_a_warning(tmp_path):
    deny(tmp_path / "denylist", CASE.text("forward"), ["direct_2", "cudnn_nhwc_e7_k1v2"])
    with pytest.warns(UserWarning, match="line 1: .* 'winograd6'; did you mean 'winograd_6'"):
        deny(tmp_path / "denylist", CASE.text("forward"), ["winograd6", "direct"])
    assert "direct" not in engine.claimants(CASE.text("forward"))


def test_a_denylist_applies_to_cached_choices_and_to_its_own_device(tmp_path):
    chosen = run().algorithm
    deny(tmp_path / "denylist", CASE.text("forward"), [chosen], device="another")
    assert (run().algorithm, autotune.stats().misses) == (chosen, 1)
    deny(tmp_path / "denylist", "n=2, in=20x20, c=32, k=32, filter=3, pad=same", [chosen])
    assert run().algorithm != chosen
    autotune.configure(denylist="")
    run()
    assert autotune.stats().misses == 2


def test_raising_the_level_to_4_checks_what_was_only_timed():
    for level in (1, 3, 4, 1):
        autotune.configure(level=level)
        run()
    assert autotune.stats().misses == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_denylist_saved_by_an_editor(tmp_path, encoding):
    line = json.dumps({"problem": CASE.text("forward"), "algorithms": ["direct"]})
    (tmp_path / "denylist").write_bytes(f"# why\r\n\r\n  {line} \r\n".encode(encoding))
    autotune.configure(denylist=tmp_path / "denylist")
    assert "direct" not in engine.claimants(CASE.text("forward"))


@pytest.mark.parametrize(
    "line",
    [
        "direct",
        "[]",
        '{"problem": "huge", "algorithms": []}',
        '{"problem": "in=3,c=1,k=1,filter=1", "algorithm": "direct"}',
    ],
)
def test_a_bad_denylist_is_named_with_its_line(tmp_path, line):
    (tmp_path / "denied").write_text("# comment\n" + line)
    with pytest.raises(ValueError, match="denied, line 2"):
        autotune.configure(denylist=tmp_path / "denied", level=0)
    run()
    assert autotune.stats().trials > 0


@pytest.mark.parametrize(
    "setting",
    [{"level": 5}, {"level": -1}, {"level": "high"}, {"workspace_limit": 1.5}, {"strict": "no"}],
)
def test_bad_settings(setting):
    with pytest.raises((TypeError, ValueError), match=next(iter(setting))):
        autotune.configure(**setting)


def test_determinism_across_processes_and_thread_counts():
    script = """
        import functools, hashlib, os, sys, tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
        if sys.argv[1] == "1":
            tf.config.experimental.enable_op_determinism()
        from calls import *
        from reference import Case
        for case in (Case.square(4, 40, 64, 64), Case.square(4, 7, 256, 256),
                     Case.square(4, 40, 96, 40, filter=1), Case.square(4, 40, 96, 96, groups=96),
                     Case.square(2, 80, 3, 32, filter=7, stride=2)):
            for mode in ("eager", "xla"):
                function = MODES[mode](with_gradients(functools.partial(convolve, case)))
                results = function(*constants(case.tensors()))
                print(hashlib.sha256(b"".join(y.numpy().tobytes() for y in results)).hexdigest())
        assert autotune.stats().trials == 0
    """
    processes = [
        start_python(script, 1),
        start_python(script, 2, TF_DETERMINISTIC_OPS="1"),
        start_python(script, 4, TF_CUDNN_DETERMINISTIC="true"),
    ]
    (output,) = {finish(process)[0] for process in processes}
    assert len(set(output.split())) == 5
