"""The base class of all models."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ddmx.arrays import Floats, Ints
from ddmx.errors import DdmxError, UnresolvedError, check_count, require_known
from ddmx.models.parameter import NON_NEGATIVE, SHARE, TIME, Parameter, Variability, non_negative
from ddmx.observation.model import ObservationModel
from ddmx.responses import codes_of, index_of
from ddmx.solvers.contract import DEFAULT, Cells, Observations, Solver

if TYPE_CHECKING:
    import xarray as xr


class Model:
    """A decision among ``n_responses``, followed by a non-decision time.

    Write a model by subclassing `Diffusion` or `DensityModel`. A new family of models subclasses
    this, declares its parameters as class attributes, and returns its `solver`.

    Attributes
    ----------
    varies_over_trials
        The parameters that vary from trial to trial, and the ranges that they must stay in.
    scale_parameter
        The parameter that sets the unit of evidence; see ``dimension`` in `Parameter`.
    defining_methods
        The methods in which a subclass states its model.
    """

    name: ClassVar[str] = ""
    parameters: ClassVar[dict[str, Parameter]]
    n_responses: ClassVar[int] = 2
    varies_over_trials: ClassVar[tuple[Variability, ...]] = (
        Variability("t0", "st0", NON_NEGATIVE),
    )
    scale_parameter: ClassVar[str | None] = None
    defining_methods: ClassVar[tuple[str, ...]] = ()
    _leading: ClassVar[tuple[str, ...]] = ("t0", "st0")

    t0 = non_negative((0, 5), typical=(0.1, 0.9), dimension=TIME, doc="mean non-decision time")
    st0 = non_negative(
        (0, 1), default=0, typical=(0.02, 0.4), dimension=TIME, doc="width of its range"
    )

    def __init_subclass__(cls) -> None:
        declared = {
            name: value
            for base in reversed(cls.__mro__)
            for name, value in vars(base).items()
            if isinstance(value, Parameter)
        }
        cls.parameters = {name: declared[name] for name in cls._leading} | declared

    @abstractmethod
    def solver(self, level: int = DEFAULT) -> Solver:
        """Return the solver for this model's decisions, at an accuracy level."""
        raise NotImplementedError

    def logpdf(self, rt: ArrayLike, response: ArrayLike, **parameters: ArrayLike) -> Floats:
        """Return the log density of ``response`` at ``rt``. All arguments broadcast.

        Two responses are coded -1 and +1, and more are coded from 0.
        """
        return _log_probability(self, rt, response, resolve(self, parameters), cumulative=False)

    def pdf(self, rt: ArrayLike, response: ArrayLike, **parameters: ArrayLike) -> Floats:
        """Return the density of ``response`` at ``rt``; it integrates to P(response)."""
        return np.exp(self.logpdf(rt, response, **parameters))

    def cdf(self, rt: ArrayLike, response: ArrayLike, **parameters: ArrayLike) -> Floats:
        """Return the probability of ``response`` by time ``rt``, which may be infinite."""
        log = _log_probability(self, rt, response, resolve(self, parameters), cumulative=True)
        return np.exp(np.minimum(log, 0.0))

    def simulate(
        self, n: int, seed: int | np.random.Generator | None = None, **parameters: ArrayLike
    ) -> "xr.Dataset":
        """Return ``n`` random trials. Each parameter is a number or has one value per trial."""
        import xarray as xr

        from ddmx.data import with_responses

        shape = (check_count("n", n, 0),)
        values, counts = _as_cells(resolve(self, parameters), shape)
        rng, codes = np.random.default_rng(seed), codes_of(self.n_responses)
        rt, index = ObservationModel(self.solver()).sample(values, counts, rng)
        require_resolved(self, rt)
        trials = xr.Dataset({"rt": ("trial", rt), "response": ("trial", codes[index.astype(int)])})
        return trials if len(codes) == 2 else with_responses(trials, range(len(codes)))

    @classmethod
    def share_range(cls) -> Variability | None:
        """Return the range over trials that must stay between 0 and 1, if the model has one."""
        return next((one for one in cls.varies_over_trials if one.within == SHARE), None)

    def check_values(self, values: Mapping[str, Floats], estimated: Collection[str] = ()) -> None:
        """Raise if ``values`` are impossible: alone, together, or beside ``estimated`` ones."""
        for name, value in values.items():
            if name in self.parameters:
                self.parameters[name].check(name, value)
        for variability in self.varies_over_trials:
            variability.check(values)

    def decides_instantly(self, fixed: Mapping[str, float]) -> bool:
        """Return whether the density can have a spike at ``t0``, given the fixed parameters."""
        return False

    def probe_methods(
        self, call: Callable[..., Floats], shares: Floats, t: Floats
    ) -> dict[str, Floats]:
        """Return ``call(method, *arrays)`` for each defining method, as the solver would call it.

        ``shares`` lie between 0 and 1, and stand for whatever a method takes besides the time.
        """
        return {}


