"""The log-probability of an interval, with its derivatives, under a law of one variable t.

A component is a line of `shapes`: its location μ, its scale σ, and then −log σ or the three
`gamma_constants`. A *jet* is a log-probability and its derivatives in m, s, mm, ms and ss, where
the location is μ + σ·m and the scale σ·exp(s). A law supplies the jets of its density and of the
smaller of its tails, which keeps its digits. `_mass` joins them.
"""

import math

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.stirling import remainder

# GUMBEL is the log of a Weibull time. GAMMA is the log of a gamma time, with the mean exp(μ) and
# the shape 1/σ². POISSON is a count with the mean exp(μ).
NORMAL, GUMBEL, GAMMA, POISSON = range(4)

Jet = tuple[float, float, float, float, float, float]
Shape = tuple[float, float, float, float, float]

_CERTAIN = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
_IMPOSSIBLE = (-math.inf, 0.0, 0.0, 0.0, 0.0, 0.0)
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_NARROW = math.log(0.01)  # of a tail; a smaller difference of tails loses digits
_NODE = math.sqrt(0.6) / 2  # of three-point Gauss–Legendre quadrature, in widths
_OVERFLOW = 300.0  # the square of a larger exponential is not finite
_PRECISION = 1e-17


@kernel
def _mix(p: Jet, q: Jet, sign: float) -> Jet:
    """log(exp(p) + sign·exp(q)). In a sum, p should be the larger."""
    if not q[0] - p[0] > -700:
        return p
    ratio = sign * math.exp(min(q[0] - p[0], 0.0 if sign < 0 else 700.0))
    share = ratio / (1 + ratio)
    m, s, spread = q[1] - p[1], q[2] - p[2], share / (1 + ratio)
    return (
        p[0] + math.log1p(ratio),
        p[1] + share * m,
        p[2] + share * s,
        p[3] + share * (q[3] - p[3]) + spread * m * m,
        p[4] + share * (q[4] - p[4]) + spread * m * s,
        p[5] + share * (q[5] - p[5]) + spread * s * s,
    )


@kernel
def _times(p: Jet, log_factor: float) -> Jet:
    return p[0] + log_factor, p[1], p[2], p[3], p[4], p[5]


@kernel
def _standardized(z: float, value: float, slope: float, bend: float) -> Jet:
    """The jet of a function of z = (t − μ)/σ, from its derivatives in z."""
    cross = z * bend + slope
    return value, -slope, -z * slope, bend, cross, z * cross


@kernel
def _normal_tail(z: float) -> Jet:
    far = abs(z)
    if far < 12:
        tail = 0.5 * math.erfc(far * math.sqrt(0.5))
        value, excess = math.log(tail), math.exp(-0.5 * z * z - _HALF_LOG_2PI) / tail - far
    else:
        excess = 0.0  # of the hazard over |z|, by Laplace's continued fraction
        for k in range(14, 0, -1):
            excess = k / (far + excess)
        value = -0.5 * z * z - _HALF_LOG_2PI - math.log(far + excess)
    hazard = far + excess
    return _standardized(z, value, -hazard if z > 0 else hazard, -hazard * excess)


@kernel
def _gumbel_tail(z: float) -> Jet:
    y = math.exp(z)
    if z > 0:
        return _standardized(z, -y, -y, -y) if z < _OVERFLOW else _IMPOSSIBLE
    if z < -40:
        return _standardized(z, z, 1.0, 0.0)
    tail = -math.expm1(-y)
    slope = y * (1 - tail) / tail
    return _standardized(z, math.log(tail), slope, slope * (1 - y - slope))


@kernel
def _gamma_ratio(a: float, y: float, is_upper: bool) -> tuple[float, float, float]:
    """R, an incomplete gamma integral over yᵃ·exp(−y), and two derivatives of log R in log a.

    They are taken at a fixed y/a. The upper integral is Legendre's continued fraction, and the
    lower one a series.
    """
    if not is_upper:
        k, term, slope, bend = 0, 1.0, -1.0, 0.0
        total, first, second = 1.0, -1.0, 1.0
        while term > _PRECISION * total:
            k += 1
            inverse = 1 / (a + k)
            term *= y * inverse
            slope, bend = slope + k * inverse, bend - k * a * inverse * inverse
            total, first = total + term, first + term * slope
            second += term * (slope * slope + bend)
        return total / a, first / total, second / total - (first / total) ** 2
    gap = y - a
    depth, inverse, change = 1, 1 / (gap + 3), 1.0
    while change > _PRECISION:  # Steed's recurrence tells how deep to go
        depth += 1
        step = depth * (a - depth) * inverse
        inverse = 1 / (gap + 2 * depth + 1 + step)
        change *= max(abs(step * inverse), 0.01)  # at a whole a, only the value ends early
    u, first, second = gap + 2 * depth + 1, gap, gap
    for k in range(depth, 0, -1):
        inverse = 1 / u
        part = k * (a - k) * inverse
        slope = (k * a - part * first) * inverse
        second = gap + (k * a - 2 * slope * first - part * second) * inverse
        u, first = gap + 2 * k - 1 + part, gap + slope
    return 1 / u, -first / u, (first / u) ** 2 - second / u


@kernel
def gamma_constants(a: float) -> tuple[float, float, float]:
    """a·log a − a − log Γ(a), and two derivatives in log a."""
    value, slope, bend = remainder(a)
    return 0.5 * math.log(a) - _HALF_LOG_2PI - value, 0.5 - a * slope, -a * (slope + a * bend)


