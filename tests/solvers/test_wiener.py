import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import ddmx
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.contract import DIFFUSION_ROWS, Cells, Observations

MODEL = ddmx.get_model("ddm")
ROWS = [*DIFFUSION_ROWS, "v", "v_bias", "sv"]
basic = st.fixed_dictionaries(
    {"v": st.floats(-5, 5), "a": st.floats(0.3, 4), "z": st.floats(0.05, 0.95), "t0": st.just(0.3)}
)
responses = st.sampled_from([-1, 1])


@st.composite
def full(draw):
    p = draw(basic)
    widths = st.one_of(st.just(0.0), st.floats(0.02, 0.95))
    room = 2 * min(p["z"], 1 - p["z"])
    return p | {"sv": 3 * draw(widths), "sz": room * draw(widths), "st0": 0.5 * draw(widths)}


def p_upper(v, a, z, **_):
    return z if abs(v) < 1e-9 else np.expm1(-2 * v * a * z) / np.expm1(-2 * v * a)


def loglik(values, low, high, response, lapse=0.1):
    arrays = [
        np.array([x], float) for x in (low, high, {-1: 0, 1: 1, 0: NO_RESPONSE}[response], 1, lapse)
    ]
    if low == high:
        arrays[1] = arrays[0]
    cells = Cells(np.array([0]), np.array([1]))
    return MODEL.solver().loglik(values[:, None].copy(), Observations(*arrays), cells, None)


@pytest.mark.parametrize(
    ("kind", "tolerance"), [("usual", 1e-9), ("extreme", 1e-9), ("variability", 1e-6)]
)
def test_reference_densities(reference, kind, tolerance):
    table = reference("wiener_logpdf.csv").query("kind == @kind").drop(columns="kind")
    expected = table.pop("logpdf").to_numpy()
    together = MODEL.logpdf(**{name: table[name] for name in table})
    singly = [MODEL.logpdf(**row) for row in table.to_dict("records")]
    for result in (together, singly):
        assert np.all(np.abs(result - expected) < tolerance * np.maximum(1, np.abs(expected)))


@pytest.mark.parametrize("z", [1e-12, 1e-6, 0.3, 0.5, 1 - 1e-6, 1 - 1e-12])
@pytest.mark.parametrize("t", [0.02, 0.1899, 0.1901, 2.0])
def test_no_digits_are_lost_next_to_a_bound(z, t):
    with mpmath.workdps(80):
        w, u = mpmath.mpf(z), mpmath.mpf(t)
        images = sum((w + 2 * k) * mpmath.exp(-((w + 2 * k) ** 2) / 2 / u) for k in range(-30, 31))
        expected = float(mpmath.log(images / mpmath.sqrt(2 * mpmath.pi * u**3)))
    assert MODEL.logpdf(t, -1, v=0, a=1, z=z, t0=0) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("t", "v", "a", "expected"),
    [(50, 30, 0.1, -47169.761), (1e-4, 10, 8, -80025.722), (10, -30, 8, -4383.792)],
)
def test_far_tails_stay_finite(t, v, a, expected):
    assert MODEL.logpdf(t + 0.2, -1, v=v, a=a, t0=0.2) == pytest.approx(expected, abs=1e-3)


def log_average(log_function, low, high):
    """The log of a function's mean over a range, on panels that shrink towards both ends."""
    halves = np.r_[0, np.geomspace(1e-12, 0.5, 300)]
    edges = low + (high - low) * np.unique(np.r_[halves, 1 - halves])
    nodes, weights = np.polynomial.legendre.leggauss(20)
    half = np.diff(edges)[:, None] / 2
    logs = log_function(edges[:-1, None] + half * (1 + nodes)) + np.log(half * weights)
    return np.logaddexp.reduce(logs.ravel()) - np.log(high - low)


@pytest.mark.parametrize(("t", "v", "a"), [(50, 30, 0.1), (1e-4, 10, 8), (10, -30, 8)])
def test_far_tails_with_variability_are_averages_of_the_plain_density(t, v, a):
    def log(**changes):
        return MODEL.logpdf(t + 0.2, -1, **{"v": v, "a": a, "t0": 0.2} | changes)

    assert log(sz=0.3) == pytest.approx(log_average(lambda z: log(z=z), 0.35, 0.65), abs=1e-4)
    assert log(st0=0.1) == pytest.approx(log_average(lambda x: log(t0=x), 0.15, 0.25), abs=1e-4)
    drifts = np.linspace(-60, 60, 24001)
    expected = np.logaddexp.reduce(log(v=drifts) + stats.norm.logpdf(drifts, v)) + np.log(0.005)
    assert log(sv=1) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("v", [0, 1e-12, -1e-12])
def test_zero_drift(v):
    assert MODEL.cdf(np.inf, -1, v=v, a=1, z=0.3, t0=0) == pytest.approx(0.7, abs=1e-9)
    assert MODEL.logpdf(0.5, -1, v=v, a=1, z=0.3, t0=0) == pytest.approx(-1.53317, abs=1e-5)


def test_non_decision_range_is_cut_at_zero_decision_time():
    assert MODEL.pdf(0.25, 1, v=1, a=1, t0=0.3, st0=0.2) == pytest.approx(0.20493, abs=1e-5)


@given(basic)
def test_densities_integrate_to_the_choice_probabilities(p):
    s = np.linspace(np.log(1e-7), np.log(200), 4000)
    for response, expected in ((1, p_upper(**p)), (-1, 1 - p_upper(**p))):
        area = np.trapezoid(np.exp(s) * MODEL.pdf(p["t0"] + np.exp(s), response, **p), s)
        assert area == pytest.approx(expected, abs=1e-8)
        assert MODEL.cdf(np.inf, response, **p) == pytest.approx(expected, abs=1e-8)


