"""StepMix, pomegranate and studenttmixture at minorant's parameters, each in its fastest form.

A peer takes rows that have been through its `read`, which is not timed. Its `steps` runs plain EM
from the parameters, and returns the log-likelihood. The other methods are scikit-learn's.
"""

import copy

import numpy as np

_POMEGRANATE_ENTRIES = {
    "bernoulli": ["probs"],
    "categorical": ["probs"],
    "poisson": ["rates"],
    "exponential": ["rates"],
    "gamma": ["shapes", "scales"],
    "log_normal": ["means", "covariances"],
}


class StepMix:
    """`parts` maps the names of its models, such as "binary", to their entries, in column order."""

    def __init__(self, weights, parts, has_gaps=False):
        self._weights, self._parts, self._has_gaps = weights, parts, has_gaps
        self._model = self._started()
        self.predict, self.predict_proba = self._model.predict, self._model.predict_proba
        self.score, self.sample = self._model.score, self._model.sample

    def _started(self, **options):
        from stepmix import StepMix

        models, params = {}, {}
        for name, entries in self._parts.items():
            own = {}
            if name == "continuous":
                lines = entries["means"]
                params[name] = {"means": lines, "covariances": entries["variances"]}
            else:
                lines = entries["probs"].reshape(len(self._weights), -1)
                if name == "categorical":
                    own = {"max_n_outcomes": entries["probs"].shape[2]}
                    own["total_outcomes"] = lines.shape[1]
                params[name] = {"pis": lines, **own}
            models[name] = {"model": name + "_nan" * self._has_gaps, "n_columns": lines.shape[1]}
            models[name] |= own and {"integer_codes": False, **own}
        width = sum(model["n_columns"] for model in models.values())
        start = {"weights": self._weights, "measurement": params, "measurement_in": width}
        model = StepMix(len(self._weights), measurement=models, progress_bar=0, **options)
        model._check_initial_parameters(None)
        # Its `fit` takes no start.
        model._initialize_parameters = lambda *_: model.set_parameters(copy.deepcopy(start))
        model._initialize_parameters()
        return model

    def read(self, X):
        """Items are one-hot coded once, which StepMix would do again in every step."""
        coded = []
        for name, entries in self._parts.items():
            _, d, *n_levels = next(iter(entries.values())).shape
            cells, X = X[:, :d], X[:, d:]
            if name == "categorical":
                cells = cells[..., None]
                cells = np.where(np.isnan(cells), np.nan, cells == np.arange(*n_levels))
            coded.append(cells.reshape(len(cells), -1))
        return np.hstack(coded)

    def steps(self, rows, n_steps):
        return self._started(max_iter=n_steps, abs_tol=0).fit(rows).lower_bound_buffer_[-1] * len(
            rows
        )


class Pomegranate:
    """It keeps its single precision, and checks no data. `entries` are the arguments of `kind`."""

    def __init__(self, weights, kind, entries):
        self._weights, self._kind, self._entries = weights, kind, entries
        self._model = self._started()
        self.predict, self.predict_proba = self._model.predict, self._model.predict_proba
        self.sample = self._model.sample

    def _started(self):
        import torch
        from pomegranate import distributions
        from pomegranate.gmm import GeneralMixtureModel

        weights, *entries = (torch.tensor(e).float() for e in (self._weights, *self._entries))
        kind = getattr(distributions, self._kind)
        parts = [kind(*own, check_data=False) for own in zip(*entries, strict=True)]
        return GeneralMixtureModel(parts, weights, check_data=False)

    def read(self, X):
        import torch

        self._jacobian = np.log(X).sum() if self._kind == "LogNormal" else 0.0  # which it omits
        return torch.tensor(X, dtype=torch.int32 if self._kind == "Categorical" else torch.float32)

    def _loglik(self, model, rows):
        return float(model.log_probability(rows).double().sum()) - self._jacobian

    def score(self, rows):
        return self._loglik(self._model, rows) / len(rows)

    def steps(self, rows, n_steps):
        model = self._started()
        for _ in range(n_steps):
            model.summarize(rows)
            model.from_summaries()
        return self._loglik(model, rows)


class StudentTMixture:
    """Its steps are slower to converge than minorant's, so it has none here: see student_t.py."""

    def __init__(self, params):
        from studenttmixture import EMStudentMixture

        model = EMStudentMixture(len(params["weights"]))
        model.mix_weights_, model.location_ = params["weights"], params["means"]
        model.df_, model.scale_ = params["df"], np.moveaxis(params["covariances"], 0, -1)
        model.scale_cholesky_ = np.moveaxis(np.linalg.cholesky(params["covariances"]), 0, -1)
        self.predict, self.predict_proba = model.predict, model.predict_proba
        self.score, self.sample = model.score, model.sample

    def read(self, X):
        return X


def peers_at(name, params, has_gaps=False):
    """The peers that have the family `name`, at `params`. "mixed" is normals and then items."""
    weights, peers = params["weights"], {}
    entries = [params[key] for key in _POMEGRANATE_ENTRIES.get(name, ())]
    if name in ("bernoulli", "categorical"):
        peers["StepMix"] = StepMix(weights, {name: {"probs": params["probs"]}}, has_gaps)
    elif name == "mixed":
        parts = dict(zip(["continuous", "categorical"], params["families"].values(), strict=True))
        peers["StepMix"] = StepMix(weights, parts, has_gaps)
    elif name == "student_t" and not has_gaps:
        peers["studenttmixture"] = StudentTMixture(params)
    if name in ("exponential", "gamma"):
        entries[-1] = 1 / entries[-1]
    if entries and not has_gaps:
        peers["pomegranate"] = Pomegranate(weights, name.title().replace("_", ""), entries)
    return peers
