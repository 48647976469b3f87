"""Likelihood-ratio tests, and random-effects model selection."""

from collections.abc import Iterator
from typing import Literal

import pandas as pd

import ddmx
from ddmx.errors import DdmxError
from ddmx.experiments.analyses.common.requirements import require_comparable
from ddmx.experiments.analysis import Analysis, Item, Note, Table, register_analysis
from ddmx.experiments.study import Study, columns_on, stacked
from ddmx.inference.nesting import require_nested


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
