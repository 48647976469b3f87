"""Check that ddmx's uncertainty is right: python benchmarks/calibration.py [--studies N].

Simulation-based calibration (Talts et al. 2018) draws parameters from the fit's own priors,
simulates a study and fits it. If the sampler draws from the exact posterior, each true value's rank
among the draws is uniform. The second part counts how often MLE intervals hold the truth.
The exit status is 1 if the ranks are not uniform.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import ddmx
from ddmx.experiments import Simulation
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.hierarchical.population import Population
from ddmx.inference.fitted.simulation import simulate_design
from ddmx.inference.fitting import build_design
from ddmx.inference.likelihood import Likelihood
from ddmx.inference.results.tree import detail

# A model that depends on its data has no prior draw, so nothing here follows the RTs.
SPEC = ddmx.Spec(
    "ddm",
    t0=ddmx.Free(prior=ddmx.Prior(-1.2, 0.55, 0.55)),
    a=ddmx.Free(prior=ddmx.Prior(0.35, 0.52, 0.52)),
    v=ddmx.Free(prior=ddmx.Prior(1, 2, 2)),
    z="free",
    v_bias=ddmx.Free("~ prevresp", prior=ddmx.Prior(0, 1, 1, 1, 0.5)),
    sv=ddmx.Free(shared=True, prior=ddmx.Prior(-0.7, 0.8)),
    outlier_window=5,
)
MIXED = ddmx.Spec(
    "ddm",
    t0=SPEC.roles["t0"],
    a=SPEC.roles["a"],
    v=ddmx.Free("~ prevresp + (1 | item)", prior=ddmx.Prior(1, 1, 1, 1, 0.5, item_spread=0.5)),
    p_outlier=0.02,
    outlier_window=5,
    population="full",
)
KEPT_DRAWS = 100
ALPHA = 0.05
DIAGNOSTICS = ["rhat", "ess", "divergences"]


def template(subjects: int, trials: int) -> xr.Dataset:
    """Return a balanced design of stimuli and previous responses, with answers to be replaced."""
    columns = {
        "rt": np.ones(trials),
        "response": np.ones(trials),
        "stimulus": np.resize([-1.0, 1.0], trials),
        "prevresp": np.resize([-1.0, -1.0, 1.0, 1.0], trials),
        "item": np.arange(trials) // 4 % 10,
    }
    tiled = {k: (("subject", "trial"), np.tile(v, (subjects, 1))) for k, v in columns.items()}
    return ddmx.data.as_trials(xr.Dataset(tiled))


def rank_study(
    trials: xr.Dataset, spec: ddmx.Spec, fitted: ddmx.Spec, seed: list[int], **options: Any
) -> pd.Series:
    """Simulate one study from the priors of ``spec``, and rank its truth in a fit, from 0 to 1."""
    rng = np.random.default_rng(seed)
    space = Space(build_design(spec, trials, "hierarchical"), sampled=True)
    true, size = Population.of(space).sample(len(space.subjects), rng), len(space.names)
    study = simulate_design(space, trials, true.coefs, None, rng)
    with warnings.catch_warnings(action="ignore", category=ddmx.FitWarning):
        fits = ddmx.fit(
            study, fitted, "hierarchical", seed=int(rng.integers(2**31)), n_jobs=1, **options
        )
    node = detail(fits)
    sample = node["posterior"].to_dataset().assign(loglik=node["sample_stats"]["loglik"])
    sample = sample.stack(sample=["chain", "draw"])
    # Thinning leaves nearly independent draws, which the ranks assume.
    sample = sample.isel(sample=np.linspace(0, sample.sizes["sample"] - 1, KEPT_DRAWS).astype(int))

    # On this design, the sampler's coordinates are the formulas' coefficients.
    every = np.array(space.design.names)
    has = np.isin(every, node["coefficient"])
    names, own, kept = every[has], ~space.shared[has], has[~space.shared]
    design = build_design(spec, study, "hierarchical")
    loglik = Likelihood.of_trials(design).by_trial(true.coefs).sum()
    coefs, covariance = true.coefs[:, :size][:, has], true.covariance[np.ix_(kept, kept)]
    spread, (rows, columns) = np.sqrt(np.diag(covariance)), np.nonzero(np.tril(covariance, -1))
    sd = sample["group_sd"].values
    # Fast lapses give t0 several modes. A choice of subject by the data alone keeps ranks uniform.
    rt = np.sort(study["rt"].values, axis=1)
    hasty, t0 = np.argmax(rt[:, 5] / rt[:, 0]), list(names).index("t0")
    groups = [
        ([f"group {name}" for name in names], sample["group_mean"].values, true.location[has]),
        ([f"spread of {name}" for name in names[own]], sd, spread),
        (
            [f"correlation of {a} and {b}" for a, b in names[own][np.c_[rows, columns]]],
            sample["group_cov"].values[rows, columns] / (sd[rows] * sd[columns]),
            covariance[rows, columns] / (spread[rows] * spread[columns]),
        ),
        ([f"subject's {n}" for n in names[own]], sample["coef"].values[0, own], coefs[0, own]),
        (["hastiest subject's t0"], sample["coef"].values[hasty, [t0]], coefs[hasty, [t0]]),
        (["log-likelihood"], sample["loglik"].values[None], np.array([loglik])),
    ]
    if space.items:
        groups.append((["spread of items"], sample["item_sd"].values, true.item_spread))
        groups.append((["item's effect"], sample["item_effect"].values[:1], true.coefs[0, [size]]))
    labels, draws, truth = (np.concatenate(part) for part in zip(*groups, strict=True))
    # The jitter turns a uniform rank into an exactly uniform number.
    ranks = ((draws < truth[:, None]).sum(axis=1) + rng.random(len(truth))) / (KEPT_DRAWS + 1)
    checks = [fits[name].item() for name in DIAGNOSTICS]
    return pd.Series([*ranks, *checks], [*labels, *DIAGNOSTICS])


def simulate_ranks(
    studies: int,
    subjects: int = 5,
    trials: int = 80,
    seed: int = 0,
    spec: ddmx.Spec = SPEC,
    fitted: ddmx.Spec | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Return a row of ranks and `DIAGNOSTICS` for each study. None is left out for the latter."""
    design = template(subjects, trials)
    rows = (rank_study(design, spec, fitted or spec, [seed, i], **options) for i in range(studies))
    return pd.DataFrame(list(rows))


