"""Results stored in each released format, from simulated trials, with what they held when saved."""

import json
from pathlib import Path

import numpy as np
import pytest

import ddmx
from ddmx.inference.results import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_opens_whole(version):
    path = Path(__file__).with_name(f"version{version}.nc")
    saved, fits = json.loads(path.with_suffix(".json").read_text()), ddmx.load(path)
    for node, names in saved["variables"].items():
        assert set(names) <= set(fits[node].to_dataset().variables)
    assert fits["subject"].values.tolist() == ["007", "P 2"]
    assert fits["loglik"].values.tolist() == saved["loglik"]
    for (model, mean_rt), loglik in zip(saved["mean_rt"].items(), saved["loglik"], strict=True):
        np.testing.assert_allclose(
            ddmx.predict(fits, model)["mean_rt"].values.ravel(), mean_rt, rtol=1e-3
        )
        np.testing.assert_allclose(
            ddmx.pointwise_loglik(fits, model).sum("trial"), loglik, atol=0.01
        )
    assert ddmx.simulate(fits, "sampled", repeats=3, seed=0, posterior=True).sizes["repeat"] == 3
