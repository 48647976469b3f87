"""G²: maximum likelihood of the counts between each response's RT quantiles."""

from collections.abc import Mapping, Sequence
from typing import Any

from ddmx.inference.design.design import Design
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.point import fit_point
from ddmx.inference.likelihood.bins import binned_digest, binned_likelihood
from ddmx.inference.results.gathering import Estimates
from ddmx.parallel import Workers


class GSquare(Estimator):
    name = "gsquare"
    binned = True
    seconds_per_trial = 1e-4

    def fit(
        self, design: Design, seed: int, workers: Workers, bin_by: Sequence[str], **options: Any
    ) -> Estimates:
        fitted = fit_point(design, seed, workers, bin_by)
        fitted.settings["bin_by"] = list(bin_by)
        return fitted

    def wording(self, settings: Mapping[str, Any]) -> str:
        return "minimised G² over RT quantiles"

    def check(self, design: Design, bin_by: Sequence[str] = ()) -> Space:
        space = super().check(design)
        self.digest(design, bin_by)  # forming the bins refuses trials that are too few for them
        return space

    def digest(self, design: Design, bin_by: Sequence[str] = ()) -> str:
        return binned_digest(binned_likelihood(design, bin_by)[0])