@given(full(), responses, st.floats(0.1, 3))
def test_cdf_is_the_integral_of_the_density(p, response, rt):
    kinks = [t for t in (p["t0"] - p["st0"] / 2, p["t0"] + p["st0"] / 2) if t < rt]
    edges = np.unique([0, *kinks, rt])
    area = sum(
        integrate.tanhsinh(
            lambda t: MODEL.pdf(t, response, **p), a, b, atol=1e-9, minlevel=6
        ).integral
        for a, b in zip(edges, edges[1:], strict=False)  # noqa: RUF007
    )
    assert MODEL.cdf(rt, response, **p) == pytest.approx(area, abs=2e-7)
    assert MODEL.cdf(np.inf, [1, -1], **p).sum() == pytest.approx(1, abs=2e-7)


@given(full(), responses, st.floats(0.31, 2))
def test_sz_averages_over_starts(p, response, rt):
    nodes, weights = np.polynomial.legendre.leggauss(400)
    points = MODEL.logpdf(rt, response, **p | {"z": p["z"] + p["sz"] * nodes / 2, "sz": 0})
    expected = np.logaddexp.reduce(points + np.log(weights / 2))
    assert MODEL.logpdf(rt, response, **p) == pytest.approx(expected, abs=1e-6)


@given(full(), responses, st.floats(0.31, 4))
def test_mirror_symmetry(p, response, rt):
    mirrored = MODEL.logpdf(rt, -response, **p | {"v": -p["v"], "z": 1 - p["z"]})
    assert MODEL.logpdf(rt, response, **p) == pytest.approx(mirrored, rel=1e-9, abs=1e-9)


@given(full(), responses, st.floats(0.31, 4), st.floats(0.05, 20))
def test_scale_invariance(p, response, rt, scale):
    scaled = p | {name: scale * p[name] for name in ("v", "a", "sv")} | {"noise": scale}
    assert MODEL.logpdf(rt, response, **scaled) == pytest.approx(MODEL.logpdf(rt, response, **p))


@given(
    full(),
    responses,
    st.floats(0.33, 3),
    st.sampled_from(["density", "interval", "wide", "cdf", "survival"]),
    st.sampled_from([0.0, 0.05]),
)
def test_gradients_match_finite_differences(p, response, rt, kind, lapses):
    event = {
        "density": (rt, rt, response),
        "interval": (rt, rt + 0.001, response),
        "wide": (rt - 0.2, rt + 0.4, response),
        "cdf": (-np.inf, rt, response),
        "survival": (rt, np.inf, 0),
    }[kind]
    p = p | {"p_outlier": lapses, "noise": 0.9, "v_bias": 0.2}
    values = np.array([p[name] for name in ROWS])
    gradient = loglik(values, *event)[1][:, 0]
    for row, step in enumerate(1e-6 * np.eye(len(ROWS))):
        if values[row] != 0:
            slope = (loglik(values + step, *event)[0] - loglik(values - step, *event)[0]) / 2e-6
            assert gradient[row] == pytest.approx(slope[0], rel=1e-4, abs=1e-4), ROWS[row]


@pytest.mark.parametrize(
    "p",
    [
        {"v": 1, "a": 1.5, "t0": 0.3},
        {"v": 0, "a": 1, "z": 0.9, "t0": 0.1},
        {"v": -12, "v_bias": 1, "a": 0.7, "z": 0.97, "t0": 0, "noise": 1.3},
        {"v": 0.5, "a": 2, "z": 0.4, "t0": 0.3, "sv": 1.5, "sz": 0.8, "st0": 0.2},
    ],
)
def test_simulation_follows_the_cdf(p):
    trials = MODEL.simulate(100_000, seed=1, **p)
    rt, response = trials["rt"].values, trials["response"].values
    level = MODEL.cdf(rt, response, **p) + (response > 0) * MODEL.cdf(np.inf, -1, **p)
    assert stats.kstest(level, "uniform").pvalue > 0.01


def test_simulated_mean_time_is_exact_and_seeded():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    trials = MODEL.simulate(2_000_000, seed=2, v=1, a=1.5, t0=0)
    assert float(trials["rt"].mean()) == pytest.approx(0.75 * np.tanh(0.75), rel=0.002)
    assert trials.identical(MODEL.simulate(2_000_000, seed=2, v=1, a=1.5, t0=0))
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_broadcasting_and_missing_values():
    result = MODEL.logpdf([[0.2], [0.5], [np.nan]], [1, -1], v=[1, 2], a=1, t0=0.3)
    assert result.shape == (3, 2)
    assert np.all(result[0] == -np.inf) and np.isnan(result[2]).all()
    assert result[1, 1] == MODEL.logpdf(0.5, -1, v=2, a=1, t0=0.3)
    assert MODEL.logpdf([], [], v=1, a=1, t0=0.3).shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": 0}, "a must be positive"),
        ({"z": 1}, "z must"),
        ({"sv": -1}, "sv must"),
        ({"v": np.nan}, "v must"),
        ({"z": 0.2, "sz": 0.5}, "sz"),
        ({"st0": 0.7}, "st0"),
        ({"drift": 1}, "Unknown ddm parameter 'drift'"),
        ({"response": 0}, "response must"),
    ],
)
def test_impossible_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        MODEL.logpdf(**{"rt": 1, "response": 1, "v": 1, "a": 1, "t0": 0.3} | change)
