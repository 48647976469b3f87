"""The one list of estimators."""

from collections.abc import Iterable, Mapping
from typing import Any

from ddmx.errors import DdmxError, require_known, unknown
from ddmx.inference.estimators.base import Estimator
from ddmx.inference.estimators.gsquare import GSquare
from ddmx.inference.estimators.hierarchical.estimator import Hierarchical
from ddmx.inference.estimators.point import MaximumLikelihood

_BUILT_IN: list[Estimator] = [MaximumLikelihood(), GSquare(), Hierarchical()]
_ESTIMATORS = {one.name: one for one in _BUILT_IN}


def register_estimator(estimator: Estimator) -> None:
    """Make an estimator available to `ddmx.fit`, in this process, or replace its earlier self."""
    if type(_ESTIMATORS.get(estimator.name, estimator)).__name__ != type(estimator).__name__:
        raise DdmxError(f"The method name {estimator.name!r} is taken. Choose another.")
    _ESTIMATORS[estimator.name] = estimator


def get_estimator(name: str) -> Estimator:
    """Return the estimator that ``method=name`` stands for."""
    require_known("method", [name], list_estimators())
    return _ESTIMATORS[name]


def list_estimators() -> list[str]:
    """Return the names of all estimators."""
    return list(_ESTIMATORS)


def check_options(
    method: str, options: Mapping[str, Any], others: Iterable[str] = ()
) -> dict[str, Any]:
    """Return an estimator's options as checked, less those that are None.

    ``others`` are the caller's own keywords, to suggest for a misspelt one.
    """
    own, checked = get_estimator(method).options, {}
    for name, value in options.items():
        takers = [f"method={one.name!r}" for one in _ESTIMATORS.values() if name in one.options]
        if not takers:
            every = dict.fromkeys(option for one in _ESTIMATORS.values() for option in one.options)
            raise unknown("option", name, [*others, *every])
        if value is not None:
            if name not in own:
                raise DdmxError(f"{name} applies only to {' or '.join(takers)}.")
            checked[name] = own[name](name, value)
    return checked
