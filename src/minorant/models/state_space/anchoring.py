"""A first state that cannot shrink onto the first row, which would leave no maximum.

To hold its covariance is not enough while the basis is free, since the states could grow around it.
So they are first anchored to the data: each becomes the signal of one column, or if there are more
states than columns, its forecast some rows ahead. Almost every model has such a form.
"""

import numpy as np

from minorant.data.sequences import Sequences
from minorant.models.continuous import Restriction
from minorant.models.state_space.model import StateSpaceModel
from minorant.models.state_space.starts import guess
from minorant.params.trees import Array, Params


def wide_first_state(
    model: StateSpaceModel, source: Sequences, given: Params, is_basis_free: bool
) -> Restriction:
    p, q = model.shapes["observation"]
    usual = guess(source, q, given, None)
    masks: Params = {"initial_covariance": np.ones((q, q), dtype=bool)}
    if not is_basis_free:
        wide = guess(source, q, {k: v for k, v in usual.items() if k not in masks}, None)
        return Restriction(masks, lambda start: start | {name: wide[name] for name in masks})

    standard = usual["observation"] / np.sqrt(model.variances)[:, None]
    anchors = np.arange(q) if q >= p else _most_telling(standard)
    masks["observation"] = np.isin(np.arange(p), anchors)[:, None].repeat(q, axis=1)
    masks["transition"] = (np.arange(q) < q - p)[:, None].repeat(q, axis=1)
    first = {"initial_covariance": np.diag(model.variances[anchors % p])}
    return Restriction(masks, lambda start: _anchored(start, anchors) | first)


def _most_telling(observation: Array) -> Array:
    """The q columns that together show the states best."""
    from scipy.linalg import qr

    return np.sort(qr(observation.T, pivoting=True)[2][: observation.shape[1]])


def _anchored(params: Params, anchors: Array) -> Params:
    """In the basis whose states are those rows of the observability matrix [C; C·A; C·A²; …]."""
    transition, observation = params["transition"], params["observation"]
    ahead = [observation @ np.linalg.matrix_power(transition, k) for k in range(len(anchors))]
    change = np.vstack(ahead)[anchors]
    units = np.linalg.norm(change, axis=1)
    back = np.linalg.pinv(change / units[:, None]) / units
    shocks = change @ params["state_covariance"] @ change.T
    return params | {
        "transition": change @ transition @ back,
        "observation": observation @ back,
        "state_covariance": (shocks + shocks.T) / 2 + 1e-3 * np.diag(shocks.diagonal()),
        "initial_mean": change @ params["initial_mean"],
    }
