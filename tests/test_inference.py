import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.special import expit, logit, logsumexp, xlogy
from scipy.stats import multivariate_normal, norm, poisson
from support import CASES, cases, data_of, load, two_clusters

import minorant as mn
from minorant.families.gaussian.structures import STRUCTURES, structure_named
from minorant.inference import sandwich
from minorant.inference.surface import differences
from minorant.params.trees import flatten

FAITHFUL = load("faithful")[["eruptions", "waiting"]].to_numpy(dtype=float)


class Linkage:
    def e_step(self, params, counts):
        t = params["theta"]
        cells = np.array([2 + t, 1 - t, 1 - t, t]) / 4
        return (counts[0] * t / (2 + t) + counts[3], counts[1] + counts[2]), counts @ np.log(cells)

    def m_step(self, params, stats):
        return {"theta": stats[0] / sum(stats)}


class Alleles:
    """Gene counting; `phenotypes` (3, 3) gives the phenotype of each pair of alleles."""

    def __init__(self, names, phenotypes):
        self.names, self.phenotypes = names, np.array(phenotypes)

    def e_step(self, params, counts):
        p = [params[name] for name in self.names]
        p = np.array([*p, 1 - sum(p)][:3])
        cells = np.bincount(self.phenotypes.ravel(), np.outer(p, p).ravel())
        pairs = np.outer(p, p) * (counts / cells)[self.phenotypes]
        return pairs.sum(axis=1), counts @ np.log(cells)

    def m_step(self, params, genes):
        return dict(zip(self.names, genes / genes.sum(), strict=False))


ABO = [[0, 2, 0], [2, 1, 1], [0, 1, 3]]
CUSTOM = {
    "linkage": Linkage(),
    "abo": Alleles(["p_a", "p_b"], ABO),
    "moths": Alleles(["p_c", "p_i"], [[0, 0, 0], [0, 1, 1], [0, 1, 2]]),
}


class BarePoissons:
    """Data: counts, and how often each occurs."""

    def joint(self, params, x):
        return np.log(params["weights"]) + poisson.logpmf(x[:, None], params["rates"])

    def e_step(self, params, data):
        x, times = data
        joint = self.joint(params, x)
        rows = logsumexp(joint, axis=1)
        resp = np.exp(joint - rows[:, None]) * times[:, None]
        return (resp.sum(axis=0), x @ resp), times @ rows

    def m_step(self, params, stats):
        return {"weights": stats[0] / stats[0].sum(), "rates": stats[1] / stats[0]}


class DeclaredPoissons(BarePoissons):
    def __init__(self):
        self.constraints = {"weights": mn.Simplex(), "rates": mn.Positive()}


class PoissonsWithQ(DeclaredPoissons):
    def expected_loglik(self, params, stats):
        rates = params["rates"]
        return stats[0] @ (np.log(params["weights"]) - rates) + xlogy(stats[1], rates).sum()


class PoissonsWithGradient(PoissonsWithQ):
    def expected_gradient(self, params, stats):
        in_rates = stats[1] / params["rates"] - stats[0]
        return {"weights": stats[0] / params["weights"], "rates": in_rates}


POISSONS = [BarePoissons(), DeclaredPoissons(), PoissonsWithQ(), PoissonsWithGradient()]
DEATHS = tuple(load("deaths")[name].to_numpy() for name in ("deaths", "freq"))
every_route = pytest.mark.parametrize("model", POISSONS, ids=lambda model: type(model).__name__)


class Raters:
    """Latent classes; the data (n, J, L) counts how often rater j gave item i each level."""

    def __init__(self):
        self.constraints = {"weights": mn.Simplex(), "probs": mn.Simplex()}

    def start(self, data, rng):
        probs = rng.dirichlet(np.full(data.shape[2], 3.0), (data.shape[1], self.k))
        return {"weights": np.full(self.k, 1 / self.k), "probs": probs}

    def joint(self, params, data):
        logs = np.log(np.maximum(params["probs"], 1e-300))
        return np.log(params["weights"]) + np.einsum("ijl,jkl->ik", data, logs)

    def e_step(self, params, data):
        joint = self.joint(params, data)
        rows = np.logaddexp.reduce(joint, axis=1)
        resp = np.exp(joint - rows[:, None])
        return {"weights": resp.sum(0), "probs": np.einsum("ik,ijl->jkl", resp, data)}, rows.sum()

    def m_step(self, params, stats):
        return {name: counts / counts.sum(-1, keepdims=True) for name, counts in stats.items()}

    def expected_loglik(self, params, stats):
        return sum(xlogy(stats[name], np.maximum(params[name], 1e-300)).sum() for name in stats)

    def expected_gradient(self, params, stats):
        return {name: stats[name] / np.maximum(params[name], 1e-300) for name in stats}


def raters(k):
    model = Raters()
    model.k = k
    return model


def answers(frame):
    levels = frame.to_numpy(dtype=int)
    return np.eye(levels.max())[levels - 1]


