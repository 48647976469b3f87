"""Hierarchical fits: CPU time per effective draw of the worst-mixing parameter, on one core"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import ddmx
from benchmarks.harness import HISTORY, Row, peer, study

SPEC = ddmx.Spec("ddm", sv="shared", p_outlier=0.05, **HISTORY)


def rows() -> Iterator[Row]:
    try:
        table = pd.read_csv(ddmx.data.fetch("urai2018/visual_motion_2afc"))
    except ddmx.data.UnavailableError as error:
        print(f"(no motion data: {error})")
        return
    ddmx.fit(study(2, 200), SPEC, "hierarchical")
    trials = ddmx.read_trials(table, quiet=True)
    seconds, fits = _cpu(partial(ddmx.fit, trials, SPEC, "hierarchical", seed=1, n_jobs=1))
    ess = fits["ess"].item()
    row = Row("Motion data, both shifts", seconds / ess, f"ESS {ess:.0f} in {seconds:.1f} s")
    if hssm := peer("hssm"):
        seconds, ess = _hssm(hssm, table)
        row.peer, row.peer_seconds, row.least = "HSSM", seconds / ess, 400
        row.peer_error = f"ESS {ess:.0f} in {seconds:.0f} s"
    yield row


def _cpu(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.process_time()
    result = call()
    return time.process_time() - began, result


def _hssm(hssm: Any, table: pd.DataFrame) -> tuple[float, float]:
    """Fit the same model at HSSM's best: nutpie on numba, centred effects, a start near the mode.

    The priors are HDDM's. HSSM's ``a`` is half of ours, and its lapse density is per response.
    """
    frame = table[["rt"]].assign(
        response=np.where(table["response"] == 1, 1, -1),
        who=table["subj_idx"],
        sign=table["stimulus"].astype(float),
        after_lower=(table["prevresp"] == -1).astype(float),
        after_upper=(table["prevresp"] == 1).astype(float),
    )
    after = ("after_lower", "after_upper")
    # Parameter, link, column, family, mean and SD of the group mean, scale of the spread.
    effects = [
        ("v", "identity", "sign", "Normal", 2.0, 3.0, 2.0),
        *(("v", "identity", column, "Normal", 0.0, 3.0, 2.0) for column in after),
        *(("z", "logit", column, "Normal", 0.0, 0.5, 0.0707) for column in after),
        ("a", "identity", "1", "Gamma", 0.75, 0.375, 1.0),
        ("t", "identity", "1", "Gamma", 0.4, 0.2, 1.0),
    ]
    include: dict[str, dict[str, Any]] = {}
    for name, link, column, family, mean, sd, spread in effects:
        entry = include.setdefault(
            name, {"name": name, "link": link, "formula": f"{name} ~ 0", "prior": {}}
        )
        entry["formula"] += " + (1|who)" if column == "1" else f" + (0 + {column}|who)"
        entry["prior"][f"{column}|who"] = {
            "name": family,
            "mu": {"name": family, "mu": mean, "sigma": sd},
            "sigma": {"name": "HalfNormal", "sigma": spread},
            "noncentered": False,
        }
    include["sv"] = {"name": "sv", "prior": {"name": "HalfNormal", "sigma": 2.0}}
    lapse = peer("bambi").Prior("Uniform", lower=0.0, upper=10.0)
    options = {"model": "ddm_sdv", "loglik_kind": "analytical", "p_outlier": 0.05, "lapse": lapse}
    model = hssm.HSSM(frame, include=list(include.values()), **options)

    near = {"sv": 0.5, "t_1|who": 0.8 * frame.groupby("who")["rt"].min().to_numpy()}
    for term, mean, spread in (("t_1", 0.33, 0.07), ("a_1", 0.7, 0.1), ("v_sign", 1.0, 0.5)):
        near = {f"{term}|who": mean, f"{term}|who_mu": mean, f"{term}|who_sigma": spread} | near
    near |= {f"v_{column}|who_sigma": 0.2 for column in after}
    start = {k: np.full(np.shape(v), near.get(k, v), float) for k, v in model.initvals.items()}
    sampler = {"sampler": "nutpie", "backend": "numba", "compile_kwargs": {"jitter_rvs": set()}}
    chain = {"tune": 400, "draws": 1000, "chains": 1, "cores": 1, "random_seed": 1}
    quiet = {"progressbar": False, "idata_kwargs": {"log_likelihood": False}}
    seconds, trace = _cpu(partial(model.sample, initvals=start, **sampler, **chain, **quiet))
    free = [variable.name for variable in model.pymc_model.free_RVs]
    ess = peer("arviz").ess(trace["posterior"].to_dataset()[free])
    return seconds, min(ess[name].min().item() for name in free)
