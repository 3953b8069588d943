"""Networks on cores that they must share, with default settings."""

import contextlib
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

import networks
import numpy as np
import processes
from harness import Row, Setup

import mkldnn_py as mk

MODELS = ("MobileNetV2", "ResNet-50", "MiniLM, 128 tokens")
SECONDS, ROUNDS = 1.0, 3


class Load(NamedTuple):
    name: str
    processes: int = 1
    callers: int = 1  # in each
    has_neighbour: bool = False


LOADS = (
    Load("2 processes", processes=2),
    Load("4 processes", processes=4),
    Load("4 calling threads", callers=4),
    Load("beside a busy process", has_neighbour=True),
)


def on_one_thread(folder: str) -> Callable[[], object]:
    mk.set_num_threads(1)
    return networks.ours(folder)


def _keep_calling(call: Callable[[], object], start: float) -> list[float]:
    """Return the time of each call."""
    time.sleep(max(start - time.monotonic(), 0))
    ends = [time.monotonic()]
    while ends[-1] < start + SECONDS:
        call()
        ends.append(time.monotonic())
    return np.diff(ends).tolist()


def _serve(setup: Setup, pipe: Connection) -> None:
    call = setup()
    pipe.send(call() is None)
    while True:
        start, callers = pipe.recv()
        with ThreadPoolExecutor(callers) as pool:
            pipe.send(list(pool.map(_keep_calling, [call] * callers, [start] * callers)))


@contextlib.contextmanager
def _servers(setup: Setup) -> Iterator[list[Connection]]:
    context, pipes = multiprocessing.get_context("spawn"), []
    with contextlib.ExitStack() as stack:
        for _ in range(max(load.processes for load in LOADS)):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(setup, theirs))
            process.start()
            theirs.close()
            stack.callback(process.kill)
            pipes.append(ours)
        for pipe in pipes:
            pipe.recv()
        yield pipes


def _one_round(pipes: list[Connection], load: Load) -> list[list[float]]:
    start = time.monotonic() + 0.2  # by when the last contender's threads have stopped spinning
    for pipe in pipes[: load.processes]:
        pipe.send((start, load.callers))
    return [times for pipe in pipes[: load.processes] for times in pipe.recv()]


def _summary(rounds: list[list[list[float]]]) -> tuple[float, float]:
    """Return the seconds from one answer to the next, over all callers, and the 99th percentile of a call."""
    rate = statistics.median(sum(len(times) / sum(times) for times in callers) for callers in rounds)
    return 1 / rate, float(np.percentile([each for callers in rounds for times in callers for each in times], 99))


def rows_for(name: str, folder: str) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        setups = (networks.ours, on_one_thread, networks.onnx_runtime)
        contenders = [stack.enter_context(_servers(partial(setup, folder))) for setup in setups]
        for load in LOADS:
            with processes.started("while True: pass") if load.has_neighbour else contextlib.nullcontext():
                rounds = [[_one_round(pipes, load) for pipes in contenders] for _ in range(ROUNDS)]
            (own, own_tail), (single, _), (theirs, their_tail) = map(_summary, map(list, zip(*rounds, strict=True)))
            yield Row(f"{name}, {load.name}: time for an answer", "ONNX Runtime", own, theirs, 1)
            yield Row("The same", "ours on one thread a call", own, single, 0.8)
            yield Row("Its 99th percentile", "ONNX Runtime", own_tail, their_tail, 1)


def sharing() -> Iterator[Row]:
    for name in MODELS:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            processes.seconds_to_finish(f"import networks; networks.write_model({name!r}, {folder!r})")
            yield from rows_for(name, folder)
