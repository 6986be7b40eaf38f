"""`partial_fit`, for mixtures."""

from numbers import Real
from typing import Any

import numpy as np

from minorant.engine.fit import checked
from minorant.engine.fixed import restore
from minorant.models.mixture.online import Probes, blended, sums_of

_ROWS_PER_PARAMETER = 10  # what parameters count for, if they came with no data
_STAND_INS = 20_000  # for each component, in place of the statistics that a saved fit lacks


def partial_fit(
    self: Any, X: Any, y: Any = None, sample_weight: Any = None, *, decay: float = 0.7
) -> Any:
    """Take in one more batch of a stream, by a step of online EM.

    A model that is not fitted yet first gets a whole fit to the batch, which must show every class
    and level. `X`, `y` and `sample_weight` are as in `fit`, and it returns the estimator.

    The t-th of equal batches gets the share t^(−`decay`) of the statistics: with 1 all count alike,
    and towards 0.5 the early ones are forgotten sooner.

    It keeps no rows. `n_rows_` and `n_iter_` count the rows and batches so far; there is no
    `loglik_` or `result_`, since the stream cannot be read again.
    """
    if not isinstance(decay, Real) or not 0.5 < decay <= 1:
        raise ValueError(f"decay must be above 0.5 and at most 1, not {decay!r}")
    is_first = not hasattr(self, "params_")
    if is_first:
        self.fit(X, sample_weight=sample_weight)
    with self._working():
        stepper, batch = self._bound(X, sample_weight)
        model, params = self._model, self.params_
        n_earlier = self.n_iter_ if _is_streaming(self) else 1  # a whole fit counts as one
        n_batches = 1 if is_first else n_earlier + 1
        rng = np.random.default_rng(n_batches)
        stats = _past(self, batch.source, rng)
        if is_first:  # the batch's maximum gives probability 0 to what it lacks, and EM keeps a 0
            params = restore(model.start_from(stats), params, self._masks)
        else:
            stats = blended(model, params, stats, batch, n_batches ** (1 - decay), rng)
            params = stepper.m_step(params, stats)
        self.params_ = checked(model, params)
    self._stream = sums_of(stats) | {"at": stats.family.at}
    self.n_iter_, self.n_rows_ = n_batches, float(stats.family.counts.sum())
    for name in "result_", "loglik_", "converged_":
        vars(self).pop(name, None)
    return self


def _is_streaming(fit: Any) -> bool:
    return hasattr(fit, "_stream") and not hasattr(fit, "result_")


def _past(fit: Any, like: Any, rng: np.random.Generator) -> Any:
    """The statistics of the rows so far."""
    model, params = fit._model, fit.params_
    if _is_streaming(fit):
        return model.statistics(fit._stream["counts"], fit._stream, fit._stream["at"], np.empty(0))
    if hasattr(fit, "result_") and fit.result_.stats is not None:
        return fit.result_.stats
    n_rows = getattr(fit, "n_rows_", _ROWS_PER_PARAMETER * fit.n_parameters_)
    probes = Probes(model, params, like, rng, _STAND_INS)
    return probes.statistics(params, n_rows * params["weights"])
