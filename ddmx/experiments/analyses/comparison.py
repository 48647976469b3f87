"""Compare the models of each data set: by criteria, left-out trials, tests and selection."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

import pandas as pd
import xarray as xr
from pydantic import Field

import ddmx
from ddmx.compare.evidence import PRIOR_SCALES, imprecision
from ddmx.errors import DdmxError, FitWarning
from ddmx.experiments.analyses.common.figures import Axes, grids, labelled, model_colours
from ddmx.experiments.analyses.common.requirements import require_comparable
from ddmx.experiments.analysis import Analysis, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, columns_on, stacked
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.nesting import require_nested
from ddmx.report.wording import listed


class AgainstBaseline(Analysis):
    """The base of analyses that score each model of a data set.

    Parameters
    ----------
    baseline
        The model that differences are taken from. By default the best one.
    """

    group_level = True

    baseline: str | None = None

    def suits(self, estimator: Estimator) -> bool:
        """Tell whether it can score this estimator's fits."""
        return True

    def check(self, study: Study) -> None:
        require_comparable(study, self.suits)
        study.require_models(*filter(None, [self.baseline]))


@register_analysis("information_criteria")
class InformationCriteria(AgainstBaseline):
    """Model comparison.

    AIC and BIC, or DIC for hierarchical fits, of each model in each data set.
    """

    def run(self, study: Study) -> Iterator[Item]:
        compare = ddmx.compare.information_criteria
        criteria = {data: compare(study.fits(data), self.baseline) for data in study.data}

        def draw(data: str, ax: Axes) -> str:
            table = labelled(study, criteria[data], "model")
            ddmx.plot.criteria_bars(table, colours=model_colours(study, study.models(data)), ax=ax)
            return study.label(data)

        reference = self.baseline or "the best model"
        caption = f"Lower is better. Each delta is the difference from {reference}."
        table = study.stack(lambda data: criteria[data].to_dataframe())
        yield Table("Information criteria", table, caption=caption, main=True)
        yield from _staged(study)
        several = [data for data in study.data if len(study.models(data)) > 1]
        size = 3.4, 1.0 + 0.3 * len(study.models())
        caption = f"Each bar is the difference from {reference}. The best is outlined."
        yield from grids("Differences between models", several, draw, caption=caption, size=size)

    def methods(self) -> str:
        return "Models were compared by information criteria."


@register_analysis("bayes_factors")
class BayesFactors(AgainstBaseline):
    """Bayes factors.

    Parameters
    ----------
    prior
        Each model's prior weight, for the posterior probabilities. By default they are equal.
    """

    prior: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] | None = None

    def suits(self, estimator: Estimator) -> bool:
        return estimator.sampled

    def check(self, study: Study) -> None:
        require_comparable(study, self.suits, least=2)
        super().check(study)
        if self.prior is not None and set(self.prior) != set(study.models()):
            raise DdmxError(
                f"`prior` must give a weight to each of {listed(study.models())}; got "
                f"{listed(self.prior) or 'none'}."
            )

    def run(self, study: Study) -> Iterator[Item]:
        results = {data: self._factors(study, data) for data in study.data}
        reference = self.baseline or "the best model"
        caption = (
            f"Natural logs; a positive log_bf favours a model over {reference}. Narrow and wide "
            "halve and double the widths of the priors on effects. Each se is a Monte Carlo error."
        )
        table = study.stack(lambda data: results[data].to_dataframe())
        yield Table("Bayes factors", table, caption=caption, main=True)
        yield from _staged(study)
        for data, result in results.items():
            if caution := imprecision(result):
                yield Note(f"{study.label(data)}: {caution}", warning=True)
            factors = result[list(PRIOR_SCALES)].to_dataframe().dropna()
            if len(factors) and (best := factors.idxmax()).nunique() > 1:
                winners = listed(map(study.model_label, best))
                text = f"In {study.label(data)}, the best model depends on the priors: {winners}."
                yield Note(text, warning=True)

        def draw(data: str, ax: Axes) -> str:
            ddmx.plot.bayes_factors(labelled(study, results[data], "model"), ax=ax)
            return study.label(data)

        caption = (
            f"Against {reference}, ± 2 Monte Carlo errors. The upper and lower triangles have "
            "priors on effects that are half and twice as wide."
        )
        size = 3.8, 1.2 + 0.4 * len(study.models())
        yield from grids("Bayes factors", study.data, draw, caption=caption, size=size)

    def methods(self) -> str:
        weights = [f"{weight:g} for {name}" for name, weight in (self.prior or {}).items()]
        odds = f"prior weights of {listed(weights)}" if weights else "equal prior odds"
        return (
            "Bayes factors came from marginal likelihoods estimated by bridge sampling, and were "
            "also found with the priors on effects half and twice as wide; posterior model "
            f"probabilities took {odds}."
        )

    def _factors(self, study: Study, data: str) -> xr.Dataset:
        prior = self.prior and {model: self.prior[model] for model in study.models(data)}
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # Notes say the same.
            return ddmx.compare.bayes_factors(study.fits(data), self.baseline, prior=prior)


