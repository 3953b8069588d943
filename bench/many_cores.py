"""What more cores could gain at best, simulated on one.

Each step is cut for a number of threads, and its items are timed one by one. The replay deals them out as the engine
does, and adds a time for each join. It knows nothing of shared caches or memory, so the result is an upper bound.
"""

import collections
import heapq
import tempfile
from collections.abc import Iterator
from functools import partial

import networks
import numpy as np
import processes
from harness import Row, race
from sharing import on_one_thread

import mkldnn_py as mk

Phase = list[list[float]]  # the seconds of each item in each thread's share

MODELS = ("ResNet-50", "ViT-B")
THREADS, JOINS = (8, 16, 32, 64), (2e-6, 5e-6, 15e-6)
TARGETS = {(16, 5e-6): 12, (64, 5e-6): 30}


def timed_steps(folder: str, threads: int, runs: int = 7) -> list[list[Phase]]:
    """Return the phases of each step, with the least time that each item took."""
    network, feed = mk.Network(f"{folder}/model.net", threads=threads), np.load(f"{folder}/inputs.npz")
    inputs = [feed[port.name] for port in network.inputs]
    steps = _least([network._programs.item_seconds(inputs) for _ in range(runs)])
    return [[phase for call in step for phase in call] for step in steps]


def _least(runs: list) -> list | float:
    return [_least(list(each)) for each in zip(*runs, strict=True)] if isinstance(runs[0], list) else min(runs)


def replay(phase: Phase, join: float) -> float:
    """Return when a phase ends, if each thread does its share and then helps with the next ones."""
    shares = list(map(collections.deque, phase))
    free_at = [(0.0, seat) for seat in range(len(shares))]
    end = 0.0
    while free_at:
        now, seat = heapq.heappop(free_at)
        end = max(end, now)
        in_reach = [shares[(seat + ahead) % len(shares)] for ahead in range(5 if seat else len(shares))]
        if share := next(filter(None, in_reach), None):
            heapq.heappush(free_at, (now + share.popleft(), seat))
    return end + (join if len(shares) > 1 else 0)


def simulated(steps: list[list[Phase]], join: float) -> float:
    return sum(replay(phase, join) for phases in steps for phase in phases)


def rows_for(name: str, folder: str) -> Iterator[Row]:
    single = simulated(timed_steps(folder, 1), 0)
    if (cores := mk.get_num_threads()) > 1:
        real = race([partial(networks.ours, folder), partial(on_one_thread, folder)])
        yield Row(f"{name} on {cores} threads, measured", "one thread", *real)
        yield Row(
            "The same, simulated with 2 µs a join", "one thread", simulated(timed_steps(folder, cores), 2e-6), single
        )
    for threads in THREADS:
        steps = timed_steps(folder, threads)
        for join in JOINS:
            work = f"{name} on {threads} threads, simulated with {join * 1e6:.0f} µs a join"
            yield Row(work, "one thread", simulated(steps, join), single, TARGETS.get((threads, join)))


def many_cores() -> Iterator[Row]:
    for name in MODELS:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            processes.seconds_to_finish(f"import networks; networks.write_model({name!r}, {folder!r})")
            yield from rows_for(name, folder)
