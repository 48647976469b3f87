"""What the hierarchical estimator declares."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ddmx.errors import check_count
from ddmx.inference.estimators.base import Estimator

if TYPE_CHECKING:
    from ddmx.inference.design.design import Design
    from ddmx.inference.results.gathering import Estimates
    from ddmx.parallel import Workers

_OPTIONS = {
    "chains": partial(check_count, least=1),
    "draws": partial(check_count, least=10),
    "tune": partial(check_count, least=10),
}


class Hierarchical(Estimator):
    name = "hierarchical"
    options = _OPTIONS
    sampled = True
    criteria = ("dic", "waic", "loo")
    seconds_per_trial = 3e-4

    def fit(
        self, design: "Design", seed: int, workers: "Workers", bin_by: Sequence[str], **options: Any
    ) -> "Estimates":
        from ddmx.inference.estimators.hierarchical.sampling import fit_hierarchical

        return fit_hierarchical(design, seed, workers, **options)

    def wording(self, settings: Mapping[str, Any]) -> str:
        return (
            "sampled a hierarchical posterior with NUTS ({chains} chains of {draws:,} draws after "
            "{tune:,} tuning steps)"
        ).format(**settings)

    def diagnostics_wording(self, diagnostics: Sequence[Mapping[str, float]]) -> str:
        import pandas as pd

        table = pd.DataFrame(diagnostics)
        divergences = int(table["divergences"].sum())
        return (
            f"The largest R-hat was {table['rhat'].max():.3f} and the smallest effective sample "
            f"size {table['ess'].min() // 1:,.0f}, with {divergences:,} divergent "
            f"transition{'s' * (divergences != 1)}."
        )