@kernel
def _density(law: int, shape: Shape, t: float) -> Jet:
    location, scale, constant, first, second = shape
    if law == POISSON:
        rate, w = math.exp(location), location - math.log(t)
        value = gamma_constants(t)[0] - math.log(t) - t * (math.expm1(w) - w) if t > 0 else -rate
        return value, t - rate, 0.0, -rate, 0.0, 0.0
    w = t - location
    z = w / scale
    if law == NORMAL:
        jet = _standardized(z, -0.5 * z * z - _HALF_LOG_2PI, -z, -1.0)
    elif (z if law == GUMBEL else w) > _OVERFLOW:
        return _IMPOSSIBLE
    elif law == GUMBEL:
        y = math.exp(z)
        jet = _standardized(z, z - y, 1 - y, -y)
    else:
        rise = math.expm1(w)
        loss, slope = (rise - w) / (scale * scale), rise / scale
        return (
            constant - loss,
            slope,
            2 * (loss - first),
            -1 - rise,
            -2 * slope,
            4 * (second - loss),
        )
    return jet[0] + constant, jet[1], jet[2] - 1, jet[3], jet[4], jet[5]


@kernel
def _tail(law: int, shape: Shape, t: float) -> tuple[Jet, bool]:
    """The jet of one tail that begins at t, and whether it is the upper one."""
    location, scale = shape[0], shape[1]
    if math.isinf(t) or (law == POISSON and t <= 0):
        return _IMPOSSIBLE, t > 0
    if law in (NORMAL, GUMBEL):
        z = (t - location) / scale
        return _normal_tail(z) if law == NORMAL else _gumbel_tail(z), z > 0
    if law == POISSON:  # a count is below k when a gamma time of shape k is above the rate
        t = np.ceil(t)
        a, y = t, math.exp(location)
    else:
        a = 1 / (scale * scale)
        y = a * math.exp(min(t - location, _OVERFLOW))
    is_above = y > a + 1
    ratio, first, second = _gamma_ratio(a, y, is_above)
    p, slope = _density(law, shape, t), (-1 if is_above else 1) / ratio  # in log y
    bend = slope * (a - y - slope)
    if law == POISSON:
        return (p[0] + math.log(a * ratio), slope, 0.0, bend, 0.0, 0.0), not is_above
    cross = -2 * scale * slope * first
    value = p[0] + math.log(ratio)
    return (value, -scale * slope, p[2] - 2 * first, bend / a, cross, p[5] + 4 * second), is_above


@kernel
def _mass(law: int, shape: Shape, low: float, high: float, width: float) -> Jet:
    """`width` is high − low with all its digits. With none, the jet is the density's."""
    if width == 0:
        return _density(law, shape, low)
    left, low_is_upper = _tail(law, shape, low)
    right, high_is_upper = _tail(law, shape, high)
    if low_is_upper:
        whole, jet = left[0], _mix(left, right, -1.0)
    elif high_is_upper:
        outside = _mix(left, right, 1.0) if left[0] > right[0] else _mix(right, left, 1.0)
        whole, jet = 0.0, _mix(_CERTAIN, outside, -1.0)
    else:
        whole, jet = right[0], _mix(right, left, -1.0)
    # A gamma law with a tiny shape has little mass even where its density is far from flat.
    if not jet[0] < whole + _NARROW or law == POISSON or (law == GAMMA and width > 0.1):
        return jet
    middle, step = low + width / 2, _NODE * width
    sides = _mix(_density(law, shape, middle - step), _density(law, shape, middle + step), 1.0)
    jet = _mix(_density(law, shape, middle), _times(sides, math.log(5 / 8)), 1.0)
    return _times(jet, math.log(width * 4 / 9))


@kernel
def _shape(shapes: np.ndarray, c: int) -> Shape:
    return shapes[c, 0], shapes[c, 1], shapes[c, 2], shapes[c, 3], shapes[c, 4]


@kernel
def log_masses(
    law: int, shapes: np.ndarray, lines: np.ndarray, out: np.ndarray, slopes: np.ndarray
) -> None:
    """Write the jets of B intervals to `out` (C, B) and `slopes` (C, 5, B).

    `lines` (4, B) holds their lower and upper ends, their widths, and a term to add to `out`.
    """
    for c in range(len(shapes)):
        shape = _shape(shapes, c)
        for row in range(lines.shape[1]):
            low, high, width = lines[0, row], lines[1, row], lines[2, row]
            jet = _density(law, shape, low) if width == 0 else _mass(law, shape, low, high, width)
            out[c, row] = jet[0] + lines[3, row]
            for i in range(5):
                slopes[c, i, row] = jet[i + 1] if jet[0] > -1e100 else 0.0


@kernel
def quantiles(
    law: int, shapes: np.ndarray, low: float, high: float, logits: np.ndarray, out: np.ndarray
) -> None:
    """The t that divides the mass between `low` and `high` at each of the log-odds `logits` (n,).

    Each has its own line of `shapes`. The search doubles its stride until it has a bracket.
    """
    for i in range(len(logits)):
        shape = _shape(shapes, i)
        below, above, stride = low, high, shape[1]
        close = 0.5 if law == POISSON else 1e-13 * min(stride, high - low)
        t = min(max(math.exp(shape[0]) if law == POISSON else shape[0], low), high)
        while True:
            if t in (low, high):
                is_short = t == low
            else:
                before = _mass(law, shape, low, t, t - low)[0]
                is_short = before < _mass(law, shape, t, high, high - t)[0] + logits[i]
            below, above = (t, above) if is_short else (below, t)
            t = min(max(0.5 * (below + above), t - stride), t + stride)
            stride *= 2
            if not below < t < above or above - below < close:
                break
        out[i] = t
