"""The manual's examples run, and imports point one way."""

import ast
import re

import matplotlib.pyplot as plt
import pytest
from support import ROOT

SOURCE = ROOT / "src" / "minorant"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("default::minorant.MinorantWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_examples_in_the_manual_run(page, tmp_path, monkeypatch):
    (tmp_path / "docs" / "images").mkdir(parents=True)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)  # for what they write
    exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), {"__name__": "__main__"})
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_each_layer_imports_only_from_those_above_it():
    table = (ROOT / "ARCHITECTURE.md").read_text("utf-8").split("## Layers")[1]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    depths = {name: i for i, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}
    upward = []
    for file in SOURCE.glob("*/**/*.py"):
        own = depths[file.relative_to(SOURCE).parts[0]]
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("minorant.")
            if is_ours and depths[node.module.split(".")[1]] > own:
                upward.append((file.name, node.module))
    assert upward == []
