"""Whole `mkldnn-py pack` processes on generated checkpoints, beside a synced file copy."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Row, in_turns
from shapes import random

SHAPE = (1024, 512, 3, 3)  # 18.9 MB


def generate(path: Path, gigabytes: float) -> None:
    data = random(*SHAPE).tobytes()
    offsets = [[index * len(data), (index + 1) * len(data)] for index in range(round(gigabytes * 1e9 / len(data)))]
    entries = {f"w{span[0]}": {"dtype": "F32", "shape": SHAPE, "data_offsets": span} for span in offsets}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.writelines([len(header).to_bytes(8, "little"), header, *[data] * len(offsets)])
    subprocess.run(["sync", path], check=True)


def timed(command: list[object], output: Path, peaks: list[float]) -> float:
    """Return how long `command` takes to write `output`, and add its peak resident memory to `peaks`."""
    output.unlink(missing_ok=True)
    subprocess.run(["sync", "--file-system", output.parent], check=True)
    peak, start = 0.0, time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1]) * 1024 / 1e6
            time.sleep(0.004)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    peaks.append(peak)
    return time.perf_counter() - start


def compare(folder: Path, gigabytes: float, rounds: int) -> Iterator[Row]:
    source, output, peaks = folder / "source", folder / "output", []
    generate(source, gigabytes)
    pack = [sys.executable, "-P", "-m", "mkldnn_py", "pack", source, "-o", output]
    copy = ["sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', source, output]
    times = in_turns([lambda: timed(pack, output, peaks), lambda: timed(copy, output, [])], rounds)
    yield Row(f"`mkldnn-py pack` of {gigabytes} GB", "`cp` and `sync`", *times, 1 / 1.5 if gigabytes == 1 else None)
    yield Row("Its peak resident memory", "3x the largest tensor + 150 MB", max(peaks), 3 * 18.9 + 150, 1, "MB")


def streaming() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=".") as folder:  # not in /tmp, which may be memory
        for gigabytes, rounds in ((0.4, 3), (1, 5), (4, 1)):
            yield from compare(Path(folder), gigabytes, rounds)
