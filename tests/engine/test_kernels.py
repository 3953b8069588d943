import re
import subprocess

import pytest
import sweeps
from support import not_sanitized

from mkldnn_py import engine

SETS = ["portable", "avx2", "avx2_vnni", *[f"avx512_core{extra}" for extra in ("", "_vnni", "_bf16", "_amx")]]
ONE_FOR_EACH_WIDTH = ["portable", "avx2", "avx512_core"]  # the others differ in their narrow kernels alone


@pytest.mark.parametrize(
    ("sweep", "isa"),
    [
        (each, isa)
        for each in sweeps.SWEEPS
        for isa in (SETS if each in (sweeps.narrow_layer, sweeps.blocked_layer) else ONE_FOR_EACH_WIDTH)
    ],
)
def test_kernels_alone(sweep, isa):
    if isa not in engine.instruction_sets():
        pytest.skip(f"this CPU lacks {isa}")
    for seed in range(120 if "layer" in sweep.__name__ else 50):
        print("seed", seed)
        sweep(sweeps.Trial(seed, isa))


def test_every_instruction_set_is_swept():
    assert {"portable"} <= set(engine.instruction_sets()) <= set(SETS)


@not_sanitized
def test_wide_instructions_stay_in_their_namespaces():
    """Any other function may run on a CPU that lacks them."""
    command = ["objdump", "--disassemble", "--no-show-raw-insn", engine._program.__file__]
    functions = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n\n")
    for namespaces, instructions in (("4avx2|6avx512", r":\tv"), ("6avx512", r"%(zmm|tmm|k[0-7])")):
        wide = [code.partition("\n")[0] for code in functions if re.search(instructions, code)]
        assert len(wide) > 100
        assert [name for name in wide if not re.search(f"6engine({namespaces})", name)] == []
