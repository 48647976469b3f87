"""Reasons to distrust a subject's estimates although the fit converged."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ddmx.arrays import Bools, Floats
from ddmx.inference.design.layout import expand
from ddmx.inference.design.mistakes import accuracy_as_response
from ddmx.inference.design.space import Space
from ddmx.inference.likelihood import Likelihood
from ddmx.responses import NO_RESPONSE
from ddmx.solvers.contract import DEFAULT, P_OUTLIER

_TRIALS_PER_COEFFICIENT, _FASTEST, USUAL_LAPSES = 10, 0.15, 0.05
"""Conventions: the least data for a regression, the fastest choice, and HDDM's share of lapses."""
_RARE = 14
"""Where this many trials are expected, there are none once in a million times."""
_HARMLESS_CUT = 0.003
"""Cutting off this share of the slowest trials biases the drift by about 1%."""


@dataclass
class Cautions:
    """Remarks for each subject's status, and ``warnings`` about the fit as a whole."""

    by_subject: list[list[str]]
    warnings: list[str]

    @classmethod
    def of(
        cls, likelihood: Likelihood, coefs: Floats, by_trial: Floats, pooled: bool
    ) -> "Cautions":
        """Look over a fit, given the likelihood of its trials and each one's log of it."""
        design, scored = likelihood.design, likelihood.design.scored
        trials, self = design.n_trials, cls([[] for _ in design.subjects], [])
        fitted = np.flatnonzero(design.usable & np.isfinite(coefs).all(axis=1))
        cells = _Cells(likelihood.at(DEFAULT), coefs, fitted)

        def share(marks: np.ndarray) -> Floats:
            return scored.total(marks) / np.maximum(trials, 1)

        answered, erred = scored.answered, scored.erred
        rate = cells.by_trial(cells.values[P_OUTLIER])
        with np.errstate(over="ignore", invalid="ignore"):
            lapse = rate * scored.lapse * np.exp(-by_trial - cells.by_trial(cells.log_recorded))
        lapse = np.where(answered, np.nan_to_num(lapse).clip(0, 1), 0.0)
        expected, lapses = np.minimum(share(rate), USUAL_LAPSES), share(lapse)
        lacking = np.any([share(scored.response == k) == 0 for k in range(scored.n_responses)], 0)
        hasty = share(answered & (scored.time < _FASTEST))
        for s in np.flatnonzero(design.usable):
            remarks = self.by_subject[s]
            if trials[s] < _TRIALS_PER_COEFFICIENT * coefs.shape[1] and not pooled:
                remarks.append(f"only {trials[s]} trials")
            if hasty[s] > max(expected[s], 0.02):
                remarks.append(f"{hasty[s]:.0%} of RTs are under {_FASTEST} s: fast guesses?")
            if lapses[s] > 2 * USUAL_LAPSES + 1 / np.sqrt(trials[s]):
                remarks.append(f"{lapses[s]:.0%} of trials fit only as lapses")
        sided = scored.n_responses == 2
        remark = "all responses at one bound" if sided else "a response is never given"
        self.add(design.usable & lacking, remark)
        flawless = (share(scored.target != NO_RESPONSE) > 0) & (share(erred) == 0)
        self.add(design.usable & ~lacking & flawless, "no errors")
        absorbed = (share(erred) > 0) & (scored.total(erred * (1 - lapse)) < 0.5)
        self.add(design.usable & absorbed, "no errors apart from lapses")
        self._add_abrupt_end(cells.beyond_the_slowest(), trials)
        if scored.rules.omissions:
            self._add_missing_omissions(cells.omissions(), scored.total(~answered))
        if slip := accuracy_as_response(scored):
            self.add(design.usable, slip)
            self.warnings.append(slip)
        return self

    def add(self, subjects: Bools, remark: str) -> None:
        for s in np.flatnonzero(subjects):
            self.by_subject[s].append(remark)

    def add_limits(self, space: Space, estimates: Mapping[str, np.ndarray]) -> None:
        """Name the parameters that ended on a bound, unless that only switches them off."""
        for name, term in space.terms.items():
            limited = estimates[f"{name}_at_limit"]
            if name == "p_outlier" or space.spec.declared[name].default == term.bounds[0] == 0:
                limited = limited & ~(estimates[name] < max(term.typical[0], 1e-3))
            self.add(np.asarray(limited.any(axis=1)), f"{name} is at a limit of its range")

    def _add_abrupt_end(self, expected: Floats, trials: np.ndarray) -> None:
        """Without a cut-off, the count expected beyond each subject's slowest RT is Exp(1)."""
        from scipy.special import gammainccinv

        total, subjects = expected.sum(), np.count_nonzero(expected)
        overall = total > max(gammainccinv(max(subjects, 1), 1e-6), _HARMLESS_CUT * trials.sum())
        abrupt = expected > np.maximum(_HARMLESS_CUT * trials, 1 if overall else _RARE)
        self.add(abrupt, "RTs end abruptly: see rt_range")
        if abrupt.any():
            self.warnings.append(
                f"the RTs of {abrupt.sum()} of {len(trials)} subjects end abruptly: the model "
                f"expects {expected[abrupt].sum() / trials[abrupt].sum():.1%} of their trials to "
                "be slower than any that is there. If slow trials were cut off or timed out, give "
                "the Spec that limit as rt_range=(0, seconds), or the estimates are biased"
            )

    def _add_missing_omissions(self, expected: Floats, seen: Floats) -> None:
        """A subject without omissions, of whom the model expects many, has had them removed."""
        lacking = (seen == 0) & (expected > (_RARE if seen.any() or expected.sum() < _RARE else 1))
        self.add(lacking, "no omissions despite the deadline: see rt_range")
        if lacking.any():
            self.warnings.append(
                f"{lacking.sum()} of {len(seen)} subjects never miss the deadline, although the "
                f"model expects them to {expected[lacking].sum():.0f} times. If time-outs are not "
                "in the file, read it with unanswered='drop', or give that limit as rt_range"
            )


