"""From --family and --formula to the `family=` of an estimator."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import Parameter, signature
from typing import Any, TypeAlias

from minorant import families
from minorant.families.base import Family
from minorant.families.choice import family_class, own_columns

Find: TypeAlias = Callable[[str], str]  # the file's own spelling of a column's name

_OTHER_ROUTES = {"regression": "give it as --formula 'y ~ x'", "custom": "it needs Python"}


def family_of(specs: Sequence[str], formula: str | None, find: Find) -> Any:
    """Each of `specs` is "poisson", "a,b=poisson" or, with arguments, "truncated:gaussian:0:"."""
    named: dict[Any, Family] = {}
    general = [spec for spec in specs if "=" not in spec]
    if len(general) > 1 or (general and len(specs) > 1 and not formula):
        raise ValueError("when --family is repeated, each must name columns, as in visits=poisson")
    for names, _, text in (spec.rpartition("=") for spec in specs if "=" in spec):
        key = tuple(map(find, names.split(",")))
        if (key if len(key) > 1 else key[0]) in named:
            raise ValueError(f"--family names {names!r} twice")
        named[key if len(key) > 1 else key[0]] = _built(text.split(":"), find)
    if formula:
        response, *trials = (general or ["gaussian"])[0].split(":", 1)
        arguments = [_argument("trials", [word], find) for word in trials]
        regression = families.Regression(formula, response.strip().lower(), *arguments)
        for name in own_columns(regression):
            if (own := find(str(name))) != name:
                raise ValueError(f"--formula has {name!r}, which the file spells {own!r}")
        return named | {regression.modelled_columns[0]: regression} if named else regression
    return _built(general[0].split(":"), find) if general else named or None


def _built(words: Sequence[str], find: Find) -> Family:
    """The family that the first word names. The others are its arguments, in order."""
    name, *rest = (word.strip() for word in words)
    if name.lower() in _OTHER_ROUTES:
        raise ValueError(f"--family cannot be {name!r}: {_OTHER_ROUTES[name.lower()]}")
    kind = family_class(name.replace("-", "_"))
    wanted = [p for p in signature(kind).parameters.values() if p.kind != p.KEYWORD_ONLY]
    # A lone base takes all the words, and one with other arguments after it only the first.
    groups = [rest] if [p.name for p in wanted] == ["base"] else [[word] for word in rest]
    given = {p.name: own for p, own in zip(wanted, groups, strict=False) if any(own)}
    needed = {p.name for p in wanted if p.default is Parameter.empty}
    if len(groups) > len(wanted) or needed - given.keys():
        raise ValueError(
            f"write the family as {':'.join([name, *(p.name.upper() for p in wanted)])}"
        )
    return kind(**{key: _argument(key, own, find) for key, own in given.items()})


def _argument(key: str, words: Sequence[str], find: Find) -> Any:
    if key == "base":
        return _built(words, find)
    for number in (int, float):
        with suppress(ValueError):
            return number(words[0])
    return words[0] if key == "covariance" else find(words[0])