def numerical_cov(loglik, at, entries=lambda x: x, step=1e-4):
    """The textbook formulas: four-point differences, an inverse and the delta method."""
    moves = step * np.eye(len(at))

    def mixed(a, b):
        return loglik(at + a + b) - loglik(at + a - b) - loglik(at - a + b) + loglik(at - a - b)

    hessian = np.zeros((len(at), len(at)))
    for i, j in zip(*np.tril_indices(len(at)), strict=True):
        hessian[i, j] = hessian[j, i] = mixed(moves[i], moves[j]) / (4 * step**2)
    jacobian = np.array([entries(at + move) - entries(at - move) for move in moves]).T / (2 * step)
    return jacobian @ np.linalg.inv(-hessian) @ jacobian.T


def fit(X, k=2, covariance="full", sample_weight=None, start=None, **options):
    model = mn.GaussianMixture(k, covariance_type=covariance, n_init=1, tol=1e-10, **options)
    return model.fit(X, sample_weight=sample_weight, start=start)


def assert_same_errors(found, expected, rtol):
    for name, errors in found.items():
        assert_allclose(errors, expected[name], rtol=rtol, err_msg=name)


# Reference fits


@pytest.mark.parametrize("case", cases("custom"))
def test_bare_models_match_the_reference_errors_and_rates(case):
    model, counts = CUSTOM[case["model"]], data_of(case)["count"].to_numpy()
    found = mn.infer(model, counts, mn.em(model, counts, start=case["start"]))
    assert_same_errors(found.se, case["se"], 1e-4)
    assert found.rate == pytest.approx(case["rate"], rel=1e-3)


@every_route
def test_every_route_matches_the_reference_on_a_slow_mixture(model):
    case = CASES["poisson_mixture_deaths_k2"]
    found = mn.infer(model, DEATHS, case["params"])
    assert_same_errors(found.se, case["se"], 1e-3)
    assert found.rate == pytest.approx(case["acceleration"]["rate"], abs=1e-4)


@pytest.mark.parametrize("case", cases("gaussian_mixture", lambda case: "se" in case))
def test_gaussian_mixture_matches_the_reference(case):
    X = data_of(case)
    model = mn.GaussianMixture(case["k"]).fit(X, start=case["params"])
    assert_same_errors(model.infer(X).se, case["se"], 1e-4)
    assert_same_errors(mn.infer(model, X).se, case["se"], 1e-4)


@pytest.mark.parametrize("kind", ["observed", "sandwich"])
def test_a_joint_model_with_weights_matches_the_built_in_one(kind):
    def log_joint(params, x):
        spread = np.sqrt(params["variances"].T)
        return np.log(params["weights"]) + norm.logpdf(x, params["means"].T, spread)

    x, weights = FAITHFUL[:, :1], np.arange(len(FAITHFUL)) % 3
    built_in = fit(x, 2, "diag", weights)
    model = mn.JointModel(log_joint, {"weights": mn.Simplex(), "variances": mn.Positive()})
    found = mn.infer(model, x, built_in.params_, kind, sample_weight=weights)
    expected = built_in.infer(x, weights, kind)
    assert_allclose(found.table.iloc[:, :4], expected.table.iloc[:, :4], rtol=1e-4)
    assert found.rate == pytest.approx(expected.rate, abs=0.005)


