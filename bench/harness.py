"""Time contenders in turns, each in a process of its own."""

import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

Setup = Callable[[], Callable[[], object]]  # prepares, and returns the call to time


class Row(NamedTuple):
    """One comparison. `ratio` is above 1 where we are better."""

    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "s"
    engines: tuple[tuple[str, float], ...] = ()  # every peer with its time, where several raced

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def _serve(setup: Setup, pipe: Connection) -> None:
    call = setup()
    for _ in range(2):
        call()
    start = time.perf_counter()
    call()
    pipe.send(None)
    repeats = max(1, int(0.03 / (time.perf_counter() - start)))
    while pipe.recv():
        call()  # wakes the thread pool and refills the caches after the other contenders' turns
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        pipe.send((time.perf_counter() - start) / repeats)


def _stop(pid: int) -> None:
    os.kill(pid, signal.SIGSTOP)
    os.waitpid(pid, os.WUNTRACED)


def race(setups: Sequence[Setup], rounds: int = 15) -> list[float]:
    """Return the median seconds of each contender. Those that wait are stopped, so their threads cannot spin."""
    context = multiprocessing.get_context("spawn")
    workers = []
    try:
        for setup in setups:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(setup, theirs))
            process.start()
            theirs.close()
            workers.append((process, ours))
            ours.recv()
            _stop(process.pid)
        times: list[list[float]] = [[] for _ in workers]
        for _ in range(rounds):
            for (process, pipe), taken in zip(workers, times, strict=True):
                os.kill(process.pid, signal.SIGCONT)
                pipe.send(True)
                taken.append(pipe.recv())
                _stop(process.pid)
        return [statistics.median(taken) for taken in times]
    finally:
        for process, _ in workers:
            process.kill()
            process.join()


def in_turns(measures: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """Return the median of each measure, for those that start their own processes."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]
