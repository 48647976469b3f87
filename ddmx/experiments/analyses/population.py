"""The correlation of two quantities, or of one with a column, in the population."""

import warnings
from collections.abc import Iterator

import xarray as xr

import ddmx
from ddmx.errors import FitWarning
from ddmx.experiments.analyses.common.figures import Axes, fit_title, grids
from ddmx.experiments.analyses.common.requirements import sampled
from ddmx.experiments.analysis import Analysis, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, one_row
from ddmx.experiments.units import Key
from ddmx.inference.fitted.variation import Variation
from ddmx.options import located


@register_analysis("population_correlation")
class PopulationCorrelation(Analysis):
    """Correlation in the population.

    It is `ddmx.compare.population_correlation` for each hierarchical fit.

    Parameters
    ----------
    x
        A quantity, such as ``"v[session=1]"``.
    y
        Another, or a column with one value per subject, which may need a further fit.
    """

    group_level = True

    x: str
    y: str

    def check(self, study: Study) -> None:
        for unit in sampled(study).units.values():
            with located(str(unit)):
                method, spec = unit.estimator.method, unit.spec()
                variation = Variation.planned(spec, unit.trials, method, unit.require)
                if (column := variation.column_named(self.y)) is None:
                    variation.require_correlated(self.x, self.y)
                elif variation.slope(self.x, column) is None:
                    variation.with_column(self.x, column)

    def run(self, study: Study) -> Iterator[Item]:
        study = sampled(study)
        results = {key: self._correlation(study, key) for key in study}
        for key, result in results.items():
            unit = study.units[key]
            if lacking := unit.trials.sizes["subject"] - int(result["n"]):
                text = f"For {unit}, {lacking} subjects without a value of {self.y} are left out."
                yield Note(text, warning=True)
            if not result["converged"]:
                text = f"Do not rely on the correlation of {unit}: its fit did not converge."
                yield Note(text, warning=True)
        table = study.stack_fits(lambda *key: one_row(results[key].drop_vars("draws")))
        title, pair = "Correlation in the population", f"Of {self.x} with {self.y}."
        caption = (
            f"{pair} The posterior median and 95% interval, on the link scale; p_above and p_below "
            "are the shares of draws on each side of zero."
        )
        yield Table(title, table, caption=caption, main=True)

        def draw(key: Key, ax: Axes) -> str:
            ddmx.plot.posterior(results[key]["draws"].rename("Correlation"), 0, ax=ax)
            ax.set_xlim(-1, 1)
            return fit_title(study, *key)

        yield from grids(title, list(study), draw, caption=f"{pair} Shaded: the central 95%.")

    def methods(self) -> str:
        return (
            f"The correlation of {self.x} with {self.y} was estimated in the population of the "
            "hierarchical model, which allows for measurement error, on the link scale and with "
            "between-subject terms partialled out."
        )

    def _correlation(self, study: Study, key: Key) -> xr.Dataset:
        options = study.estimator(*key).model_extra or {}
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # Notes say the same.
            return ddmx.compare.population_correlation(
                study.fits(*key), None, self.x, self.y, seed=study.seed, mapper=study.map, **options
            )
