import doctest
import json
import os
import re
import subprocess
import sys

import pytest
from support import ROOT

import mkldnn_py as mk

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def examples(page, with_hub):
    """Return the Python and the uses of our command, each with what the page says that it prints.

    The other shell lines build, or run the server, which tools/check_dist.sh and test_serving.py do.
    """
    return [
        (language, code, printed)
        for language, code, printed in EXAMPLE.findall(page.read_text())
        if (language == "python" or code.startswith("mkldnn-py")) and (with_hub or "hf://" not in code)
    ]


@pytest.mark.parametrize(
    ("page", "with_hub"),
    [pytest.param(page, False, id=page.name) for page in PAGES if examples(page, False)]
    + [
        pytest.param(page, True, id=f"{page.name} with the hub", marks=pytest.mark.large)
        for page in PAGES
        if examples(page, True) != examples(page, False)
    ],
)
def test_examples_run_and_print_what_is_shown(page, with_hub, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    names = {}
    for language, code, shown in examples(page, with_hub):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            printed = capsys.readouterr().out
        else:
            printed = subprocess.check_output(["sh", "-ec", code], text=True)
        leeway = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert not shown or doctest.OutputChecker().check_output(shown, printed, leeway), printed


def test_the_example_plan_is_valid():
    [text] = blocks(ROOT / "docs/command.md", "json")
    assert mk.plan(json.loads(text))["tensors"].keys() == {"conv.weight", "fc.weight"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_public_name_is_documented():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in mk.__all__ if not re.search(rf"`{name}\b", text)] == []
