"""The coefficients of a multinomial logit, as odds ratios."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from minorant.inference.estimates import Inference, entry_names

if TYPE_CHECKING:
    import pandas as pd


def odds_table(
    inference: Inference, entry: str, predictors: Sequence[str], reference: int, level: float
) -> "pd.DataFrame":
    """A row for each class but the `reference` and each predictor, from the (K, p) `entry`."""
    import pandas as pd
    from scipy.special import ndtr, ndtri

    coef = inference.params[entry]
    if reference not in range(len(coef)):
        raise ValueError(f"reference must be a class from 0 to {len(coef) - 1}, not {reference!r}")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    places = inference.names.index(entry_names({entry: coef})[0]) + np.arange(coef.size)
    places, others = places.reshape(coef.shape), np.delete(np.arange(len(coef)), reference)
    own, base, cov = places[others], places[reference], inference.cov
    errors = np.sqrt(cov[own, own] + cov[base, base] - 2 * cov[own, base]).ravel()
    log_odds = (coef[others] - coef[reference]).ravel()
    reach = ndtri((1 + level) / 2) * errors
    with np.errstate(all="ignore"):  # fixed entries have no error, and some ratios overflow
        columns = {
            "log_odds": log_odds,
            "se": errors,
            "odds_ratio": np.exp(log_odds),
            "lower": np.exp(log_odds - reach),
            "upper": np.exp(log_odds + reach),
            "p_value": np.where(errors > 0, 2 * ndtr(-abs(log_odds) / errors), np.nan),
        }
    index = pd.MultiIndex.from_product([others, predictors], names=["class", "predictor"])
    return pd.DataFrame(columns, index)
