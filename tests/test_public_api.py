"""A program that follows a release's manual must keep working, so public_api.txt pins what the manual shows."""

import inspect
import re
from pathlib import Path

import typer
from support import ROOT

import mkldnn_py
import mkldnn_py.graph
import mkldnn_py.onnxruntime
import mkldnn_py.torch
from mkldnn_py.cli.commands import app

MANUAL = "".join(path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
SHOWN = {*re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))), "__call__"}


def signature(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def describe():
    for module in (mkldnn_py, mkldnn_py.graph, mkldnn_py.onnxruntime, mkldnn_py.torch):
        for name in SHOWN.intersection(module.__all__):
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            is_plain = not isinstance(value, type) or not issubclass(value, (Exception, mkldnn_py.DataType))
            yield label + (signature(value) if is_plain else "")
            bases = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("mkldnn_py")]
            for member in SHOWN & {key for base in bases for key in vars(base) if key[0] != "_" or key == "__call__"}:
                yield f"{label}.{member}{signature(getattr(value, member, None))}"
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"mkldnn-py {name} {option}" for parameter in command.params for option in parameter.opts)
    yield from (f"mkldnn_py.graph.Graph.{name}" for name in mkldnn_py.graph.ops.OPS)


def test_the_public_names_and_signatures_are_pinned():
    assert sorted(describe()) == Path(__file__).with_name("public_api.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*sorted(describe()), sep="\n")
