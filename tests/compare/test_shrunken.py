import numpy as np
import pytest
import xarray as xr
from scipy import stats

import ddmx
from ddmx import DdmxError, Spec, compare
from ddmx.experiments import Simulation
from ddmx.inference.results.gathering import combine

OUTSIDE = np.array([3.0, 1, 4, 1, 5, 9])


@pytest.fixture(scope="module")
def fits():
    truth = {"v": {"mean": 1, "sd": 0.4}, "a": {"mean": 1.5, "sd": 0.2}, "t0": 0.3}
    table = Simulation(subjects=6, trials=40, parameters=truth).draw(np.random.default_rng(0))
    trials, spec = ddmx.read_trials(table, quiet=True), Spec(t0=0.3, p_outlier=0.01)
    specs = {"one": spec, "two": Spec(t0=0.29, p_outlier=0.01)}
    pooled = ddmx.fit(trials, specs, "hierarchical", n_jobs=1, chains=2)
    return combine([pooled, ddmx.fit(trials, {"point": spec}, n_jobs=1)])


def test_shrunken_estimates_are_refused_under_any_name_and_beside_anything(fits):
    one, two, point = (fits["v"].sel(model=m, condition="all") for m in ("one", "two", "point"))
    columns = {"v": ("one", "v"), "a": ("two", "a"), "own": ("point", "v")}
    table = compare.parameter_table(fits, columns).assign(score=OUTSIDE)
    renamed = table.rename(columns=str.upper)
    calls = [
        (compare.correlate, one, two),
        (compare.correlate, OUTSIDE, one.rename("drift")),
        (lambda: compare.correlate(point, OUTSIDE, given=two),),
        (compare.compare_correlations, OUTSIDE, point, two),
        (compare.correlate, renamed["V"], OUTSIDE),
        (compare.correlation_matrix, renamed[1:]),
        (compare.correlation_matrix, table[["a", "own"]] * 2),
        (compare.correlation_matrix, xr.Dataset({"x": one, "y": ("subject", OUTSIDE)})),
        (compare.pca, renamed[["A", "OWN"]]),
    ]
    for function, *arguments in calls:
        with pytest.raises(DdmxError, match="population_correlation"):
            function(*arguments)
    expected = pytest.approx(stats.pearsonr(point, OUTSIDE).statistic)
    assert compare.correlate(point, OUTSIDE)["r"] == expected
    assert compare.correlation_matrix(renamed[["OWN", "SCORE"]])["r"][0, 1] == expected


def test_why_an_outside_measure_is_refused_too():
    """The false positives that docs/statistics.md gives, from a normal model's exact shrinkage."""
    rng, shape = np.random.default_rng(0), (4000, 40)
    count = np.exp(rng.uniform(np.log(20), np.log(400), shape))
    error, (score, v) = 100 / count, rng.normal(size=(2, *shape))
    measured, kept = v + np.sqrt(error) * rng.normal(size=shape), 1 / (1 + error)

    def shrunken(*columns):
        x = np.dstack([np.ones(shape), *columns])
        weighted = (x * kept[..., None]).transpose(0, 2, 1)
        centre = (x @ np.linalg.solve(weighted @ x, weighted @ measured[..., None]))[..., 0]
        return centre + kept * (measured - centre)

    counted = np.log(count) + 0.5 * score
    a = 0.6 * v + 0.6 * score + np.sqrt(0.28) * rng.normal(size=shape)
    both = np.stack([measured, a + np.sqrt(error / 4) * rng.normal(size=shape)], axis=-1)
    population = np.array([[1, 0.6], [0.6, 1]])
    total = population + error[..., None, None] * np.diag([1, 1 / 4])
    borrowing = (population @ np.linalg.solve(total, both[..., None]))[..., 0, 0]
    pairs = [
        (shrunken(), score),
        (shrunken(), counted),
        (borrowing, score),
        (shrunken(score), score),
    ]
    pairs += [(measured, score), (measured, counted)]
    rates = [100 * np.mean(stats.pearsonr(*pair, axis=1).pvalue < 0.05) for pair in pairs]
    assert rates == pytest.approx([5, 4, 26, 35, 5, 6], abs=1)
