"""Correlations between the parameters of one or more models, and their principal components."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, PositiveInt

import ddmx
from ddmx.compare.statistics.samples import shrunken_error
from ddmx.errors import DdmxError, require_known
from ddmx.experiments.analyses.common.figures import Axes, grids, p_text
from ddmx.experiments.analyses.common.requirements import SHRUNKEN
from ddmx.experiments.analyses.common.results_table import FitsOrTable, ResultsTable, numbers
from ddmx.experiments.analysis import Figure, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study
from ddmx.options import Options
from ddmx.report.wording import listed


class EstimateTable(ResultsTable):
    """Estimates that were computed elsewhere, a row for each subject.

    Parameters
    ----------
    variables
        For each name its column, or a list with its column in each condition.
    """

    variables: dict[str, str | list[str]]


class Estimate(Options):
    """A parameter of one of the experiment's models."""

    model: str
    parameter: str


class Components(Options):
    """The options of `ddmx.compare.pca`."""

    components: PositiveInt | None = None
    rotation: str = "varimax"
    tolerance: float = Field(1e-14, gt=0)


@register_analysis("parameter_correlations")
class ParameterCorrelations(FitsOrTable):
    """Correlations between parameters.

    Parameters
    ----------
    variables
        For each name, its ``model`` and ``parameter``.
    procedure
        ``"unpooled"`` refuses hierarchical models. ``"shrunken"`` takes their estimates as data,
        which is invalid, but reproduces papers that did so.
    table
        An `EstimateTable` to use instead of ``variables`` and the study's fits.
    without
        Subjects to leave out.
    average
        Whether a subject is one row, the mean over conditions. Otherwise each condition is a row,
        which repeats what does not vary and so makes the p-values too small.
    scatter
        Pairs of variables to plot against each other.
    pca
        A `Components` table, which may be empty, to add a principal component analysis.
    """

    variables: dict[str, Estimate] = Field(default_factory=dict)
    procedure: Literal["unpooled", "shrunken"] = "unpooled"
    table: EstimateTable | None = None
    without: list[int | str] = Field(default_factory=list)
    average: bool = True
    scatter: list[tuple[str, str]] = Field(default_factory=list)
    pca: Components | None = None

    def check(self, study: Study) -> None:
        names = list(self.table.variables if self.table else self.variables)
        if len(names) < 2 or (self.table and self.variables):
            raise DdmxError("Name two or more variables, in `variables` or in `table.variables`.")
        require_known("variable", (name for pair in self.scatter for name in pair), names)
        if self.pca:
            require_known("rotation", [self.pca.rotation], ["varimax", "none"])
        if self.table:
            subjects = _from_table(self.table, study).index.unique("subject").tolist()
        else:
            subjects = self._check_fits(study)
        require_known("subject", self.without, subjects)

    def _check_fits(self, study: Study) -> list[Any]:
        if len(study.data) != 1:
            raise DdmxError(
                f"It covers one data set, not {listed(study.data)}. Name one in `data`."
            )
        (data,) = study.data
        for name, one in self.variables.items():
            roles = study.spec(data, one.model).roles
            require_known(f"parameter of {one.model}", [one.parameter], roles)
            if study.estimator(data, one.model).registered.sampled and not self._shrunken:
                hint = (
                    " In an experiment, use the analysis population_correlation, or give "
                    f'{one.model} estimator = "mle". To repeat a paper, set procedure = "shrunken".'
                )
                raise shrunken_error(name, hint)
        return study.trials(data)["subject"].values.tolist()

    def run(self, study: Study) -> Iterator[Item]:
        frame = _from_table(self.table, study) if self.table else self._of_fits(study)
        if self._shrunken:
            frame.attrs = {}
            yield Note(SHRUNKEN, warning=True)
        frame = frame[~frame.index.isin(self.without, level="subject")]
        if self.average:
            frame = frame.groupby("subject", sort=False).mean()
        yield from _cautions(frame)
        varying = frame.loc[:, frame.nunique() > 1]
        if varying.shape[1] < 2:
            raise DdmxError("Fewer than two variables vary, so there is nothing to correlate.")
        yield from _correlations(varying)
        yield from _scatter(varying, [pair for pair in self.scatter if set(pair) <= set(varying)])
        if self.pca:
            yield from _components(ddmx.compare.pca(varying, **self.pca.model_dump()))
        yield Table("The values that were correlated", frame, name="values")

    def methods(self) -> str:
        source = f" in {self.table.origin}" if self.table else ""
        rows = "subjects" if self.average else "subjects and conditions"
        without = f" (without {listed(map(str, self.without))})" if self.without else ""
        text = f"Pearson correlations between the estimates{source} were taken over {rows}{without}"
        if self.pca:
            kept = self.pca.components or "those with an eigenvalue above 1"
            text += f" and reduced to principal components ({kept}; rotation: {self.pca.rotation})"
        return f"{text}. {SHRUNKEN}" if self._shrunken else f"{text}."

    @property
    def _shrunken(self) -> bool:
        return self.procedure == "shrunken"

    def _of_fits(self, study: Study) -> pd.DataFrame:
        columns = {name: (one.model, one.parameter) for name, one in self.variables.items()}
        models = list(dict.fromkeys(model for model, _ in columns.values()))
        return ddmx.compare.parameter_table(study.fits(study.data[0], models), columns)


