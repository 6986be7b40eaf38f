"""Information criteria, on the scale of −2 log L. Lower is better."""

import math


def aic(loglik: float, n_parameters: int) -> float:
    """Akaike's criterion."""
    return -2 * loglik + 2 * n_parameters


def bic(loglik: float, n_parameters: int, n_rows: float) -> float:
    """Schwarz's criterion."""
    return -2 * loglik + n_parameters * math.log(n_rows)


def icl(loglik: float, n_parameters: int, n_rows: float, doubt: float) -> float:
    """BIC plus twice the `doubt`, −Σ log(a row's largest posterior); Biernacki et al. (2000)."""
    return bic(loglik, n_parameters, n_rows) + 2 * doubt


def relative_entropy(entropy: float, n_rows: float, n_components: int) -> float:
    """1 if every row's class is certain, and 0 if all classes are equally likely for all rows."""
    return 1 - entropy / (n_rows * math.log(max(n_components, 2)))
