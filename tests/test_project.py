"""The manual is true and whole, and imports point one way."""

import ast
import graphlib
import re
import runpy

import matplotlib.pyplot as plt
import pytest
from support import ROOT

SOURCE, REFERENCE = ROOT / "src", ROOT / "docs" / "reference"
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")])
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("default::minorant.MinorantWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_in_the_manual_run(page, tmp_path, monkeypatch):
    (tmp_path / "docs" / "images").mkdir(parents=True)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)  # for what they write
    exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), {"__name__": "__main__"})
    plt.close("all")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_in_the_manual_lead_somewhere():
    broken = []
    for page in [*PAGES, *REFERENCE.glob("*.md")]:
        prose = re.sub(r"`[^`]*`", "", prose_of(page))
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    linked = re.findall(r"\]\(([^)#]+)", prose_of(ROOT / "README.md"))
    assert set(PAGES) - {ROOT / link for link in linked} == {ROOT / "README.md"}


def test_the_reference_is_current_and_explains_every_name():
    pages = runpy.run_path(str(REFERENCE.with_suffix(".py")))["pages"]()
    assert re.findall(r"UNDOCUMENTED: (\w+)", "".join(pages.values())) == []
    written = {file.name: file.read_text("utf-8") for file in REFERENCE.glob("*.md")}
    stale = [name for name in pages | written if pages.get(name) != written.get(name)]
    assert stale == [], "run python docs/reference.py"


def imported(node, modules, for_types):
    """The modules that some code imports, also within functions."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        inner = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in modules else node.module for name in inner)
    elif for_types or not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from imported(child, modules, for_types)


def import_graph(for_types):
    trees = {
        ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): (
            ast.parse(file.read_text("utf-8"))
        )
        for file in SOURCE.rglob("*.py")
    }
    return {name: trees.keys() & imported(tree, trees, for_types) for name, tree in trees.items()}


def test_each_layer_imports_only_from_those_above_it():
    table = (ROOT / "ARCHITECTURE.md").read_text("utf-8").split("## Layers")[1]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    depths = {name: i for i, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}
    depths["__main__"] = depths["cli"]

    def depth(module):
        """The package itself offers the estimators."""
        return depths[[*module.split("."), "estimators"][1]]

    graph = import_graph(for_types=True)
    pairs = [(module, name) for module, names in graph.items() for name in names]
    assert [(module, name) for module, name in pairs if depth(name) > depth(module)] == []


def test_no_modules_import_each_other_at_run_time():
    graph = import_graph(for_types=False)
    # An estimator's `save` needs the list of all estimators, and imports it when it is called.
    graph["minorant.estimators.base"].discard("minorant.estimators.saving")
    graphlib.TopologicalSorter(graph).prepare()  # which names a cycle if there is one
