"""Maximum likelihood, for each subject apart unless parameters are shared."""

from collections.abc import Mapping, Sequence
from typing import Any

from ddmx.inference.design.design import Design
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.point import fit_point
from ddmx.inference.results.gathering import Estimates
from ddmx.parallel import Workers


class MaximumLikelihood(Estimator):
    name = "mle"
    seconds_per_trial = 1e-5

    def fit(
        self, design: Design, seed: int, workers: Workers, bin_by: Sequence[str], **options: Any
    ) -> Estimates:
        return fit_point(design, seed, workers)

    def wording(self, settings: Mapping[str, Any]) -> str:
        return "maximised the likelihood"
