"""Specs that can be fitted to some trials, but not as their author meant."""

import numpy as np
import pandas as pd

from ddmx.data.conditions import group_rows
from ddmx.errors import DdmxError
from ddmx.inference.design.design import Design
from ddmx.inference.design.rank import determined
from ddmx.inference.design.scored import UNANSWERED, ScoredTrials
from ddmx.inference.formulas.expressions import Categories
from ddmx.inference.formulas.formula import columns_of
from ddmx.inference.spec import Spec
from ddmx.responses import NO_RESPONSE

_MANY_UNANSWERED = 0.05
"""A judgement: dropping the slowest 7% of trials already biases the drift by 13%."""
_NO_ACCIDENT = 30
"""Two columns that agree on this many trials do not do so by chance."""
_FEWEST_ITEMS = 3
"""Two items have one difference, which a factor gives without an SD to estimate."""


def refuse_outcomes(spec: Spec, scored: ScoredTrials) -> None:
    """Refuse a formula that uses what the model is to predict."""
    for column in (*spec.columns, *spec.groupings):
        if column == "subject":
            raise DdmxError(
                "A formula cannot use subject: each has coefficients already. Leave it out."
            )
        if column in ("rt", "response", "omitted"):
            raise DdmxError(
                f"A parameter cannot depend on {column}, which the model is to predict. For the "
                "previous trial's, read with history=True."
            )
        if not spec.allow_outcome and (outcome := _restates(scored.frame[column], scored)):
            raise DdmxError(
                f"Column {column!r} restates each trial's {outcome}, which the model is to "
                "predict, so no parameter can depend on it. Use a column that was fixed "
                "before the trial, or allow_outcome=True to repeat a published analysis."
            )


def refuse_groupings(spec: Spec, scored: ScoredTrials, sampled: bool) -> None:
    """Refuse item effects that could not be estimated."""
    for column in spec.groupings:
        term, (codes, levels) = f"(1 | {column})", pd.factorize(scored.frame[column])
        if not sampled:
            raise DdmxError(
                f"{term} pools the items, which point estimates do not. Use "
                "method='hierarchical', or remove that term."
            )
        if len(levels) < _FEWEST_ITEMS:
            raise DdmxError(
                f"{term} needs at least {_FEWEST_ITEMS} items, and these trials have "
                f"{len(levels)}. Write C({column}) instead, as a factor."
            )
        if len(levels) == len(codes):
            raise DdmxError(
                f"In {term}, every trial is an item of its own. Group by a column whose values "
                "recur, or free a parameter for variability over trials."
            )
        pairs = group_rows([codes, scored.subject], len(codes))[1]
        if len(pairs) == len(levels) == len(np.unique(scored.subject)):
            raise DdmxError(
                f"In {term}, {column} restates the subject. Write (1 | subject), or leave the "
                "term out so that every coefficient varies by subject."
            )


def refuse_mistakes(design: Design) -> None:
    """Refuse a stimulus that acts twice or not at all, and time-outs that would be ignored."""
    spec, scored = design.spec, design.scored
    signed = [name for name, parameter in spec.declared.items() if parameter.signed]
    if scored.rules.coding == "stimulus" and not signed and "stimulus" not in spec.columns:
        raise DdmxError(
            f"Model {spec.model.name!r} has no signed parameter, so the stimulus would not act on "
            "it. Declare its drift with signed=True, or use coding='accuracy' or 'response'."
        )
    for name in signed:
        if name in design.terms and (term := _signed_term(design, name)):
            raise DdmxError(
                f"Under coding={scored.rules.coding!r}, {name} already follows the sign of the "
                f"stimulus, and {term} has that sign too. Write abs({term}) for its strength, or "
                "use coding='response'."
            )
    unanswered, kept = scored.left_out.get(UNANSWERED, 0), scored.rules.rt_range
    share = unanswered / (unanswered + len(scored.time))
    # An upper cut-off that the RTs reach accounts for the trials that went on beyond it.
    if share > _MANY_UNANSWERED and not (kept and kept[1] < 1.25 * scored.time.max()):
        raise DdmxError(
            f"{share:.0%} of the trials are unanswered, and leaving out slow trials biases every "
            "estimate. If they timed out, give the Spec that time as `deadline`; the slowest "
            f"answer took {scored.time.max():.3g} s. If they were lost for another reason, read "
            "the trials with unanswered='drop'."
        )


