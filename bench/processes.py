"""Measure whole Python processes."""

import contextlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

BENCH = Path(__file__).resolve().parent
PRELUDE = f"import sys; sys.path += {[str(BENCH), str(BENCH.parent / 'tests')]!r}\n"


@contextlib.contextmanager
def started(code: str) -> Iterator[subprocess.Popen[str]]:
    """Run `code`, then keep the process alive."""
    command = [sys.executable, "-P", "-c", f"{PRELUDE}{code}\nprint(flush=True); sys.stdin.read()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def first_line(process: subprocess.Popen[str]) -> str:
    if not (line := process.stdout.readline()):
        raise RuntimeError("a benchmark process failed")
    return line


def seconds_to_finish(code: str) -> float:
    """Return the time from the start of a process to the end of `code`."""
    start = time.perf_counter()
    with started(code) as process:
        first_line(process)
        return time.perf_counter() - start


def seconds_inside(setup: str, statement: str) -> float:
    """Return the time of `statement`, the first time that a process runs it."""
    code = f"import time\n{setup}\nstart = time.perf_counter(); kept = {statement}; print(time.perf_counter() - start)"
    with started(code) as process:
        return float(first_line(process))


def private_megabytes(code: str, workers: int = 3) -> float:
    """Return the private memory of independent workers that have each run `code`, added up."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(started(code)) for _ in range(workers)]
        for process in processes:
            first_line(process)
        maps = "".join(Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes)
    return sum(map(int, re.findall(r"Private_(?:Clean|Dirty):\s*(\d+)", maps))) * 1024 / 1e6
