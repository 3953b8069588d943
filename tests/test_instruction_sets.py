"""oneDNN fixes its instruction set when it starts, so the tests marked `isa` run again in new processes."""

import pytest
from support import ROOT, run

import mkldnn_py as mk


def passes_under(isa, *paths):
    arguments = ("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-m", "isa and not large", *paths)
    arguments += ("--hypothesis-profile=brief",)
    return " passed" in run(*arguments, timeout=1200, ONEDNN_MAX_CPU_ISA=isa.upper()).stdout


@pytest.mark.parametrize("isa", [isa for isa in ("avx2", "sse41") if isa != mk.info()["isa"]])
def test_marked_tests_under(isa):
    assert passes_under(isa, ROOT / "tests")