def test_rate_is_the_ratio_at_which_plain_steps_shrink():
    X = load("iris").iloc[:, :4].to_numpy()
    estimator = fit(X, 3, start=np.arange(150) // 50)
    model, rows = estimator.bind(X)
    params, path = estimator.params_ | {"weights": np.array([0.3, 0.3, 0.4])}, []
    for _ in range(30):
        params = model.m_step(params, model.e_step(params, rows)[0])
        path.append(flatten(params))
    lengths = np.linalg.norm(np.diff(path, axis=0), axis=1)
    assert estimator.infer(X).rate == pytest.approx(lengths[-1] / lengths[-2], rel=0.01)


# Covariance structures and their charts


def turned_clusters():
    rng = np.random.default_rng(3)
    first, second = rng.normal(size=(2, 100, 2))
    return np.vstack([first @ [[2, 1], [0, 0.7]], second @ [[1.2, 0.3], [0, 0.6]] + [2.5, -1.5]])


@pytest.mark.parametrize("code", STRUCTURES)
def test_structures_match_a_hessian_in_volumes_shapes_and_angles(code):
    X = turned_clusters()
    model = fit(X, covariance=code, start=np.arange(200) // 100)
    weights, means, spread = model.params_.values()
    counts = [{"I": 0, "E": 1, "V": 2}[letter] for letter in code]

    def unpack(x):
        parts = np.split(x[5:], np.cumsum(counts)[:2])
        volumes, shapes, angles = (np.resize(part, 2) for part in parts)
        turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
        variances = np.exp([volumes + shapes, volumes - shapes])
        matrices = np.einsum("iak,ak,jak->kij", turns, variances, turns)
        return [x[0], 1 - x[0]], x[1:5].reshape(2, 2), matrices

    def loglik(x):
        parts = zip(*unpack(x), strict=True)
        return np.log(sum(w * multivariate_normal.pdf(X, m, c) for w, m, c in parts)).sum()

    def entries(x):
        w, m, c = unpack(x)
        return np.concatenate([w, m, c if spread.ndim == 3 else np.einsum("kii->ki", c)], axis=None)

    logs, angles = np.log(abs(spread)), np.zeros(2)
    if spread.ndim == 3:
        axes = np.linalg.eigh(spread)[1][[0, 0] if code[2] == "E" else [0, 1]]
        logs = np.log(np.einsum("kia,kij,kja->ka", axes, spread, axes))
        angles = np.arctan2(axes[:, 1, 0], axes[:, 0, 0])
    own = logs.mean(axis=1), (logs[:, 0] - logs[:, 1]) / 2, angles
    at = np.hstack([weights[0], *means, *(v[:n] for v, n in zip(own, counts, strict=True))])
    assert loglik(at) == pytest.approx(model.loglik_)
    assert len(at) == model.n_parameters_
    expected = numerical_cov(loglik, at, entries)
    assert_allclose(model.infer(X).cov, expected, rtol=1e-3, atol=1e-6)


def covariances_of(code, k, d, rng):
    def draw(letter, *shape):
        return np.broadcast_to(
            rng.normal(size=(k if letter == "V" else 1, *shape)) * (letter != "I"), (k, *shape)
        )

    shapes, skews = draw(code[1], d), draw(code[2], d, d)
    variances = np.exp(draw(code[0], 1) + shapes - shapes.mean(axis=1, keepdims=True))
    axes = expm(skews - skews.mT)
    return variances if code[2] == "I" else axes * variances[:, None] @ axes.mT


def check_chart(chart, at, rng):
    free = chart.to_free(at)
    assert_allclose(chart.from_free(free), at, atol=1e-9)
    free, gradient = free + 0.01 * rng.normal(size=chart.size), rng.normal(size=at.shape)
    moves = 1e-6 * np.eye(chart.size)
    slopes = [(chart.from_free(free + m) - chart.from_free(free - m)).ravel() / 2e-6 for m in moves]
    slopes = np.reshape(slopes, (chart.size, at.size))
    assert_allclose(chart.pull_back(free, gradient), slopes @ gradient.ravel(), atol=1e-5)
    assert not chart.size or np.linalg.matrix_rank(slopes, tol=1e-7) == chart.size


@given(st.sampled_from(STRUCTURES), st.integers(1, 3), st.integers(1, 4), st.integers(0, 99))
def test_structure_charts_count_and_pull_back(code, k, d, seed):
    check_structure(code, k, d, seed)


@pytest.mark.parametrize("code", STRUCTURES)
def test_every_structure_chart_counts_and_pulls_back(code):
    check_structure(code, 3, 4, 0)


def check_structure(code, k, d, seed):
    rng = np.random.default_rng(seed)
    at = covariances_of(code, k, d, rng)
    chart = structure_named(code).chart(at, np.zeros(at.shape, dtype=bool))
    sets = [{"I": 0, "E": 1, "V": k}[letter] for letter in code]
    assert chart.size == np.dot(sets, [1, d - 1, d * (d - 1) // 2])
    check_chart(chart, at, rng)


@given(st.integers(0, 999))
def test_plain_charts_pull_back_with_any_entries_held(seed):
    rng = np.random.default_rng(seed)
    for constraint, at in [
        (mn.Real(np.array([0.1, 1, 10])), rng.normal(size=(2, 3))),
        (mn.Positive(), rng.gamma(3, size=4)),
        (mn.UnitInterval(), rng.beta(3, 3, size=4)),
        (mn.Simplex(), rng.dirichlet(np.full(4, 3.0), 3)),
        (mn.PositiveDefinite(), covariances_of("VVV", 2, 3, rng)),
    ]:
        check_chart(constraint.chart(at, rng.random(at.shape) < 0.3), at, rng)


# Invariances


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "VEV"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_errors_follow_units_and_ignore_offsets(covariance, scale, offset):
    plain, X = fit(FAITHFUL, 2, covariance).infer(FAITHFUL), FAITHFUL * scale + offset
    found = fit(X, 2, covariance).infer(X)
    for power, name in enumerate(found.se):
        assert_allclose(found.se[name], plain.se[name] * scale**power, rtol=1e-3)
    assert found.rate == pytest.approx(plain.rate, abs=0.005)


class Normal:
    """No latent variable, no Q and no declared constraint."""

    def row_loglik(self, params, X):
        root = np.linalg.cholesky(params["cov"])
        white = np.linalg.solve(root, (X - params["mean"]).T)
        return -(white**2).sum(axis=0) / 2 - np.log(root.diagonal()).sum()

    def e_step(self, params, X):
        return X, self.row_loglik(params, X).sum()

    def m_step(self, params, X):
        return {"mean": X.mean(axis=0), "cov": np.atleast_2d(np.cov(X.T, bias=True))}


def normal_errors(X):
    cov = np.atleast_2d(np.cov(X.T, bias=True))
    variances = cov.diagonal()
    return np.sqrt(variances / len(X)), np.sqrt((cov**2 + np.outer(variances, variances)) / len(X))


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e9, 0), (1, 1e9)])
def test_a_bare_model_with_an_undeclared_covariance_gets_the_closed_form(d, scale, offset):
    X = FAITHFUL[:, :d] * scale + offset
    found = mn.infer(Normal(), X, Normal().m_step({}, X))
    assert_same_errors(found.se, dict(zip(["mean", "cov"], normal_errors(X), strict=True)), 1e-3)
    assert found.rate == pytest.approx(0, abs=1e-9)


def test_a_tight_distant_cluster_gets_its_own_errors():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(300, 2)), 1e4 + 1e-5 * rng.normal(size=(100, 2))
    X = np.vstack(parts)
    se = fit(X).infer(X).se
    for k, part in enumerate(parts):
        assert_allclose(se["means"][k], normal_errors(part)[0], rtol=1e-3)
        assert_allclose(se["covariances"][k], normal_errors(part)[1], rtol=1e-3)


