import re

from support import ROOT

# From the ground up, as docs/contributing.md draws it. A module imports from its own floor or below.
FLOORS = [
    "errors limits cache text dtypes notation geometry record casts strict_json",
    "_dnnl _runtime _jit faults _memory _dlpack inputs",
    "descriptor",
    "_primitive _post_ops reorder",
    "tensor _conv _linear _graph",
    "kernels weights quantization attr settings artifact",
    "layers",
    "packing graph",
    "torch cli __init__ __main__",
]
FLOOR = {name: index for index, names in enumerate(FLOORS) for name in names.split()}


def test_no_import_runs_upward():
    upward = []
    for path in (path for path in (ROOT / "mkldnn_py").rglob("*") if path.suffix in (".py", ".pyx", ".pxd")):
        room, text = path.relative_to(ROOT / "mkldnn_py").parts[0].split(".")[0], path.read_text()
        names = re.findall(r"^\s*(?:from|c?import) mkldnn_py\.(\w+)", text, re.MULTILINE)
        names += ", ".join(re.findall(r"^\s*from mkldnn_py import (.*)", text, re.MULTILINE)).replace(",", " ").split()
        upward += [(path.name, name) for name in names if FLOOR[name] > FLOOR[room]]
    assert upward == []
