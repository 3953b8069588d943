"""Run property tests over many seeds, surviving crashes: `python tests/sweep.py FIRST LAST [TEST...]`.

This is how faults in oneDNN's kernels are found. Run it for each new oneDNN version and instruction set,
and again with SWEEP_REAL_SIZES=1, for the maps and channel counts that networks have.
"""

import mmap
import os
import signal
import sys
import warnings
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parent / folder) for folder in ("", "layers", "graph", "network")]

import numpy as np
import test_graph_properties
import test_layer_properties
import test_network_properties
import test_prepare
import torch

MODULES = test_layer_properties, test_prepare, test_graph_properties, test_network_properties
TESTS = {name: test for module in MODULES for name, test in vars(module).items() if hasattr(test, "hypothesis")}
shared = mmap.mmap(-1, 4096)  # the seed, the failures so far, and the notes of the running case
state = np.frombuffer(shared, np.int64, 2)


def remember(text):
    shared.write(f" {text}".encode()[:1500])
    shared[shared.tell()] = 0


def report(name, problem):
    state[1] += 1
    print(name, state[0], problem, shared[16:].split(b"\0")[0].decode(), flush=True)


def run_seeds(name, last):
    while state[0] < last:
        shared.seek(16)
        signal.alarm(20)
        try:
            TESTS[name].hypothesis.inner_test(np.random.default_rng(int(state[0])))
        except Exception as error:
            report(name, "WRONG" if isinstance(error, AssertionError) else repr(error))
        state[0] += 1


def main(first, last, names):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for module in MODULES:
        module.note = remember
    for name in names:
        state[0] = first
        while state[0] < last:
            if not os.fork():
                run_seeds(name, last)
                os._exit(0)
            if status := os.wait()[1]:
                report(name, f"CRASH({status})")
                state[0] += 1
    print(f"{len(names) * (last - first)} cases, {state[1]} faults")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or list(TESTS))