@pytest.mark.parametrize("noise", [1e-2, 1e-3])
def test_nearly_collinear_columns_are_identified(noise):
    X = np.random.default_rng(0).normal(size=(500, 2)) @ [[1, 1], [0, noise]]
    se = fit(X, 1).infer(X).se
    assert_allclose(se["means"][0], normal_errors(X)[0], rtol=0.01)
    assert_allclose(se["covariances"][0], normal_errors(X)[1], rtol=0.01)


def test_weights_count_as_repeated_rows():
    weights = np.random.default_rng(0).integers(0, 4, len(FAITHFUL))
    repeated = FAITHFUL.repeat(weights, axis=0)
    model = fit(repeated)
    assert_allclose(model.infer(FAITHFUL, weights).cov, model.infer(repeated).cov, atol=1e-6)


@pytest.mark.parametrize("weight", [1e-9, 1e6])
def test_observed_errors_follow_the_scale_of_the_weights(weight):
    model = fit(FAITHFUL)
    found = model.infer(FAITHFUL, np.full(len(FAITHFUL), weight))
    assert_allclose(found.cov * weight, model.infer(FAITHFUL).cov, atol=1e-4)


def test_columns_that_are_set_aside_follow_from_the_rest():
    X = np.column_stack([FAITHFUL, np.full(len(FAITHFUL), 7.0), 3 * FAITHFUL[:, 0] + 1])
    with pytest.warns(mn.DataWarning, match="set aside"):
        model = fit(X)
    found, plain = model.infer(X), fit(FAITHFUL).infer(FAITHFUL)
    assert_allclose(found.se["means"], plain.se["means"][:, [0, 1, 0, 0]] * [1, 1, 0, 3], rtol=1e-4)
    assert_allclose(found.se["covariances"][:, :2, :2], plain.se["covariances"], rtol=1e-4)
    assert len(found.table) == 2 + 2 * 4 + 2 * 10
    assert found.confint()[0]["means"][0, 2] == 7


# Fixed entries and priors


def test_fixed_entries_have_no_error_and_sharpen_the_rest():
    model, fixed = PoissonsWithGradient(), {"rates": np.array([True, False])}
    result = mn.em(model, DEATHS, {"weights": [0.3, 0.7], "rates": [1, 2.5]}, fixed=fixed)
    found = mn.infer(model, DEATHS, result, fixed=fixed)

    def loglik(x):
        return model.e_step({"weights": [x[0], 1 - x[0]], "rates": [1, x[1]]}, DEATHS)[1]

    expected = np.sqrt(numerical_cov(loglik, flatten(result.params)[[0, 3]]).diagonal())
    assert_allclose(flatten(found.se), [expected[0], expected[0], 0, expected[1]], rtol=1e-3)
    assert found.table.note.tolist() == ["", "", "fixed", ""]
    with pytest.warns(mn.ConvergenceWarning, match="fixed="):
        mn.infer(model, DEATHS, result)


@pytest.mark.parametrize("kind", ["observed", "sandwich", "bootstrap"])
def test_an_estimator_brings_its_fixed_entries(kind):
    X = two_clusters()[0]
    start = {"weights": [0.5, 0.5], "means": [[0, 0], [6, 6]], "covariances": [np.eye(2)] * 2}
    model = fit(X, start=start, fixed="covariances")
    se = mn.infer(model, X, kind=kind, n_boot=40).se
    assert not se["covariances"].any()
    assert_allclose(se["means"], 300**-0.5, rtol=1e-2 if kind == "observed" else 0.3)


def test_a_prior_adds_its_curvature():
    x = FAITHFUL[:12, 0]
    model = fit(x, 1, prior=mn.ConjugatePrior(df=4, scale=2.0))
    variance, se = model.covariances_.item(), model.infer(x).se
    assert se["means"].item() == pytest.approx(np.sqrt(variance / 12), rel=1e-4)
    assert se["covariances"].item() == pytest.approx(variance * np.sqrt(2 / (12 + 6)), rel=1e-4)


