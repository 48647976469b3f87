"""What analyses require of a study's fits."""

from collections.abc import Callable, Iterable

from ddmx.errors import DdmxError, require_known
from ddmx.experiments.study import Study
from ddmx.experiments.units import Key
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.registry import get_estimator, list_estimators

Suits = Callable[[Estimator], bool]
SHRUNKEN = (
    "Estimates from hierarchical fits were tested as if they were data. Shrinkage biases such "
    "correlations, and their tests can find links that are not there."
)
"""What a report says wherever an analysis has ``procedure = "shrunken"``."""


def require_comparable(study: Study, suits: Suits = lambda _: True, least: int = 1) -> None:
    """Raise unless each data set has enough models, alike in rows and in a suitable estimator."""
    for data in study.data:
        used = {study.estimator(data, model).method for model in study.models(data)}
        if len(used) > 1 or len(study.same_rows(data)) > 1:
            raise DdmxError(
                f"The models of {data} differ in their estimator or row filter, so they cannot be "
                "compared. Give this analysis `models` that are alike."
            )
        if not all(suits(get_estimator(method)) for method in used):
            raise DdmxError(
                f"It needs the estimator {_suitable(suits)}, but the models of {data} use "
                f"{used.pop()}. Change the estimator, or give this analysis other `models`."
            )
        if len(study.models(data)) < least:
            raise DdmxError(f"It needs {least} models of {data}. Add one, or give it other `data`.")


def sampled(study: Study) -> Study:
    """Return the part of a study that has posterior draws, or raise if there is none."""
    keys = [key for key in study if study.estimator(*key).registered.sampled]
    if not keys:
        raise DdmxError(f"It needs a model with the estimator {_suitable(lambda e: e.sampled)}.")
    return study.only(keys)


def require_estimated(study: Study, parameters: Iterable[str] | None) -> None:
    """Raise unless some fit estimates each of these parameters."""
    known = dict.fromkeys(name for unit in study.units.values() for name in unit.estimated)
    require_known("estimated parameter", parameters or (), known)


def fits_that_shift(study: Study, parameters: list[str], column: str) -> list[Key]:
    """Return the fits in which all these parameters depend on ``column``, or raise if none."""
    keys = []
    for key in study:
        spec = study.spec(*key)
        if all(name in spec.roles and column in spec.columns_of(name) for name in parameters):
            keys.append(key)
    if not keys:
        raise DdmxError(
            f"No model lets {' and '.join(parameters)} depend on {column}. Add one with a formula "
            f"such as '~ {column}', or choose other `parameters`."
        )
    return keys


def _suitable(suits: Suits) -> str:
    return " or ".join(name for name in list_estimators() if suits(get_estimator(name)))