@register_analysis("loo")
class LeaveOneOut(AgainstBaseline):
    """Predictive accuracy of the hierarchical models.

    Parameters
    ----------
    criterion
        ``"loo"`` for PSIS-LOO, or ``"waic"``.
    """

    criterion: Literal["loo", "waic"] = "loo"

    def suits(self, estimator: Estimator) -> bool:
        return self.criterion in estimator.criteria

    def run(self, study: Study) -> Iterator[Item]:
        compare = getattr(ddmx.compare, self.criterion)
        results = {d: compare(study.fits(d), self.baseline, mapper=study.map) for d in study.data}
        yield from _show(study, "PSIS-LOO" if self.criterion == "loo" else "WAIC", results)
        diagnostic, remedy = {
            "loo": ("Pareto k", "Cross-validation of maximum-likelihood fits is a check."),
            "waic": ("log-likelihood's variance", "PSIS-LOO is more robust."),
        }[self.criterion]
        for data, table in results.items():
            if counts := _counts(study, table["n_flagged"]):
                yield Note(
                    f"In {study.label(data)}, the {diagnostic} is too high for some trials "
                    f"({counts}), so their scores may be wrong. {remedy}",
                    warning=True,
                )

    def methods(self) -> str:
        how = "Pareto-smoothed importance sampling leave-one-trial-out cross-validation"
        return f"Predictive accuracy was estimated by {how if self.criterion == 'loo' else 'WAIC'}."


@register_analysis("cross_validation")
class CrossValidation(AgainstBaseline):
    """Cross-validation.

    Parameters
    ----------
    folds
        The number of folds within each subject.
    """

    folds: int = Field(5, ge=2)

    def suits(self, estimator: Estimator) -> bool:
        return not (estimator.sampled or estimator.binned)

    def run(self, study: Study) -> Iterator[Item]:
        compare = partial(ddmx.compare.cross_validate, folds=self.folds, seed=study.seed)
        results = {d: compare(study.fits(d), self.baseline, mapper=study.map) for d in study.data}
        yield from _show(study, f"{self.folds}-fold cross-validation", results)
        faults = {
            "n_unconverged": "some fits of a subject in a fold did not converge",
            "n_impossible": "some held-out trials are impossible without lapses",
            "n_unscored": "some trials could not be held out and scored",
        }
        for data, table in results.items():
            for name, fault in faults.items():
                if counts := _counts(study, table[name]):
                    text = f"In {study.label(data)}, {fault} ({counts})."
                    yield Note(text, warning=name != "n_unscored")
        if any(study.units[key].staged for key in study):
            yield Note(
                "Staged parameters are not fitted again in each fold. If they come from the same "
                "trials, their model's score is too high.",
                warning=True,
            )

    def methods(self) -> str:
        return (
            f"Models were compared by {self.folds}-fold cross-validation within subjects, with "
            "folds balanced over conditions."
        )


def _staged(study: Study) -> Iterator[Note]:
    for unit in study.units.values():
        if own := [name for name, ((data, _), _) in unit.staged.items() if data == unit.data]:
            yield Note(
                f"{unit} takes {listed(own)} from a fit to the same data. That is not counted "
                "among its parameters, which favours it.",
                warning=True,
            )