def test_sparse_differences_miss_no_interaction():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(30, 30)) * (rng.random((30, 30)) < 0.03)
    hessian = differences(lambda x: x @ matrix @ x, np.full(30, 0.01), sparse=True)[1]
    assert_allclose(hessian, matrix + matrix.T, atol=1e-9)


# Boundaries, ridges and points that are no maximum


@pytest.mark.parametrize("tol", [1e-6, 1e-10])
def test_probabilities_that_run_to_a_bound_are_named_and_the_rest_keep_their_errors(tol):
    data, model = answers(load("carcinoma")), raters(2)
    result = mn.em(model, data, tol=tol)
    with pytest.warns(mn.IdentifiabilityWarning, match=r"boundary.*probs\["):
        found = mn.infer(model, data, result)
    first = result.params["probs"][..., 0]
    inside = abs(first - 0.5) < 0.499
    assert len(found.boundary) == 2 * (~inside).sum() > 0
    assert not found.unidentified
    assert np.isnan(found.se["probs"][~inside]).all()

    def loglik(x):
        probs = first.round()
        probs[inside] = x[1:]
        at = {"weights": [x[0], 1 - x[0]], "probs": np.stack([probs, 1 - probs], axis=-1)}
        return model.e_step(at, data)[1]

    at = np.append(result.params["weights"][0], first[inside])
    expected = np.sqrt(numerical_cov(loglik, at).diagonal())
    assert_allclose(found.se["probs"][inside][:, 0], expected[1:], rtol=2e-3)


def test_rater_agreement_with_many_empty_cells():
    case, frame = CASES["dawid_skene_anesthesia"], load("anesthesia")
    data = np.zeros(frame.max())
    np.add.at(data, tuple(frame.to_numpy().T - 1), 1)
    params = {"weights": case["params"]["weights"], "probs": np.array(case["params"]["confusion"])}
    with pytest.warns(mn.IdentifiabilityWarning, match="boundary"):
        found = mn.infer(raters(4), data, mn.em(raters(4), data, params))
    assert (np.isnan(found.se["probs"]) == (abs(params["probs"] - 0.5) > 0.4999)).all()
    shares = np.array(params["weights"])
    assert_allclose(found.se["weights"], np.sqrt(shares * (1 - shares) / 45), rtol=0.05)


def test_a_rare_event_is_not_on_the_boundary():
    data = np.array([[[3.0, 1e7]]])
    found = mn.infer(raters(1), data, mn.em(raters(1), data))
    assert_allclose(found.se["probs"], np.sqrt(3) / 1e7, rtol=1e-3)
    assert found.se["weights"] == 0


@pytest.mark.parametrize("model", POISSONS[1:], ids=lambda model: type(model).__name__)
def test_a_rate_that_runs_to_zero_is_on_the_boundary(model):
    data = np.arange(8), np.array([200, 10, 30, 40, 30, 20, 10, 5])
    result = mn.em(model, data, {"weights": [0.5, 0.5], "rates": [0.5, 3]}, tol=1e-6)
    with pytest.warns(mn.IdentifiabilityWarning, match=r"boundary.*rates\[0\]"):
        found = mn.infer(model, data, result)
    assert found.boundary == ["rates[0]"]
    assert np.isfinite(found.se["rates"][1])


class Factors:
    """Factor analysis of a covariance matrix of 150 rows."""

    def __init__(self):
        self.constraints = {"noise": mn.Positive()}

    def e_step(self, params, S):
        W = params["loadings"]
        C = W @ W.T + np.diag(params["noise"])
        B = np.linalg.solve(C, W).T
        loglik = -75 * (np.linalg.slogdet(C)[1] + np.trace(np.linalg.solve(C, S)))
        return (S, S @ B.T, np.eye(len(B)) - B @ W + B @ S @ B.T), loglik

    def m_step(self, params, stats):
        S, xz, zz = stats
        W = np.linalg.solve(zz, xz.T).T
        return {"loadings": W, "noise": np.diag(S - W @ xz.T).copy()}

    def expected_loglik(self, params, stats):
        (S, xz, zz), W, noise = stats, params["loadings"], params["noise"]
        return -75 * (np.log(noise) + np.diag(S - 2 * W @ xz.T + W @ zz @ W.T) / noise).sum()


def test_a_rotation_leaves_the_loadings_unidentified_and_the_noise_not():
    S = load("bfi")[["N1", "N2", "N3", "N4", "N5"]].dropna().cov().to_numpy()
    start = {"loadings": np.tri(5, 2), "noise": np.ones(5)}
    with pytest.warns(mn.IdentifiabilityWarning, match="Not identified"):
        found = mn.infer(Factors(), S, mn.em(Factors(), S, start, tol=1e-6))
    assert found.unidentified == found.names[:10]
    fixed = {"loadings": start["loadings"] == 0}
    pinned = mn.infer(Factors(), S, mn.em(Factors(), S, start, fixed=fixed), fixed=fixed)
    assert_allclose(found.se["noise"], pinned.se["noise"], rtol=1e-3)


