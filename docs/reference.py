"""Write docs/reference/ from the docstrings: a page for each estimator, and a few for the rest."""

import inspect
import re
import textwrap
from pathlib import Path

import minorant as mn
from minorant.engine.result import Trace
from minorant.estimators.selection import Selection
from minorant.inference.estimates import Inference

FOLDER = Path(__file__).with_suffix("")
ESTIMATORS = [mn.GaussianMixture, mn.Mixture, mn.HMM, mn.FactorAnalysis, mn.StateSpace]
RETURNED = [Inference, Selection, Trace]  # users get these, but never import them
# The other classes only implement `Model`, `Family` or a constraint, or hold data.
WITH_MEMBERS = [*ESTIMATORS, mn.Model, mn.Result, Inference, Selection]


def pages():
    """The Markdown of each file."""
    rest = [getattr(mn, name) for name in mn.__all__ if name != "families"]
    rest = [thing for thing in rest if thing not in ESTIMATORS]
    classes = [*filter(inspect.isclass, rest), *RETURNED]
    errors = [kind for kind in classes if issubclass(kind, BaseException)]
    topics = {kind.__name__: [kind] for kind in ESTIMATORS} | {
        "Functions": [*filter(inspect.isfunction, rest)],
        "Families": [getattr(mn.families, name) for name in mn.families.__all__],
        "Classes": [kind for kind in classes if kind not in errors],
        "Exceptions": errors,
    }
    found, index = {}, ["| Page | Names |\n|---|---|"]
    for title, things in topics.items():
        file, is_alone = f"{title.lower()}.md", len(things) == 1
        entries = [part for thing in things for part in entry(thing, 2 - is_alone)]
        found[file] = "\n\n".join(entries if is_alone else [f"# {title}", *entries]) + "\n"
        names = members(things[0]) if is_alone else sorted(thing.__name__ for thing in things)
        links = ", ".join(f"[`{name}`]({file}#{name.lower()})" for name in names)
        index.append(f"| [{title}]({file}) | {links} |")
    lead = "# API reference\n\n`python docs/reference.py` writes these pages from the docstrings."
    return found | {"README.md": "\n".join([lead, "", *index, ""])}


def entry(thing, depth, name=None):
    name = name or thing.__name__
    text = (
        inspect.cleandoc(thing.__doc__ or "") if inspect.isclass(thing) else inspect.getdoc(thing)
    )
    if not text or text.startswith(f"{name}("):  # as a dataclass writes for itself
        text = f"UNDOCUMENTED: {name}"
    yield f"{'#' * depth} {name}"
    if callable(thing) and not (inspect.isclass(thing) and has_no_signature(thing)):
        yield f"```python\n{signature(name, thing)}\n```"
    yield as_markdown(text)
    for name, member in members(thing).items():
        yield from entry(member, depth + 1, name)


def members(kind):
    """Our public methods and properties, inherited ones too."""
    bases = kind.__mro__ if kind in WITH_MEMBERS else ()
    names = {name for base in bases if is_ours(base) for name in vars(base) if name[0] != "_"}
    return {name: getattr(kind, name) for name in sorted(names) if needs_entry(kind, name)}


def needs_entry(kind, name):
    member = getattr(kind, name)
    if callable(member):
        is_offered = kind not in ESTIMATORS or hasattr(kind(), name)
        return is_offered and is_ours(member) and not member.__name__.startswith("_")
    is_explained = any(re.search(rf"\b{name}\b", base.__doc__ or "") for base in kind.__mro__)
    return hasattr(member, "__get__") and bool(member.__doc__ or not is_explained)


def is_ours(thing):
    return thing.__module__.startswith("minorant.")


def has_no_signature(kind):
    return issubclass(kind, BaseException) or inspect.isabstract(kind) or kind is mn.Model


def signature(name, thing):
    """Without annotations, or the fields in which a family keeps what it learns of the data."""
    hidden = {f.name for f in getattr(thing, "__dataclass_fields__", {}).values() if not f.repr}
    shown = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name not in {"self", *hidden}
    ]
    text = f"{name}{inspect.Signature(shown)}"
    return textwrap.fill(text, 96, subsequent_indent="    ", break_on_hyphens=False)


def as_markdown(text):
    """Underlined headings become bold, and lines such as "tol : ..." a list."""
    text = re.sub(r"^(\w+)\n-{3,}\n", r"**\1**\n\n", text, flags=re.MULTILINE)
    return re.sub(r"^([\w*, ]+?) : ", r"- `\1`: ", text, flags=re.MULTILINE)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text, "utf-8")
