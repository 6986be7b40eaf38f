"""Trees: dicts, nested where needed, whose leaves are numbers or arrays. None is ever mutated."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Params: TypeAlias = dict[Any, Any]
Path: TypeAlias = tuple[Hashable, ...]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to the matching leaves of trees of one layout."""
    if isinstance(tree, dict):
        return {
            key: tree_map(function, branch, *[other[key] for other in others])
            for key, branch in tree.items()
        }
    return function(tree, *others)


def leaves(tree: Mapping[Any, Any], prefix: Path = ()) -> dict[Path, Any]:
    """Each leaf under the keys that lead to it."""
    found: dict[Path, Any] = {}
    for key, branch in tree.items():
        if isinstance(branch, np.ndarray) or not isinstance(branch, Mapping):  # the first is quick
            found[*prefix, key] = branch
        else:
            found |= leaves(branch, (*prefix, key))
    return found


def leaf_at(tree: Any, path: Path) -> Any:
    """The leaf to which those keys lead."""
    for key in path:
        tree = tree[key]
    return tree


def from_leaves(found: Mapping[Path, Any]) -> Params:
    """The inverse of `leaves`."""
    tree: Params = {}
    for (*parents, key), leaf in found.items():
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[key] = leaf
    return tree


def flatten(tree: Params) -> Array:
    """All entries, end to end."""
    return np.concatenate(list(leaves(tree).values()), axis=None, dtype=float)


def unflatten(entries: Array, like: Params) -> Params:
    """The inverse of `flatten`, for a tree shaped as `like` is."""
    found, start = {}, 0
    for path, leaf in leaves(like).items():
        found[path] = entries[start : start + np.size(leaf)].reshape(np.shape(leaf))[()]
        start += np.size(leaf)
    return from_leaves(found)


def overlay(tree: Params, partial: Params) -> Params:
    """`tree`, with the leaves of `partial` in place of its own."""
    return from_leaves(leaves(tree) | leaves(partial))


def concatenate(trees: list[Params]) -> Params:
    """Join the leaves along their first axis."""
    return tree_map(lambda *parts: np.concatenate(parts), *trees)


def take(tree: Params, index: Any) -> Params:
    """Index the first axis of every leaf."""
    return tree_map(lambda leaf: leaf[index], tree)


def name_of(path: Path, index: tuple[int, ...] = ()) -> str:
    """A leaf or one of its entries as users read it, such as `means[1, 0]`."""
    name = ".".join(str(key) for key in path)
    return f"{name}[{', '.join(str(i) for i in index)}]" if index else name


def first_not_finite(tree: Params) -> str | None:
    """The name of the first entry that is NaN or infinite."""
    for path, leaf in leaves(tree).items():
        finite = np.isfinite(leaf)
        if not finite.all():
            return name_of(path, tuple(np.argwhere(~finite)[0]))
    return None