@pytest.mark.parametrize("stall", [1.0, 1.001])
def test_a_noise_variance_that_runs_to_zero_leaves_a_regression(stall):
    S = load("iris").iloc[:, :4].cov().to_numpy()
    result = mn.em(Factors(), S, {"loadings": np.ones((4, 1)), "noise": np.ones(4)}, tol=1e-6)
    params = result.params | {"loadings": stall * result.params["loadings"]}
    with pytest.warns(mn.IdentifiabilityWarning, match="boundary"):
        found = mn.infer(Factors(), S, params)
    expected = result.params["noise"] * np.sqrt(2 / 150) * [1, 1, np.nan, 1]
    assert_allclose(found.se["noise"], expected, rtol=1e-3)
    assert found.se["loadings"][2, 0] == pytest.approx(np.sqrt(S[2, 2] / 300), rel=5e-3)


@every_route
def test_an_empty_class_leaves_the_errors_of_the_other(model):
    data = np.arange(5), np.array([10, 40, 60, 40, 10])
    result = mn.em(model, data, {"weights": [0.9, 0.1], "rates": [2, 12]}, tol=1e-6)
    with pytest.warns(mn.IdentifiabilityWarning):
        found = mn.infer(model, data, result)
    assert_allclose(flatten(found.se), [np.nan, np.nan, np.sqrt(2 / 160), np.nan], rtol=1e-3)


@pytest.mark.parametrize("weight", [0.0, 1e-30])
def test_an_empty_gaussian_component_leaves_the_errors_of_the_others(weight):
    plain = fit(FAITHFUL)
    params = {name: leaf[[0, 1, 1]] for name, leaf in plain.params_.items()}
    params["weights"][2] = weight
    with pytest.warns(mn.IdentifiabilityWarning):
        found = mn.infer(mn.MixtureModel(mn.families.Gaussian(), 3), FAITHFUL, params)
    assert_same_errors({n: se[:2] for n, se in found.se.items()}, plain.infer(FAITHFUL).se, 1e-4)
    assert all(np.isnan(se[2]).all() for se in found.se.values())


def test_a_variance_at_its_floor_is_on_the_boundary():
    X = np.append(np.random.default_rng(0).normal(size=200), np.full(20, 9.0))
    with pytest.warns(mn.DegeneracyWarning):
        model = fit(X, start=(X == 9).astype(int))
    with pytest.warns(mn.IdentifiabilityWarning, match="boundary"):
        found = model.infer(X)
    assert found.boundary == ["covariances[1, 0, 0]"]
    assert found.se["means"][0, 0] == pytest.approx(X[:200].std() / np.sqrt(200), rel=1e-3)


@pytest.mark.parametrize("tol", [1e-4, 1e-10])
@pytest.mark.parametrize("seed", range(3))
def test_two_classes_on_two_items_are_not_identified(tol, seed):
    data = answers(load("values").iloc[:, :2])
    result = mn.em(raters(2), data, tol=tol, random_state=seed)
    with pytest.warns(mn.IdentifiabilityWarning, match="Not identified.*weights"):
        found = mn.infer(raters(2), data, result)
    assert found.unidentified == found.names
    assert found.rate == pytest.approx(1, abs=1e-3)


class Product:
    """Only a·b and c matter, and d does not."""

    def e_step(self, params, X):
        return X.mean(axis=0), -((X - [params["a"] * params["b"], params["c"]]) ** 2).sum() / 2

    def m_step(self, params, means):
        return params | {"a": means[0] / params["b"], "c": means[1]}

    def resample(self, X, rng):
        return rng.choice(X, len(X))


@pytest.mark.parametrize(("kind", "rtol"), [("observed", 1e-4), ("bootstrap", 0.15)])
def test_entries_off_a_ridge_keep_their_errors(kind, rtol):
    X = np.random.default_rng(0).normal(2, size=(400, 2))
    result = mn.em(Product(), X, dict.fromkeys("abcd", 1.5))
    with pytest.warns(mn.IdentifiabilityWarning, match="a, b, d"):
        found = mn.infer(Product(), X, result, kind)
    assert_allclose(flatten(found.se), [np.nan, np.nan, 0.05, np.nan], rtol=rtol)
    assert np.isnan(found.confint()[0]["a"])


def test_a_point_short_of_the_maximum_warns():
    with pytest.warns(mn.ConvergenceWarning, match="not at a maximum"):
        mn.infer(Linkage(), np.array([125, 18, 20, 34]), {"theta": 0.55})


def test_a_saddle_point_gives_no_errors_for_what_moves_off_it():
    mean = np.average(DEATHS[0], weights=DEATHS[1])
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = mn.infer(POISSONS[-1], DEATHS, {"weights": [0.5, 0.5], "rates": [mean, mean]})
    assert any("not at a maximum" in str(warning.message) for warning in caught)
    assert np.isnan(found.se["rates"]).all()


