"""The correlated DDM against EMC2: python -m benchmarks.forstmann forstmann.rda

The file holds the data of Forstmann et al. (2008), as EMC2 ships them. EMC2's posterior and speed
were recorded on another machine, so its speed is scaled by hddm-wfpt's on both.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import ddmx
from ddmx import Free, Prior, Spec

EMC2_ESS_PER_SECOND, YARDSTICK_SECONDS = 5.9, 219e-9
DEFAULT = Spec(a="~ E", p_outlier=0, population="full")
# EMC2 has standard normal means and half-t(2, 0.3) SDs for treatment contrasts. Each half-normal
# here falls as steeply as that half-t does at the SD that EMC2 found.
LIKE_EMC2 = Spec(
    v=Free(prior=Prior(0, 1, 0.63)),
    a=Free("~ 0 + one + neutral + accuracy", prior=Prior(effect_sd=1, effect_spread=0.27)),
    t0=Free(prior=Prior(0, 1, 0.25)),
    p_outlier=0,
    population="full",
)


def read(path: Path) -> xr.Dataset:
    """Return the trials, with RTs rounded down to the screen's frames as EMC2 fits them."""
    import rdata

    with warnings.catch_warnings(action="ignore"):
        raw = rdata.read_rda(path)["forstmann"]
    table = pd.DataFrame({"subject": raw["subjects"].astype(str), "E": raw["E"].astype(str)})
    table["rt"], table["one"] = np.floor(60 * raw["rt"]) / 60, 1.0
    table["response"], table["stimulus"] = (np.where(raw[key] == "right", 1, -1) for key in "RS")
    table = table.assign(**{name: 1.0 * (table["E"] == name) for name in ("neutral", "accuracy")})
    return ddmx.read_trials(table, levels={"E": ["speed", "neutral", "accuracy"]}, quiet=True)


def gaps(fits: xr.DataTree, emc2: pd.DataFrame) -> pd.Series:
    """Return each group mean, SD and correlation less EMC2's, in its posterior SDs."""
    draws = fits["models/m/posterior"]
    mean, covariance = draws["group_mean"].values, draws["group_cov"].values
    place = {name: i for i, name in enumerate(["t0", "a", "a_Eneutral", "a_Eaccuracy", "v_Sd"])}
    found = {}
    for row in emc2.itertuples():
        i, j = place[row.parameter], place.get(row.other, 0)
        sd, other = np.sqrt([covariance[..., i, i], covariance[..., j, j]])
        values = {"group_mean": mean[..., i], "group_sd": sd}
        value = values.get(row.kind, covariance[..., i, j] / (sd * other)).mean()
        found[row.kind, row.parameter, row.other] = (value - row.mean) / row.sd
    return pd.Series(found)


def yardstick() -> float:
    """Return hddm-wfpt's seconds for a trial's log-likelihood with ``sv`` and lapses."""
    from hddm_wfpt import wfpt

    trials = ddmx.get_model("ddm").simulate(100_000, 0, v=1, a=1.5, t0=0.3, sv=0.5)
    signed, times = (trials["rt"] * trials["response"]).to_numpy(), []
    for _ in range(20):
        began = time.process_time()
        wfpt.wiener_like(signed, 1, 0.5, 1.5, 0.5, 0, 0.3, 0, 1e-4, p_outlier=0.05, w_outlier=0.1)
        times.append(time.process_time() - began)
    return min(times) / len(signed)


def main() -> None:
    trials = read(Path(sys.argv[1]))
    emc2 = pd.read_csv(Path(__file__).parents[1] / "tests/reference/emc2_forstmann.csv")
    theirs = EMC2_ESS_PER_SECOND * YARDSTICK_SECONDS / yardstick()
    ddmx.fit(trials.isel(subject=[0, 1]), DEFAULT, "hierarchical")
    for name, spec in {"default priors": DEFAULT, "priors like EMC2's": LIKE_EMC2}.items():
        began = time.process_time()
        fits = ddmx.fit(trials, {"m": spec}, "hierarchical", seed=1, n_jobs=1)
        rate, gap = fits["ess"].item() / (time.process_time() - began), gaps(fits, emc2).abs()
        print(f"{name}: {rate:.0f} ESS per CPU second, {rate / theirs:.0f}× EMC2's {theirs:.1f}")
        print(gap.nlargest(3).round(2).to_string())


if __name__ == "__main__":
    main()
