"""Our own kernels, and the programs that run them. It is C++ without Python or oneDNN, under a thin binding."""

from mkldnn_py.engine._program import (
    VERSION,
    Program,
    Stopwatch,
    count_cores_again,
    follow_torch,
    has_instructions_for,
    has_loop,
    instruction_sets,
    set_thread_count,
    thread_count,
)

__all__ = [
    "VERSION",
    "Program",
    "Stopwatch",
    "count_cores_again",
    "follow_torch",
    "has_instructions_for",
    "has_loop",
    "instruction_sets",
    "set_thread_count",
    "thread_count",
]
