"""Choose layouts for this machine, or for a lower instruction set or another thread count."""

import json
import os
import reprlib
import subprocess
import sys

from mkldnn_py import settings
from mkldnn_py.artifact.writer import this_machine
from mkldnn_py.checkpoints import plan_file
from mkldnn_py.checkpoints.plan_file import Plan
from mkldnn_py.checkpoints.weight import Weight
from mkldnn_py.errors import ArgumentError, Error, UnsupportedError
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import integer

_ISAS = (
    *("sse41", "avx", "avx2", "avx2_vnni", "avx2_vnni_2"),
    *("avx512_core", "avx512_core_vnni", "avx512_core_bf16", "avx512_core_fp16", "avx512_core_amx"),
    *("asimd", "sve_128", "sve_256", "sve_512"),
)
_ALIASES = {
    "sse4.1": "sse41",
    "avx512": "avx512_core",
    "amx": "avx512_core_amx",
    "avx10_1_512": "avx512_core_fp16",
    "avx10_1_512_amx": "avx512_core_amx",
}


def isa_name(isa: object) -> str:
    """Return oneDNN's name for an instruction set."""
    name = _ALIASES.get(str(isa).lower(), str(isa).lower())
    if name not in _ISAS:
        raise ArgumentError(f"isa must be one of {', '.join(_ISAS)}, not {reprlib.repr(isa)}")
    return name


def resolve(weights: dict[str, Weight], isa: str | None = None, threads: int | None = None) -> Plan:
    """Give a layout to each weight that lacks one."""
    if isa is None and threads is None:
        return Plan({name: weight.resolved(name) for name, weight in weights.items()}, this_machine())
    threads = settings.get_num_threads() if threads is None else integer(threads, "threads", "pack", 1, limits.THREADS)
    # oneDNN fixes its instruction set when it starts, so another process does the choosing.
    env = {
        **os.environ,
        "OMP_NUM_THREADS": str(threads),
        "ONEDNN_VERBOSE": "0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    if isa is not None:
        wanted = isa_name(isa)
        env["ONEDNN_MAX_CPU_ISA"] = "ADVANCED_SIMD" if wanted == "asimd" else wanted.upper()
    command = [sys.executable, "-P", "-c", f"import {__name__} as target; target.serve()"]
    question = json.dumps(plan_file.to_json(Plan(weights, {})))
    done = subprocess.run(command, input=question, capture_output=True, text=True, env=env, check=False)
    if done.returncode:
        raise UnsupportedError(done.stderr.strip().rpartition("\n")[2] or "the process that chooses layouts failed")
    plan = plan_file.read(json.loads(done.stdout))
    if isa is not None and _ALIASES.get(plan.target["isa"], plan.target["isa"]) != wanted:
        raise UnsupportedError(
            f"this CPU lacks {isa}, so it cannot choose layouts for it. Write a plan with `mkldnn-py plan`, run "
            "`mkldnn-py plan PLAN -o PLAN` on a machine that has it, then pack here with --plan"
        )
    return plan


def serve() -> None:
    """Resolve the plan on standard input to standard output."""
    try:
        json.dump(plan_file.to_json(resolve(plan_file.read(json.load(sys.stdin)).weights)), sys.stdout)
    except Error as error:
        sys.exit(str(error))