def test_a_hidden_sum_across_entries_is_refused_with_its_cause():
    model, counts = Alleles(["a", "b", "o"], ABO), load("abo")["count"].to_numpy()
    result = mn.em(model, counts, dict.fromkeys("abo", 1 / 3))
    with pytest.raises(ValueError, match=r"slopes in a, b, o.*constraint"):
        mn.infer(model, counts, result)
    model.resample = lambda counts, rng: rng.multinomial(counts.sum(), counts / counts.sum())
    se = mn.infer(model, counts, result, "bootstrap").se
    assert se["a"] == pytest.approx(CASES["custom_abo"]["se"]["p_a"], rel=0.15)


def test_a_sum_of_one_by_chance_is_no_constraint():
    class Coins:
        def e_step(self, params, heads):
            return heads / 100, heads @ np.log(params["p"]) + (100 - heads) @ np.log1p(-params["p"])

        def m_step(self, params, shares):
            return {"p": shares}

    found = mn.infer(Coins(), np.array([30, 70]), {"p": [0.3, 0.7]})
    assert_allclose(found.cov, np.eye(2) * 0.21 / 100, atol=1e-7)


# The sandwich and the bootstrap


def skewed_survey():
    rng = np.random.default_rng(0)
    return rng.exponential(size=400), rng.uniform(0.2, 3, 400)


@pytest.mark.parametrize("factor", [1, 1000, 1e-6])
def test_sandwich_gives_the_survey_formula_at_any_scale_of_the_weights(factor):
    x, weights = skewed_survey()
    se = fit(x, 1, sample_weight=weights).infer(x, factor * weights, "sandwich").se
    deviations = x - np.average(x, weights=weights)
    excess = deviations**2 - np.average(deviations**2, weights=weights)
    for name, influence in ("means", deviations), ("covariances", excess):
        expected = np.linalg.norm(weights * influence) / weights.sum()
        assert se[name].item() == pytest.approx(expected, rel=1e-4)


def test_sandwich_is_the_same_when_few_scores_fit_in_memory(monkeypatch):
    model = fit(FAITHFUL)
    whole = model.infer(FAITHFUL, kind="sandwich")
    monkeypatch.setattr(sandwich, "_MAX_CELLS", 4 * len(FAITHFUL))
    assert_allclose(model.infer(FAITHFUL, kind="sandwich").cov, whole.cov, atol=1e-10)


def test_sandwich_over_blocks_is_that_of_all_rows_at_once():
    rng = np.random.default_rng(0)
    x, weights = rng.gamma(3.0, size=60_000), rng.uniform(size=60_000) * (np.arange(60_000) % 7)
    model = fit(x, 1, sample_weight=weights)
    terms = weights * (x - model.means_.item()) / weights.sum()
    found = model.infer(x, weights, "sandwich").se["means"].item()
    assert found == pytest.approx(np.linalg.norm(terms), rel=1e-6)


def test_sandwich_intervals_cover_where_the_model_is_wrong():
    rng, covered = np.random.default_rng(0), {"observed": 0, "sandwich": 0}
    for _ in range(100):
        X = rng.laplace(size=(500, 1))
        for kind in covered:
            lower, upper = mn.infer(Normal(), X, Normal().m_step({}, X), kind).confint()
            covered[kind] += lower["cov"].item() < 2 < upper["cov"].item()
    assert covered["observed"] < 88 <= covered["sandwich"]


def test_bootstrap_matches_the_closed_form_and_repeats_with_its_seed():
    x, _ = skewed_survey()
    model = fit(x, 1)
    found = model.infer(x, kind="bootstrap", n_boot=400)
    error = x.std() / 20
    assert found.se["means"].item() == pytest.approx(error, rel=0.1)
    assert found.se["covariances"].item() == pytest.approx(np.std((x - x.mean()) ** 2) / 20, 0.1)
    limits = [limit["means"].item() for limit in found.confint(0.8)]
    assert_allclose(limits, norm.interval(0.8, x.mean(), error), atol=0.3 * error)
    again = model.infer(x, kind="bootstrap", n_boot=5)
    assert (again.replicates == found.replicates[:5]).all()


class Unsteady(Linkage):
    def resample(self, counts, rng):
        drawn = rng.multinomial(counts.sum(), counts / counts.sum())
        self.n_bad += drawn[1] < 15
        return drawn * np.nan if drawn[1] < 15 else drawn


def test_failed_refits_are_counted():
    model = Unsteady()
    model.n_bad = 0
    with pytest.warns(mn.ConvergenceWarning, match="of 50 bootstrap refits failed"):
        found = mn.infer(
            model, np.array([125, 18, 20, 34]), {"theta": 0.6268}, "bootstrap", n_boot=50
        )
    assert sum(found.failures.values()) == model.n_bad == 50 - len(found.replicates)
    assert f"Refits used: {50 - model.n_bad}" in repr(found)


def test_refits_that_collapse_are_left_out():
    x = np.append(np.random.default_rng(0).normal(size=60), [9.0, 10.0, 11.0, 12.0])
    model = mn.GaussianMixture(2).fit(x, start=(x > 5).astype(int))
    with pytest.warns(mn.ConvergenceWarning, match="refits failed .*degenerate"):
        found = model.infer(x, kind="bootstrap", n_boot=40)
    # One sample in six draws at most one of the four rows, and would leave no variance.
    assert found.replicates[:, found.names.index("covariances[1, 0, 0]")].min() > 0.1