def _from_table(table: EstimateTable, study: Study) -> pd.DataFrame:
    """Return a row for each subject and condition."""
    rows = table.read(study.experiment.folder)
    counts = {len(names) for names in table.variables.values() if isinstance(names, list)} or {1}
    if len(counts) > 1 or 0 in counts:
        raise DdmxError("Each list in `table.variables` needs one column for each condition.")
    conditions = {}
    for place in range(*counts):
        own = {name: c if isinstance(c, str) else c[place] for name, c in table.variables.items()}
        conditions[place + 1] = pd.DataFrame({name: numbers(rows, own[name]) for name in own})
    return pd.concat(conditions, names=["condition"]).swaplevel()


def _cautions(frame: pd.DataFrame) -> Iterator[Note]:
    if gaps := int(frame.isna().any(axis="columns").sum()):
        text = f"{gaps} of {len(frame)} rows lack a value, and are left out wherever it is needed."
        yield Note(text, warning=True)
    for name, column in frame.items():
        counts = column.value_counts()
        if len(counts) < 2:
            yield Note(f"{name} does not vary, so it is left out.", warning=True)
        elif counts.iloc[0] > counts.sum() / 2:
            yield Note(
                f"{name} is {counts.index[0]:g} in {counts.iloc[0]} of {counts.sum()} rows, so its "
                "correlations rest on the few others.",
                warning=True,
            )


def _correlations(frame: pd.DataFrame) -> Iterator[Item]:
    matrix = ddmx.compare.correlation_matrix(frame)
    above = np.triu(np.ones(matrix["r"].shape, dtype=bool), 1).ravel()
    caption = (
        f"Pearson's r over {len(frame)} rows. * p < 0.05, ** p < 0.01, *** p < 0.001, uncorrected."
    )
    figure = ddmx.plot.correlation_matrix(matrix)
    yield Figure("Correlation matrix", figure, name="matrix", caption=caption)
    caption = "Pearson's r, with its 95% interval and two-sided p-value."
    yield Table("Correlations", matrix.to_dataframe(["x", "y"])[above], caption=caption)


def _scatter(frame: pd.DataFrame, pairs: list[tuple[str, str]]) -> Iterator[Figure]:
    def draw(pair: tuple[str, str], ax: Axes) -> str:
        x, y = (xr.DataArray(frame[name].to_numpy(), dims="subject", name=name) for name in pair)
        ddmx.plot.scatter(x, y, ax=ax)
        result = ddmx.compare.correlate(x, y)
        return f"r = {result['r'].item():.2f}, {p_text(result['pvalue'].item())}"

    caption = "With the least-squares line, and a cross at the mean ± SEM."
    return grids("Pairs of parameters", pairs, draw, name="scatter", caption=caption)


def _components(result: xr.Dataset) -> Iterator[Item]:
    table = pd.DataFrame(result["loading"].to_pandas())
    table["uniqueness"] = result["uniqueness"].values
    shares = pd.DataFrame([result["variance_share"].to_series()], ["variance explained"])
    table = pd.concat([table, shares]).rename_axis(index="variable", columns=None)
    caption = f"The components explain {result['variance_share'].sum():.1%} of the variance."
    yield Table("Component loadings", table, name="loadings", caption=caption, main=True)
    caption = "Loadings of 0.4 or more in size are written out. Below: each component's variance."
    yield Figure("Component loadings", ddmx.plot.loadings(result), name="loadings", caption=caption)
