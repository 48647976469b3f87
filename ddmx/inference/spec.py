"""What to fit: a model, the role of each parameter, and how trials meet the model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from math import inf, isfinite
from numbers import Real
from typing import Any, Literal, TypeVar

import numpy as np
import xarray as xr

from ddmx.data.cutoffs import SLOWEST_RT
from ddmx.errors import DdmxError, require_known, unknown
from ddmx.inference.formulas.formula import INTERCEPT_ONLY, read_formula
from ddmx.inference.formulas.links import CHOICES
from ddmx.inference.priors import Prior
from ddmx.inference.results.tree import covariates_of, detail, estimates_table
from ddmx.models import Model, Parameter, get_model
from ddmx.models.inspection.checks import check_instance
from ddmx.names import SPEC_OPTIONS

CODINGS = ("stimulus", "accuracy", "response")
POPULATIONS = ("parameter", "full", "independent")
LAPSES = Parameter((1e-6, 0.5), domain=(0, 1), typical=(0.001, 0.1), doc="share of lapses")
_Record = TypeVar("_Record", "Free", "Given", Prior)


def _build(kind: type[_Record], options: Mapping[str, Any]) -> _Record:
    require_known(f"{kind.__name__} option", options, [field.name for field in fields(kind)])
    return kind(**options)


@dataclass(frozen=True)
class Free:
    """A parameter that is estimated.

    Parameters
    ----------
    formula
        The columns of the trials that it depends on, such as ``"~ prevresp"``. In a hierarchical
        fit it may hold ``(1 + x | subject)`` and ``(1 | item)``, as in lme4.
    bounds
        The range it must stay in, instead of the model's.
    prior
        Its priors in a hierarchical fit.
    shared
        Whether all subjects have the same value.
    link
        ``"identity"``, ``"log"`` or ``"logit"``: the scale on which the formula is linear. By
        default it follows from the parameter's domain.
    """

    formula: str = INTERCEPT_ONLY
    bounds: tuple[float, float] | None = None
    prior: Prior | None = None
    shared: bool = False
    link: str | None = None

    def __post_init__(self) -> None:
        if read_formula(self.formula).by_subject and self.shared:
            raise DdmxError(
                f"{self.formula!r} has terms that vary by subject, so it cannot be shared. Leave "
                "out shared=True: the terms that the bar does not name are shared anyway."
            )
        if self.link not in (None, *CHOICES):
            raise unknown("link", self.link, CHOICES)
        if self.bounds is not None:
            if len(self.bounds) != 2:
                raise DdmxError(f"bounds must be two numbers, low then high; got {self.bounds}.")
            bounds = float(self.bounds[0]), float(self.bounds[1])
            object.__setattr__(self, "bounds", Parameter(bounds).bounds)
        if isinstance(self.prior, Mapping):
            object.__setattr__(self, "prior", _build(Prior, self.prior))
        if not isinstance(self.prior, Prior | None):
            raise DdmxError(f"prior must be a ddmx.Prior(mean=…, sd=…); got {self.prior!r}.")


@dataclass(frozen=True)
class Given:
    """A parameter that is fixed at a value of its own for each subject and condition.

    ``table`` maps ``"subject"``, any condition columns and ``"value"`` to lists of one length.
    A value of None means that the subject cannot be fitted. A condition column that is itself
    called ``value`` goes under ``"value_level"``.
    """

    table: Mapping[str, list[Any]]

    def __post_init__(self) -> None:
        lengths = {len(column) for column in self.table.values()}
        if not {"subject", "value"} <= set(self.table) or len(lengths) != 1:
            raise DdmxError("Given needs 'subject' and 'value' lists of one length.")

    @property
    def keys(self) -> list[str]:
        """The columns of the trials by which a value is looked up."""
        return ["value" if n == "value_level" else n for n in self.table if n != "value"]

    @property
    def columns(self) -> list[str]:
        return [name for name in self.keys if name != "subject"]

    @classmethod
    def from_fits(cls, fits: xr.DataTree, model: str, parameter: str) -> "Given":
        """Fix a parameter at the estimates of another fit, where that fit converged."""
        frame = estimates_table(fits, model, parameter)
        if covariates := covariates_of(fits, model, parameter):
            raise DdmxError(
                f"In {model!r}, {parameter} has a slope on {covariates[0]}, which a value for each "
                f"condition cannot carry. Fit that model with conditions={covariates[0]!r} if the "
                f"column has few values, or estimate {parameter} again."
            )
        return cls(frame.astype(object).where(frame.notna(), None).to_dict("list"))


Role = float | Free | Given


class Spec:
    """A model with a role for each parameter.

    Parameters
    ----------
    model
        A registered model's name, or a model.
    coding
        ``"stimulus"``, ``"accuracy"`` or ``"response"``. By default the first if the trials have
        two responses and a stimulus, and otherwise the last.
    outlier_window
        Lapses are uniform from 0 to this time. By default it is each subject's slowest RT, but at
        least 5 s, and not that of a stray trial.
    rt_resolution
        The RT's recording interval; 0 asks for the plain density. By default 1 ms if the start
        range can reach a bound, where the plain likelihood is unbounded, and otherwise 0.
    deadline
        The time, or the column of times, at which a trial ended unanswered.
    sparse_cells
        For G²: ``"merge"`` uses fewer bins for a response with few trials; ``"keep"`` does not.
    rt_range
        The shortest and the longest RT that were kept, which the likelihood then allows for. By
        default those of the filters that the trials went through; False ignores them.
    conditions
        Numeric columns of the formulas at each of whose values the estimates are to be listed.
    allow_outcome
        Whether a formula may use a column that restates the trial's own response, accuracy or RT.
    population
        Which of a subject's coefficients correlate in a hierarchical fit: those of one
        ``"parameter"``, all (``"full"``) or none (``"independent"``).
    correlation_shape
        The prior of each such correlation r is proportional to ``(1 - r²)^(shape - 1)``: uniform
        at 1, and nearer to zero for larger values.
    **parameters
        Each is a number, ``"free"``, ``"shared"``, a formula, a `Free` or a `Given`.
    """

    def __init__(
        self,
        model: str | Model = "ddm",
        *,
        coding: str | None = None,
        outlier_window: float | None = None,
        rt_resolution: float | None = None,
        deadline: float | str | None = None,
        sparse_cells: str = "merge",
        rt_range: Sequence[float] | Literal[False] | None = None,
        conditions: str | Sequence[str] = (),
        allow_outcome: bool = False,
        population: str = "parameter",
        correlation_shape: float = 1.0,
        **parameters: Any,
    ) -> None:
        self.model = model if isinstance(model, Model) else get_model(model)
        check_instance(self.model)
        if coding not in (None, *CODINGS):
            raise unknown("coding", coding, CODINGS)
        require_known("sparse_cells", [sparse_cells], ("merge", "keep"))
        if population not in POPULATIONS:
            raise unknown("population", population, POPULATIONS)
        self.coding, self.sparse_cells = coding, sparse_cells
        self.population, self.correlation_shape = population, _shape(correlation_shape)
        self.outlier_window = _seconds("outlier_window", outlier_window, 1e-9, 1e4)
        self.rt_resolution = _seconds("rt_resolution", rt_resolution, 0, 0.5)
        named = isinstance(deadline, str)
        self.deadline = deadline if named else _seconds("deadline", deadline, 1e-9, 1e4)
        self.rt_range, self.allow_outcome = _rt_range(rt_range), bool(allow_outcome)
        self.conditions = [conditions] if isinstance(conditions, str) else list(conditions)
        self.declared = {"p_outlier": LAPSES} | self.model.parameters
        require_known("parameter or option", parameters, [*self.declared, *SPEC_OPTIONS])
        defaults = {n: "free" if p.default is None else p.default for n, p in self.declared.items()}
        self.roles = {
            n: as_role(n, v, self.declared[n]) for n, v in (defaults | parameters).items()
        }
        values = {name: np.array(value) for name, value in self.fixed.items()}
        self.model.check_values(values, [name for name in self.roles if name not in values])
        if self.model.n_responses > 2 and coding not in (None, "response"):
            raise DdmxError(
                f"coding={coding!r} needs two responses, and model {self.model.name!r} has "
                f"{self.model.n_responses}. Leave it out, and use the stimulus in a formula."
            )
        if self.roles["p_outlier"] == 1:
            raise DdmxError("p_outlier=1 leaves nothing to fit; use a share below 1.")
        require_known("column of the formulas in `conditions`", self.conditions, self.columns)

    @property
    def fixed(self) -> dict[str, float]:
        """The parameters that are set to one number."""
        return {name: role for name, role in self.roles.items() if isinstance(role, float)}

    @property
    def free(self) -> dict[str, Free]:
        """The parameters that are estimated."""
        return {name: role for name, role in self.roles.items() if isinstance(role, Free)}

    def columns_of(self, parameter: str) -> list[str]:
        """Return the columns of the trials that a parameter depends on, apart from groupings."""
        role = self.roles[parameter]
        if isinstance(role, Free):
            return read_formula(role.formula).columns
        return role.columns if isinstance(role, Given) else []

    @property
    def columns(self) -> list[str]:
        """The columns of the trials that any parameter depends on, apart from groupings."""
        return list(dict.fromkeys(c for name in self.roles for c in self.columns_of(name)))

    def groupings_of(self, parameter: str) -> tuple[str, ...]:
        """Return the columns whose items each have an effect on a parameter."""
        role = self.roles[parameter]
        return read_formula(role.formula).groupings if isinstance(role, Free) else ()

    @property
    def groupings(self) -> list[str]:
        """The columns whose items have effects on any parameter."""
        return list(dict.fromkeys(c for name in self.roles for c in self.groupings_of(name)))

    def to_dict(self) -> dict[str, Any]:
        """Return the spec as plain values, with every parameter's role spelt out."""
        options = {name: getattr(self, name) for name in SPEC_OPTIONS}
        options |= {
            "conditions": self.conditions or None,
            "allow_outcome": self.allow_outcome or None,
            "population": None if self.population == "parameter" else self.population,
            "correlation_shape": None if self.correlation_shape == 1 else self.correlation_shape,
        }
        options = {name: value for name, value in options.items() if value is not None}
        roles = {name: _plain(role) for name, role in self.roles.items()}
        return {"model": self.model.name, **roles, **options}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Spec":
        """Build a spec from the plain values of `to_dict` or of a TOML table."""
        return cls(**values)

    @classmethod
    def from_fits(cls, fits: xr.DataTree, model: str | None = None) -> "Spec":
        """Return the spec of one model of a result. A plug-in model must have been registered."""
        return cls.from_dict(json.loads(detail(fits, model).attrs["spec"]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        default = Spec(self.model).to_dict()
        changed = (f", {k}={v!r}" for k, v in self.to_dict().items() if default.get(k) != v)
        return f"Spec({self.model.name!r}{''.join(changed)})"


def _seconds(name: str, value: Any, least: float, most: float) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not isfinite(value) or not least <= float(value) <= most:
        raise DdmxError(
            f"{name} must be a positive time in seconds, up to {most:g}; got {value!r}."
        )
    return float(value)


def _shape(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < inf:
        raise DdmxError(
            f"correlation_shape must be a positive number, 1 for a uniform prior; got {value!r}."
        )
    return float(value)


def _rt_range(value: Any) -> tuple[float, float] | Literal[False] | None:
    if value is None or value is False:
        return value
    try:
        low, high = (
            float(open_end if v is None else v) for v, open_end in zip(value, (0, inf), strict=True)
        )
    except (TypeError, ValueError):
        low = high = np.nan
    if not (0 <= low < high and low <= SLOWEST_RT and (high <= SLOWEST_RT or high == inf)):
        raise DdmxError(
            f"rt_range must be False, or two times in seconds as in (0.2, 2) or (0.2, inf); "
            f"got {value!r}."
        )
    return (low, high) if (low, high) != (0, inf) else False


def as_role(name: str, value: Any, parameter: Parameter) -> Role:
    """Return the role that a plain value stands for."""
    if isinstance(value, Real) and not isinstance(value, bool):
        parameter.check(name, np.array([float(value)]))
        return float(value)
    if isinstance(value, str):
        if "~" in value:
            return Free(value)
        if value not in ("free", "shared"):
            raise unknown(f"role for {name}", value, ["free", "shared", "a number", "'~ column'"])
        return Free(shared=value == "shared")
    if isinstance(value, Mapping):
        value = _build(Given, value) if "table" in value else _build(Free, value)
    if isinstance(value, Given):
        parameter.check(name, np.array([v for v in value.table["value"] if v is not None], float))
    elif not isinstance(value, Free):
        raise DdmxError(f"{name} must be a number, 'free', 'shared' or a formula; got {value!r}.")
    elif value.bounds is not None:
        # Zero may serve as the open end of a positive parameter's range.
        parameter.check(f"{name}'s bounds", np.array([b or 1e-300 for b in value.bounds]))
    return value


def _plain(role: Role) -> Any:
    if not isinstance(role, Free):
        return {"table": dict(role.table)} if isinstance(role, Given) else role
    if role in (Free(), Free(shared=True)):
        return "shared" if role.shared else "free"
    if role == Free(role.formula) and "~" in role.formula:
        return role.formula
    plain: dict[str, Any] = {"formula": role.formula, "shared": role.shared}
    if role.link is not None:
        plain["link"] = role.link
    if role.bounds is not None:
        plain["bounds"] = list(role.bounds)
    if role.prior is not None:
        plain["prior"] = {k: v for k, v in asdict(role.prior).items() if v is not None}
    return plain
