"""Simulate a study from a fit, and fit it again as it was fitted."""

import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.errors import FitWarning
from ddmx.inference.design.design import Design
from ddmx.inference.fitting import fit
from ddmx.inference.restore import coefficient_draws, restore
from ddmx.inference.results import settings_of, spec_of, trials_of
from ddmx.inference.simulation import simulate_design


@dataclass(frozen=True)
class Replicate:
    """Simulated trials, the design and coefficients that made them, and a seed for their fits."""

    trials: xr.Dataset
    design: Design
    coefs: Floats
    seed: int

    @classmethod
    def draw(cls, fits: xr.DataTree, model: str, seed: int, repeat: int) -> "Replicate":
        """Simulate from a model's estimates, or from one posterior draw if it has any."""
        rng = np.random.default_rng([seed, repeat, zlib.crc32(model.encode())])
        design, coefs = restore(fits, model)
        if design.sampled:
            # Posterior means are shrunk, so they would understate how much subjects differ.
            draws = coefficient_draws(fits, model).reshape(-1, *coefs.shape)
            coefs = draws[rng.integers(len(draws))].astype(float)
        trials = simulate_design(design, trials_of(fits), coefs, 1, rng).isel(repeat=0)
        return cls(trials, design, coefs, int(rng.integers(2**31)))

    def refit(self, fits: xr.DataTree, model: str, options: Mapping[str, Any]) -> xr.DataTree:
        """Fit these trials with the spec, estimator and lapse window of one of ``fits``."""
        settings, spec = settings_of(fits, model), spec_of(fits, model)
        spec.outlier_window = settings["outlier_window"]
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            return fit(
                self.trials,
                {model: spec},
                settings["method"],
                seed=self.seed,
                n_jobs=1,
                progress=False,
                require=settings["require"],
                **options,
            )

    @property
    def subjects(self) -> np.ndarray:
        """Which subjects had estimates to simulate from."""
        return self.design.usable & np.isfinite(self.coefs).all(axis=1)
