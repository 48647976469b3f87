"""Priors of the hierarchical model."""

from dataclasses import dataclass, fields
from math import isfinite

from ddmx.errors import DdmxError


@dataclass(frozen=True)
class Prior:
    """The priors of one parameter, on its link scale. What is left out keeps its default.

    A subject's coefficient is normal around a group mean, with an SD between subjects.

    Parameters
    ----------
    mean, sd
        The normal prior on the group mean of the value at average levels and covariates, or of
        each level in a formula without an intercept.
    spread
        The scale of the half-normal prior on its SD between subjects.
    effect_sd, effect_spread
        The same for a slope, per unit of its column, and for the difference between any two
        levels. Effects centre on zero.
    pool_spread
        Whether the levels of a formula without an intercept share one SD, as in HDDM.
    item_spread
        The scale of the half-normal prior on the SD between items, for a term ``(1 | item)``.
    """

    mean: float | None = None
    sd: float | None = None
    spread: float | None = None
    effect_sd: float | None = None
    effect_spread: float | None = None
    pool_spread: bool = False
    item_spread: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None or field.name == "pool_spread":
                continue
            need = "finite" if field.name == "mean" else "positive"
            number = isinstance(value, int | float) and isfinite(value)
            if not number or (need == "positive" and value <= 0):
                raise DdmxError(f"A prior's {field.name} must be a {need} number; got {value!r}.")