def accuracy_as_response(scored: ScoredTrials) -> str:
    """Say so if one response prevails whatever the stimulus, as 'correct' would."""
    stimulus, side = scored.sign * scored.flip, 2 * scored.flipped(scored.response) - 1
    sides = [side[scored.answered & (stimulus == s)] for s in (-1, 1)]
    if scored.rules.coding == "response" or min(map(len, sides)) < _NO_ACCIDENT:
        return ""
    low, high = sorted((side.mean() for side in sides), key=abs)
    prevails = low * high > 0 and abs(low) > max(0.2, 3 / np.sqrt(min(map(len, sides))))
    if not prevails or abs(high - low) > 0.4:
        return ""
    return (
        f"one response makes up {(1 + abs(low + high) / 2) / 2:.0%} whatever the stimulus: if it "
        "means correct, use coding='response'"
    )


def lone_levels(design: Design) -> list[str]:
    """Name the factors that have one level in these trials, and so no effect."""
    formulas = (r.formula for r in design.encoding.recipes.values() if r.formula is not None)
    return [name for one in formulas for name, levels in one.levels.items() if len(levels) == 1]


def _restates(column: pd.Series, scored: ScoredTrials) -> str:
    answered = scored.answered
    if answered.sum() < _NO_ACCIDENT:
        return ""
    codes, levels = pd.factorize(column[answered], sort=True)
    if len(levels) <= scored.n_responses:
        response = scored.flipped(scored.response)[answered]
        target = scored.flipped(scored.target)[answered]
        # Where no one errs, the stimulus itself agrees with the response.
        if _same(codes, response) and not _same(codes, target):
            return "response"
        known = target != NO_RESPONSE
        return "accuracy" if _same(codes[known], scored.erred[answered][known]) else ""
    if column.dtype.kind not in "iuf" or len(levels) < _NO_ACCIDENT:
        return ""
    steps = np.diff(codes[np.lexsort((codes, scored.time[answered]))])
    return "RT" if (steps >= 0).all() else ""


def _same(codes: np.ndarray, others: np.ndarray) -> bool:
    """Return whether several levels go one to one with ``others``, and each occurs a few times."""
    pairs = np.bincount(group_rows([codes, others], len(codes))[0])
    return 1 < len(pairs) == len(pd.unique(codes)) == len(pd.unique(others)) and pairs.min() > 2


def _signed_term(design: Design, name: str) -> str:
    """Return a term that has the stimulus's sign, unless its size is in the formula as well."""
    term, formula = design.terms[name], design.encoding.recipes[name].formula
    stimulus = design.scored.sign * design.scored.flip
    if formula is None or term.matrix is None or np.ptp(stimulus) < 2:
        return ""
    for product in formula.syntax.terms:
        numbers = {n: term.variables[n] for n in product}
        numbers = {n: columns_of(v) for n, v in numbers.items() if not isinstance(v, Categories)}
        if not numbers or any(column.shape[1] > 1 for column in numbers.values()):
            continue
        column = np.prod(list(numbers.values()), axis=0)
        agrees = np.sign(column[:, 0]) * stimulus
        if (column > 0).any() and (column < 0).any() and abs(agrees.sum()) == abs(agrees).sum() > 0:
            # Where the matrix leaves no room for it, a further column is no combination of these.
            wider = np.hstack([term.matrix, np.abs(column)])
            if determined(wider, np.eye(wider.shape[1])[-1:])[0]:
                return " * ".join(numbers)
    return ""