def test_bootstrap_aligns_classes_that_swap():
    class Swapping(PoissonsWithGradient):
        def resample(self, data, rng):
            return data[0], rng.multinomial(data[1].sum(), data[1] / data[1].sum())

        def m_step(self, params, stats):
            moved = super().m_step(params, stats)
            return {name: leaf[np.argsort(moved["weights"])] for name, leaf in moved.items()}

        def align(self, params, reference):
            same = np.diff(params["rates"]) * np.diff(reference["rates"]) > 0
            return params if same else {name: leaf[::-1] for name, leaf in params.items()}

    data = np.unique(np.random.default_rng(0).poisson([2, 20] * 100), return_counts=True)
    result = mn.em(Swapping(), data, {"weights": [0.4, 0.6], "rates": [2, 20]})
    se = mn.infer(Swapping(), data, result, "bootstrap", n_boot=40).se
    assert_allclose(se["rates"], np.sqrt(result.params["rates"] / 100), rtol=0.3)


# The result, its cost and bad input


def test_intervals_use_the_logit_and_the_log():
    found = fit(FAITHFUL).infer(FAITHFUL)
    (lower, upper), z = found.confint(0.9), norm.ppf(0.95)
    (weights, means, matrices), se = found.params.values(), found.se
    reach = z * se["weights"] / (weights * (1 - weights))
    assert_allclose(lower["weights"], expit(logit(weights) - reach))
    assert_allclose(upper["means"], means + z * se["means"])
    variance, error = matrices[:, 0, 0], se["covariances"][:, 0, 0]
    assert_allclose(lower["covariances"][:, 0, 0], variance * np.exp(-z * error / variance))
    assert_allclose(lower["covariances"][:, 0, 1], (matrices - z * se["covariances"])[:, 0, 1])


def test_the_table_lists_each_distinct_entry_once():
    found = pickle.loads(pickle.dumps(fit(FAITHFUL).infer(FAITHFUL)))
    assert found.cov.shape == (14, 14)
    assert found.names[7:9] == ["covariances[0, 0, 1]", "covariances[0, 1, 0]"]
    assert len(found.table) == 12
    assert found.table.loc["means[1, 0]", "se"] == found.se["means"][1, 0]
    assert "means[1, 0]" in repr(found)


def test_passes_grow_with_the_number_of_parameters_not_its_square(monkeypatch):
    X = np.random.default_rng(0).normal(size=(900, 6)) + 4 * (np.arange(900) % 3)[:, None]
    model, passes, e_step = fit(X, 3), [], mn.MixtureModel.e_step
    monkeypatch.setattr(mn.MixtureModel, "e_step", lambda *args: passes.append(1) or e_step(*args))
    model.infer(X)
    assert 2 <= len(passes) / model.n_parameters_ < 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kind": "robust"}, ValueError, "kind must be one of"),
        ({"params": None}, TypeError, "params is missing"),
        ({"params": {"theta": np.nan}}, ValueError, "theta is NaN"),
        ({"kind": "sandwich"}, TypeError, "needs the method row_loglik"),
        ({"kind": "bootstrap"}, TypeError, "needs the method resample"),
        ({"n_boot": 1}, ValueError, "n_boot"),
    ],
)
def test_bad_input_names_its_cause(options, error, message):
    with pytest.raises(error, match=message):
        mn.infer(Linkage(), np.array([125, 18, 20, 34]), **{"params": {"theta": 0.6268}} | options)


def test_a_level_in_percent_is_refused():
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit(FAITHFUL).infer(FAITHFUL).confint(95)


@pytest.mark.filterwarnings("ignore::minorant.MinorantWarning")
def test_the_table_names_the_columns_levels_and_predictors_of_a_frame():
    X = load("penguins").dropna()
    sizes = X[["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]]

    def subjects(model, rows):
        return model.fit(rows).infer(rows).table["of"].to_dict()

    family = {"body_mass_g": mn.families.Regression("body_mass_g ~ year")}
    mixed = X[["body_mass_g", "year", "sex", *sizes]]
    found = subjects(mn.Mixture(2, family, covariates="flipper_length_mm", n_init=1), mixed)
    assert found["families.body_mass_g.coef[1, 1]"] == "year"
    assert found["families.gaussian.means[0, 1]"] == "bill_depth_mm"
    assert found["families.gaussian.covariances[1, 1, 0]"] == "bill_depth_mm ~ bill_length_mm"
    assert found["families.categorical.probs[1, 0, 1]"] == "sex = male"
    assert found["membership[1, 1]"] == "flipper_length_mm"
    assert subjects(mn.FactorAnalysis(1), sizes)["loadings[2, 0]"] == "flipper_length_mm"
    assert subjects(mn.StateSpace(1), sizes[:60])["observation[1, 0]"] == "bill_depth_mm"
    found = subjects(mn.HMM(2, n_init=1), sizes)
    assert (found["means[1, 0]"], found["transmat[0, 1]"]) == ("bill_length_mm", "")
