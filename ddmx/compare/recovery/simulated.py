"""Simulate a study from a fit, to be fitted again as it was fitted."""

import zlib
from dataclasses import dataclass

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.inference.fitted.model import FittedModel
from ddmx.inference.fitted.simulation import simulate_design


@dataclass(frozen=True)
class Replicate:
    """Simulated trials, the model and coefficients that made them, and a seed for their fits."""

    trials: xr.Dataset
    source: FittedModel
    coefs: Floats
    seed: int

    @classmethod
    def simulate(cls, fits: xr.DataTree, model: str, seed: int, repeat: int) -> "Replicate":
        """Simulate from a model's estimates, or from one posterior draw if it has any."""
        rng = np.random.default_rng([seed, repeat, zlib.crc32(model.encode())])
        source = FittedModel.of(fits, model)
        coefs = source.coefs
        if source.sampled:
            # Posterior means are shrunk, so they would understate how much subjects differ.
            draws = source.draws.reshape(-1, *coefs.shape)
            coefs = draws[rng.integers(len(draws))].astype(float)
        trials = simulate_design(source.design, source.trials, coefs, None, rng)
        return cls(trials, source, coefs, int(rng.integers(2**31)))