class _Cells:
    """The parameter values in the cells of the subjects who have estimates."""

    def __init__(self, likelihood: Likelihood, coefs: Floats, subjects: np.ndarray) -> None:
        self.likelihood, self.cells = likelihood, likelihood.cells_of(subjects)
        self.values = expand(likelihood.layout, np.ascontiguousarray(coefs[subjects]), subjects)[0]
        self.cutoffs = likelihood.cutoffs.take(self.cells)
        self.log_recorded = np.zeros(len(self.cells))
        if likelihood.truncated:
            self.log_recorded = likelihood.model.log_recorded(self.values, self.cutoffs)

    def by_trial(self, by_cell: Floats) -> Floats:
        layout, order = self.likelihood.layout, self.likelihood.order
        assert order is not None
        every, out = np.zeros(len(layout.begin)), np.empty(len(order))
        every[self.cells] = by_cell
        out[order] = np.repeat(every, layout.end - layout.begin)
        return out

    def beyond_the_slowest(self) -> Floats:
        """Return how many trials the decision process expects beyond each subject's slowest RT."""
        scored, example = self.likelihood.design.scored, self.likelihood.example[self.cells]
        subject, slowest = scored.subject[example], np.zeros(len(scored.subjects))
        np.maximum.at(slowest, scored.subject, scored.time * scored.answered)
        high = np.minimum(self.cutoffs.high, scored.deadline[example])
        return self._expected(slowest[subject], high)

    def omissions(self) -> Floats:
        """Return how many omissions the decision process expects of each subject."""
        deadline = self.likelihood.design.scored.deadline[self.likelihood.example[self.cells]]
        return self._expected(deadline, np.full(len(deadline), np.inf))

    def _expected(self, low: Floats, high: Floats) -> Floats:
        possible = low < high
        events = self.cutoffs._replace(low=low, high=high, late=np.full(len(low), np.inf))
        scored, values = self.likelihood.design.scored, self.values[:, possible]
        lapses, values[P_OUTLIER] = values[P_OUTLIER].copy(), 0.0
        log = self.likelihood.model.log_recorded(values, events.take(possible), rough=True)
        counts = (1 - lapses) * events.weight[possible] * np.exp(log - self.log_recorded[possible])
        subject = scored.subject[self.likelihood.example[self.cells[possible]]]
        return np.bincount(subject, np.nan_to_num(counts), len(scored.subjects)).astype(float)
