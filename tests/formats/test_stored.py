"""Results stored in each released format, from simulated trials, with what they held when saved."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ddmx
from ddmx.inference.results.tree import FORMAT_VERSION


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


def define_the_plugin(gain=1):
    @ddmx.register("pushed")
    class Pushed(ddmx.Diffusion):
        push = ddmx.Parameter(bounds=(-6, 6), signed=True)

        def drift(self, x, t, p):
            return gain * p.push


DESIGNS = Path(__file__).with_name("version1_designs.nc")
"""Centred covariates, cells, bounds that bend, dropped terms, an unlisted level, and so on."""


@pytest.mark.parametrize(("subjects", "tolerance"), [(slice(None), 1e-6), (slice(2, 3), 1e-4)])
def test_designs_of_version_1_keep_their_meaning(own_registries, tmp_path, subjects, tolerance):
    """A mean is summed on a grid that reaches beyond the slowest RT, which a subset changes."""
    ddmx.save(ddmx.load(DESIGNS), tmp_path / "again.nc")
    fits = ddmx.load(tmp_path / "again.nc").isel(subject=subjects)
    define_the_plugin()
    saved = json.loads(DESIGNS.with_suffix(".json").read_text())
    for model, then in saved.items():
        loglik = ddmx.pointwise_loglik(fits, model).sum("trial")
        np.testing.assert_allclose(loglik, then["loglik"][subjects], atol=1e-6)
        mean_rt = ddmx.predict(fits, model, by="level")["mean_rt"]
        np.testing.assert_allclose(
            mean_rt, np.reshape(then["mean_rt"], (3, 2, 2))[subjects], tolerance
        )


def test_version_1_keeps_its_values_and_draws_and_notices_an_edited_plugin(own_registries):
    fits = ddmx.load(DESIGNS)
    with xr.open_datatree(DESIGNS, engine="h5netcdf") as stored:
        for node in stored.subtree:
            for name, variable in node.variables.items():
                assert fits[node.path].variables[name].equals(variable)
    draws = ddmx.compare.to_arviz(fits, "pooled")["log_likelihood"]["loglik"].sum("observation")
    then = json.loads(DESIGNS.with_suffix(".json").read_text())["pooled"]["loglik_of_draws"]
    np.testing.assert_allclose(draws.values.ravel(), then, atol=1e-6)
    assert ddmx.compare.parameter_recovery(fits, "cells", repeats=1)["n"].sum() > 0
    define_the_plugin(gain=2)
    with pytest.raises(ddmx.DdmxError, match="no longer gives"):
        ddmx.predict(fits, "plugin")