def _show(study: Study, title: str, results: dict[str, xr.Dataset]) -> Iterator[Item]:
    caption = (
        "elpd is the expected log predictive density; higher is better. Its difference has a "
        "standard error over trials (delta_se) and one over subjects."
    )
    rows = study.stack(lambda data: columns_on(results[data], "model"))
    yield Table(title, rows, caption=caption, main=True)
    subjects = study.stack(lambda data: results[data]["elpd_subject"].to_dataframe("elpd"))
    yield Table(f"{title} of each subject", subjects, name="subjects")

    def draw(data: str, ax: Axes) -> str:
        ddmx.plot.elpd_differences(labelled(study, results[data], "model"), ax=ax)
        return study.label(data)

    several = [data for data in results if len(study.models(data)) > 1]
    size = 3.8, 1.2 + 0.3 * len(study.models())
    caption = "An open marker is a score that is not reliable."
    yield from grids(title, several, draw, caption=caption, size=size)


def _counts(study: Study, counts: xr.DataArray) -> str:
    pairs = counts.to_series().items()
    return ", ".join(f"{study.model_label(str(name))}: {count}" for name, count in pairs if count)


@register_analysis("likelihood_ratio")
class LikelihoodRatio(Analysis):
    """Likelihood-ratio tests.

    Parameters
    ----------
    pairs
        Each is a model and then a larger one that contains it.
    per_subject
        Whether to test each subject as well. No parameter may then be shared.
    """

    group_level = True

    pairs: list[list[str]]
    per_subject: bool = False

    def check(self, study: Study) -> None:
        if not self.pairs or any(len(pair) != 2 or pair[0] == pair[1] for pair in self.pairs):
            raise DdmxError(
                f"Each of `pairs` needs two models, the smaller one first; got {self.pairs}."
            )
        for pair in self.pairs:
            study.require_models(*pair)
            keys = [(data, model) for data in study.data for model in pair]
            require_comparable(study.only(keys), lambda estimator: not estimator.sampled)
            # Until it is fitted, a staged parameter looks free.
            for data in study.data if not any(study.units[key].staged for key in keys) else ():
                specs = [study.spec(data, model) for model in pair]
                require_nested(pair, specs, study.trials(data, pair[0]))
            free = [role for key in keys for role in study.spec(*key).free.values()]
            if self.per_subject and any(role.shared for role in free):
                raise DdmxError(f"{pair} have shared parameters, so leave out `per_subject`.")

    def run(self, study: Study) -> Iterator[Item]:
        caption = "A small p-value favours the full model. There is none unless both converged."
        tests = study.stack(lambda data: self._tests(study, data, False))
        yield Table("Likelihood-ratio tests", tests, caption=caption, main=True)
        if self.per_subject:
            each = study.stack(lambda data: self._tests(study, data, True))
            yield Table("Likelihood-ratio tests of each subject", each, name="subjects")
        if not tests["converged"].all():
            yield Note("A test lacks its p-value, as a fit missed its maximum.", warning=True)

    def _tests(self, study: Study, data: str, per_subject: bool) -> pd.DataFrame:
        parts = []
        for null, full in self.pairs:
            fits = study.fits(data, [null, full])
            test = ddmx.compare.likelihood_ratio(fits, null, full, per_subject)
            parts.append(test.expand_dims(null=[null], full=[full]).to_dataframe())
        return pd.concat(parts)

    def methods(self) -> str:
        return "Nested models were compared by likelihood-ratio tests."


@register_analysis("model_selection")
class ModelSelection(Analysis):
    """How common each model is among subjects.

    Parameters
    ----------
    criterion
        What stands for a subject's evidence: ``"bic"`` or ``"aic"``.
    """

    criterion: Literal["bic", "aic"] = "bic"

    def check(self, study: Study) -> None:
        require_comparable(study, lambda estimator: self.criterion in estimator.criteria, least=2)

    def run(self, study: Study) -> Iterator[Item]:
        rows, each = {}, {}
        for data in study.data:
            result = ddmx.compare.model_selection(study.fits(data), self.criterion)
            overall = {name: result[name].item() for name in ("omnibus_risk", "n")}
            rows[data] = columns_on(result, "model").assign(**overall)
            each[data] = result["probability"].to_dataframe()
        caption = (
            "The protected exceedance is the probability that a model is the commonest, allowing "
            "for the risk that all are equally common. n counts subjects whose fits all converged."
        )
        table = stacked(rows, "data")
        yield Table("Random-effects model selection", table, caption=caption, main=True)
        yield Table("Probability of each subject's model", stacked(each, "data"), name="subjects")

    def methods(self) -> str:
        return (
            "The frequency of each model among subjects was estimated by random-effects model "
            f"selection, with minus half of {self.criterion.upper()} as the log evidence."
        )
