"""The share of the CPU that a container's control group allows."""

import math
import os
from collections.abc import Iterator


def cores_in_quota(root: str = "") -> int | None:
    """Return the cores that the strictest quota above this process pays for, rounded up, if there is one."""
    shares = []
    for folder in _groups(root):
        # Version 2 has both numbers in one file, and version 1 has a file for each.
        words = " ".join(_text(f"{folder}/cpu.{name}") for name in ("max", "cfs_quota_us", "cfs_period_us")).split()
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            shares.append(math.ceil(int(words[0]) / int(words[1])))
    return min(shares, default=None)


def _groups(root: str) -> Iterator[str]:
    """Yield the folders of this process's groups and of those above. A container sees its own as the topmost."""
    for line in _text(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            names = [name for name in path.split("/") if name]
            for depth in range(len(names) + 1):
                yield os.path.join(f"{root}/sys/fs/cgroup", controllers, *names[:depth])


def _text(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
