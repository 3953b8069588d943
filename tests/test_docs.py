import json
import re

import pytest
from support import ROOT

import mkldnn_py as mk

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(blocks(page, "python"))
    assert "assert" in source
    exec(compile(source, str(page), "exec"), {})


def test_the_example_plan_is_valid():
    [text] = blocks(ROOT / "docs/command.md", "json")
    assert mk.plan(json.loads(text))["tensors"].keys() == {"conv.weight", "fc.weight"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_documented():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in mk.__all__ if not re.search(rf"`{name}\b", text)] == []
