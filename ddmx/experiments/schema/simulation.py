"""Studies simulated from a model, with subjects who differ, groups and history effects."""

from itertools import product
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

import ddmx
from ddmx.arrays import Floats
from ddmx.data.codes import mark_table
from ddmx.data.levels import is_text
from ddmx.errors import DdmxError, require_known
from ddmx.inference.formulas.expressions import Expression, as_numbers, parse
from ddmx.limits import check_limit
from ddmx.options import Options
from ddmx.responses import codes_of, index_of

Levels = Annotated[list[int | float | str], Field(min_length=1)]
PREVIOUS = "prevresp"


def _as_mean(value: Any) -> Any:
    return {"mean": value} if isinstance(value, int | float) else value


class Normal(Options):
    """A value drawn once for each subject. A plain number stands for its mean."""

    mean: float = 0.0
    sd: NonNegativeFloat = 0.0


class Generating(Normal):
    """A parameter's true value: a subject's own level plus effects of the columns.

    A key of ``effects`` is a numeric column, a level (``"drug=yes"``), an expression as in a
    formula (``"log(dose)"``) or a product of these (``"prevresp:drug=yes"``). Its value multiplies
    that term.
    """

    effects: dict[str, Annotated[Normal, BeforeValidator(_as_mean)]] = Field(default_factory=dict)


class Simulation(Options):
    """A simulated data set. It also has a ``prevresp`` column, on which parameters may depend.

    Parameters
    ----------
    model
        A registered model. With two responses, signed parameters follow the sign of ``stimulus``.
    subjects, trials
        Subjects in each group, and trials for each subject.
    within, between
        Columns and their levels. The former are balanced and shuffled within each subject; the
        combinations of the latter make the groups. Levels that are text keep the order written.
        By default ``within`` is a ``stimulus`` with the code of each response.
    parameters
        A number or a `Generating` table for each parameter.
    seed
        By default derived from the experiment's seed and the name of the data set.
    """

    model: str = "ddm"
    subjects: PositiveInt
    trials: PositiveInt
    within: dict[str, Levels] | None = None
    between: dict[str, Levels] = Field(default_factory=dict)
    parameters: dict[str, Annotated[Generating, BeforeValidator(_as_mean)]]
    seed: Annotated[int, Field(ge=0)] | None = None

    def draw(self, rng: np.random.Generator) -> pd.DataFrame:
        """Return one row for each trial."""
        model = ddmx.get_model(self.model)
        codes = codes_of(model.n_responses).astype(int)
        design = self._design(codes.tolist(), rng)
        require_known("parameter", self.parameters, model.parameters)
        # Each trial is simulated after every previous response, in one call; the sequence of
        # choices then decides which of them happened.
        every = pd.concat([design.assign(**{PREVIOUS: previous}) for previous in codes])
        values = {name: _true_values(true, every, rng) for name, true in self.parameters.items()}
        for name in values:
            if model.parameters[name].signed and len(codes) == 2 and "stimulus" in every:
                values[name] = values[name] * np.sign(_term("stimulus", every))
        drawn = model.simulate(len(every), rng, **values)
        shape = len(codes), -1, self.trials
        branch = _follow_choices(drawn["response"].to_numpy().reshape(shape), rng).ravel()
        happened = drawn.isel(trial=branch * len(design) + np.arange(len(design)))
        table = design.assign(**{PREVIOUS: codes[branch]})
        table = table.assign(rt=happened["rt"].values, response=happened["response"].values)
        if len(codes) == 2:
            return mark_table(table)
        table.attrs = drawn.attrs | {"response_columns": ["response", "stimulus", PREVIOUS]}
        return table

    def _design(self, codes: list[int], rng: np.random.Generator) -> pd.DataFrame:
        groups = _crossed(self.between)
        conditions = _crossed({"stimulus": codes} if self.within is None else self.within)
        n = len(groups) * self.subjects
        check_limit("trials", n * self.trials, "Simulate fewer subjects or trials.")
        subject = np.repeat(np.arange(n), self.trials)
        order = rng.permuted(np.tile(np.arange(self.trials) % len(conditions), (n, 1)), axis=1)
        parts = groups.iloc[subject // self.subjects], conditions.iloc[order.ravel()]
        design = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        return design.assign(subject=subject + 1)


def _crossed(columns: dict[str, Any]) -> pd.DataFrame:
    """Return every combination of the levels. A list of text declares their order."""
    table = pd.DataFrame(list(product(*columns.values())), columns=list(columns))
    orders = {name: dict.fromkeys(levels) for name, levels in columns.items() if is_text(levels)}
    return table.astype({n: pd.CategoricalDtype(list(o), ordered=True) for n, o in orders.items()})


def _true_values(true: Generating, design: pd.DataFrame, rng: np.random.Generator) -> Floats:
    subject = design["subject"].to_numpy() - 1
    n = subject.max() + 1
    values = rng.normal(true.mean, true.sd, n)[subject]
    for key, effect in true.effects.items():
        term = np.prod([_term(part.strip(), design) for part in key.split(":")], axis=0)
        values += rng.normal(effect.mean, effect.sd, n)[subject] * term
    return values


def _term(text: str, design: pd.DataFrame) -> Floats:
    """Return the values of a column, a level, or an expression as formulas have them."""
    name, sign, level = (part.strip() for part in text.partition("="))
    if sign and not level.startswith("=") and not name.endswith(("<", ">", "!")):
        require_known("column", [name], design.columns)
        levels = {str(value): value for value in design[name].drop_duplicates().tolist()}
        require_known(f"level of {name}", [level], levels)
        text = f"`{name}` == {levels[level]!r}"
    expression = Expression.of_column(text) if text in design else parse(text)
    require_known("column", expression.columns, design.columns)
    values = expression.evaluate(design, {})
    if getattr(values, "shape", ()) != (len(design),) or values.dtype.kind not in "biuf":
        hint = f" Name a level: '{text}={values.iloc[0]}'." if text in design else ""
        raise DdmxError(f"{text} must give one number for each trial.{hint}")
    return as_numbers(values)


def _follow_choices(response: Floats, rng: np.random.Generator) -> np.ndarray:
    """Return the index of each trial's previous response, given the responses after each one."""
    branch = np.empty(response.shape[1:], dtype=int)
    subject, index = np.arange(len(branch)), index_of(response, len(response))
    branch[:, 0] = rng.integers(len(response), size=len(branch))
    for trial in range(response.shape[-1] - 1):
        branch[:, trial + 1] = index[branch[:, trial], subject, trial]
    return branch
