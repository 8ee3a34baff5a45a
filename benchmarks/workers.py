"""Each library runs in a process of its own, which is suspended whenever it is not being timed.

That keeps their allocators apart, and one's spinning threads off another's cores.
"""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import resource
import signal
import statistics
import time
import timeit
from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.peers import PRECISION

OURS = "tf_convxla"
# The module in benchmarks.peers, and the environment.
PEERS = {
    OURS: ("convxla", {}),
    "tf_convxla level 0": ("convxla", {"TF_CUDNN_USE_AUTOTUNE": "0"}),
    "TensorFlow": ("tensorflow_stock", {"TF_ENABLE_ONEDNN_OPTS": "0"}),
    "TensorFlow oneDNN": ("tensorflow_stock", {"TF_ENABLE_ONEDNN_OPTS": "1"}),
    "XLA": ("xla", {}),
    "PyTorch": ("pytorch", {}),
    "ONNX Runtime": ("onnx_runtime", {}),
    "OpenVINO": ("open_vino", {}),
    "LiteRT": ("lite_rt", {}),
    "tf_convxla bfloat16": ("convxla", {PRECISION: "mixed_bfloat16"}),
    "TensorFlow bfloat16": ("tensorflow_stock", {PRECISION: "mixed_bfloat16"}),
    "OpenVINO bfloat16": ("open_vino", {PRECISION: "bfloat16"}),
    "PyTorch bfloat16": ("pytorch", {PRECISION: "bfloat16"}),
    "tf_convxla int8": ("convxla", {PRECISION: "int8"}),
    "LiteRT int8": ("lite_rt", {PRECISION: "int8"}),
}


class _Server:
    def __init__(self, module: str) -> None:
        self._module = importlib.import_module(f"benchmarks.peers.{module}")

    def _start(self, prepared: Any) -> Any:
        """Warms up, and gives a sample of the result."""
        self._call, convert = prepared
        start = time.perf_counter()
        result = self._call()
        self._first_call = time.perf_counter() - start
        result = np.ravel(convert(result)).astype(np.float64)
        return result[np.random.default_rng(0).integers(result.size, size=2000)]

    def layer(self, case: Any) -> Any:
        random = np.random.default_rng(0)
        return self._start(
            self._module.layer(
                case, *(random.standard_normal(shape, np.float32) for shape in case.shapes)
            )
        )

    def model(self, name: str, training: bool, batch: int) -> Any:
        return self._start(self._module.model(name, training, batch))

    def start_serving(self) -> None:
        self._call = self._module.server()

    def time_once(self) -> float:
        return timeit.timeit(self._call, number=1)

    def time(self, seconds: float) -> float:
        times, deadline = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            self._call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def last_algorithm(self) -> str:
        return str(self._module.last_algorithm())

    def first_call(self) -> float:
        return self._first_call

    def peak_memory(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def _serve(pipe: Any, peer: str) -> None:
    module, environment = PEERS[peer]
    os.environ.update(environment, TF_CPP_MIN_LOG_LEVEL="3")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    server = _Server(module)
    pipe.send(None)
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send(getattr(server, method)(*arguments))
        except Exception as error:
            pipe.send(Refused(f"refused ({type(error).__name__})"))


class Refused(Exception):
    """A library gave an error, or no answer in time."""


class Worker:
    def __init__(self, peer: str) -> None:
        self._peer = peer
        self._process: Any = None

    def ask(self, method: str, *arguments: Any, cap: float = 60) -> Any:
        try:
            if self._process is None:
                context = multiprocessing.get_context("spawn")
                self._pipe, other_end = context.Pipe()
                self._process = context.Process(
                    target=_serve, args=(other_end, self._peer), daemon=True
                )
                self._process.start()
                other_end.close()
                self._pipe.recv()
            os.kill(self._process.pid, signal.SIGCONT)
            self._pipe.send((method, arguments))
            if not self._pipe.poll(cap):
                raise TimeoutError
            answer = self._pipe.recv()
        except (EOFError, TimeoutError) as error:
            self.close()
            raise Refused(
                "over the time cap"
                if isinstance(error, TimeoutError)
                else "not installed, or crashed"
            ) from None
        os.kill(self._process.pid, signal.SIGSTOP)
        if isinstance(answer, Refused):
            raise answer
        return answer

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
        self._process = None


def workers(stack: contextlib.ExitStack, *peers: str) -> dict[str, Worker]:
    return {peer: stack.enter_context(contextlib.closing(Worker(peer))) for peer in peers}


def race(
    workers: Mapping[str, Worker],
    request: tuple[Any, ...],
    rounds: int,
    seconds: float,
    cap: float,
    tolerance: float,
    far_behind: float = 3,
) -> dict[str, float | str]:
    """Each library's median time over alternating rounds, or why it has none.

    Every result is compared with ours, which comes first.
    """
    outcomes: dict[str, float | str] = {}
    times: dict[str, list[float]] = {}
    ours = workers[OURS].ask(*request, cap=600)
    for peer, worker in workers.items():
        try:
            sample = ours if peer == OURS else worker.ask(*request, cap=cap)
            if not np.linalg.norm(sample - ours) <= tolerance * np.linalg.norm(ours):
                raise SystemExit(f"{peer} and {OURS} disagree on {request}")
            times[peer] = []
        except Refused as reason:
            outcomes[peer] = str(reason)
    for number in range(rounds):
        # One that is far behind the best of the others can't change the comparison.
        best = min((min(t) for peer, t in times.items() if t and peer != OURS), default=np.inf)
        for peer in list(times)[:: -1 if number % 2 else 1]:
            if peer == OURS or not times[peer] or times[peer][0] < far_behind * best:
                times[peer].append(workers[peer].ask("time", seconds, cap=600))
    return {peer: outcomes.get(peer) or statistics.median(times[peer]) for peer in workers}