def uniformity(ranks: pd.DataFrame) -> pd.DataFrame:
    """Test each column for any departure from uniformity, and for too wide or narrow a posterior.

    The first test is Cramér and von Mises's. The second compares the sum of squared normal scores
    with its chi-squared distribution. ``p_adjusted`` has Bonferroni's correction for all tests.
    """
    ranks = ranks.drop(columns=DIAGNOSTICS, errors="ignore")
    squares = (stats.norm.ppf(ranks) ** 2).sum(axis=0)
    upper = stats.chi2.sf(squares, len(ranks))
    table = pd.DataFrame(
        {
            "in_50": ((ranks - 0.5).abs() < 0.25).mean(),
            "in_95": ((ranks - 0.5).abs() < 0.475).mean(),
            "score_sd": np.sqrt(squares / len(ranks)),
            "p_uniform": stats.cramervonmises(ranks.to_numpy(), "uniform", axis=0).pvalue,
            "p_width": 2 * np.minimum(upper, 1 - upper),
        }
    )
    least = table[["p_uniform", "p_width"]].min(axis=1)
    return table.assign(p_adjusted=(2 * len(table) * least).clip(upper=1))


def mle_coverage(
    repeats: int, subjects: int = 12, trials: int = 500, seed: int = 0
) -> pd.DataFrame:
    """Return the bias of maximum-likelihood estimates, and the coverage of their 95% intervals."""
    parameters = {
        "v": {"mean": 1.3, "sd": 0.3},
        "a": {"mean": 1.8, "sd": 0.25},
        "t0": {"mean": 0.35, "sd": 0.05},
        "z": {"mean": 0.5, "sd": 0.04},
        "v_bias": {"sd": 0.2, "effects": {"prevresp": {"sd": 0.25}}},
        "sv": 0.8,
    }
    pilot = Simulation(subjects=subjects, trials=trials, parameters=parameters)
    with warnings.catch_warnings(action="ignore", category=ddmx.FitWarning):
        fits = ddmx.fit(ddmx.read_trials(pilot.draw(np.random.default_rng(seed))), SPEC, n_jobs=1)
    recovery = ddmx.compare.parameter_recovery(fits, repeats=repeats, seed=seed, n_jobs=1)
    table = recovery[["coverage", "bias", "rmse", "n", "n_no_interval", "n_unconverged"]]
    return table.to_dataframe().drop(columns="parameter").dropna(subset="coverage")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=400, help="hierarchical fits")
    parser.add_argument("--repeats", type=int, default=200, help="maximum-likelihood fits")
    parser.add_argument("--mixed", action="store_true", help="with all correlations, and items")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ranks", type=Path, help="a CSV file for the ranks")
    arguments = parser.parse_args()

    size, spec = ((8, 40), MIXED) if arguments.mixed else ((5, 80), SPEC)
    ranks = simulate_ranks(arguments.studies, *size, arguments.seed, spec, chains=2, draws=500)
    if arguments.ranks:
        ranks.to_csv(arguments.ranks, index_label="study")
    table = uniformity(ranks)
    print(table.round(3).to_string())
    print(ranks[DIAGNOSTICS].quantile([0.05, 0.5, 0.95]).round(3).to_string())
    if arguments.repeats and not arguments.mixed:
        print(mle_coverage(arguments.repeats, seed=arguments.seed).round(3).to_string())
    print(f"{time.process_time():.0f} CPU seconds")
    return int(table["p_adjusted"].min() < ALPHA)


if __name__ == "__main__":
    sys.exit(main())