def resolve(model: Model, given: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    """Return every parameter of ``model`` as a checked array, with defaults filled in."""
    require_known(f"{model.name} parameter", given, model.parameters)
    values = {}
    for name, parameter in model.parameters.items():
        value = given.get(name, parameter.default)
        if value is None:
            raise DdmxError(f"Model {model.name!r} needs a value for {name}; pass {name}=….")
        try:
            values[name] = np.asarray(value, dtype=float)
        except (TypeError, ValueError):
            raise DdmxError(f"Parameter {name} must be a number; got {value!r}.") from None
    model.check_values(values)
    return values


def require_resolved(model: Model, result: Floats) -> None:
    """Raise if the solver gave up on any element of ``result``."""
    if np.isnan(result).any():
        raise UnresolvedError(
            f"The solver cannot resolve model {model.name!r} at these parameters: the drift is too "
            "strong for the noise, or the model changes too abruptly. Use milder values."
        )


def _as_cells(values: dict[str, Floats], shape: tuple[int, ...]) -> tuple[Floats, Ints]:
    """Lay parameters out as one cell if all are scalars, and otherwise as a cell per element."""
    size = math.prod(shape)
    if all(value.size == 1 for value in values.values()):
        return np.array([[0.0], *([value.item()] for value in values.values())]), np.array([size])
    rows = np.zeros((len(values) + 1, *shape))
    for row, (name, value) in enumerate(values.items(), start=1):
        try:
            rows[row] = value
        except ValueError:
            raise DdmxError(f"Parameter {name} has shape {value.shape}, not {shape}.") from None
    return rows.reshape(len(rows), size), np.ones(size, dtype=np.int64)


def _flat(array: Floats, shape: tuple[int, ...]) -> Floats:
    full = array if array.shape == shape else np.broadcast_to(array, shape)
    return np.require(full, requirements=["C", "W"]).ravel()


def _log_probability(
    model: Model, rt: ArrayLike, response: ArrayLike, given: dict[str, Floats], cumulative: bool
) -> Floats:
    """Return the log density or the log CDF. A missing RT or response gives NaN."""
    codes = codes_of(model.n_responses).tolist()
    time, code = np.asarray(rt, dtype=float), np.asarray(response, dtype=float)
    shape = np.broadcast(time, code, *given.values()).shape
    time, code = _flat(time, shape), _flat(code, shape)
    missing = code != codes[0]
    for other in codes[1:]:
        missing &= code != other
    missing |= np.isnan(time)
    if any_missing := missing.any():
        if (wrong := code[missing & ~np.isnan(code) & ~np.isnan(time)]).size:
            valid = "+1 (upper bound) or -1 (lower)" if len(codes) == 2 else f"0 to {codes[-1]:g}"
            raise DdmxError(f"response must be {valid}; got {wrong[0]:g}.")
        time, code = np.where(missing, 0.0, time), np.where(missing, 1.0, code)
    values, counts = _as_cells(given, shape)
    low, index = np.full_like(time, -np.inf) if cumulative else time, index_of(code, len(codes))
    # Weights are unused here, and with p_outlier = 0 any finite lapse term will do.
    seen = Observations(low, time, index, weight=index, lapse=index)
    result = ObservationModel(model.solver()).pointwise(values, seen, Cells.of_sizes(counts))
    require_resolved(model, result)
    if any_missing:
        result[missing] = np.nan
    return result.reshape(shape)[()]
