"""What an estimator declares, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from ddmx.inference.design.design import Design
from ddmx.inference.design.space import Space
from ddmx.inference.results.gathering import Estimates
from ddmx.parallel import Workers


class Estimator(ABC):
    """A way from a design to estimates.

    Attributes
    ----------
    name
        The ``method`` of `ddmx.fit`.
    options
        Its own keywords of `ddmx.fit`. Each has a function of the name and the value, which returns
        the value or raises `DdmxError`.
    sampled
        Whether it yields posterior draws, in which subjects are pooled, rather than maxima.
    binned
        Whether its likelihood is of the counts in RT bins, rather than of single trials.
    criteria
        The criteria that can compare its fits. The first two are the defaults.
    seconds_per_trial
        Its cost on one core with a closed-form likelihood. It serves only to order the work and to
        choose a number of workers, so the order of magnitude is enough.
    """

    name: ClassVar[str]
    options: ClassVar[Mapping[str, Callable[[str, Any], Any]]] = {}
    sampled: ClassVar[bool] = False
    binned: ClassVar[bool] = False
    criteria: ClassVar[tuple[str, ...]] = ("aic", "bic")
    seconds_per_trial: ClassVar[float]

    @abstractmethod
    def fit(
        self, design: Design, seed: int, workers: Workers, bin_by: Sequence[str], **options: Any
    ) -> Estimates:
        """Fit a design. The same seed must give the same result on any number of workers."""

    @abstractmethod
    def wording(self, settings: Mapping[str, Any]) -> str:
        """Complete "The fit …" for a methods section, from a fit's stored settings."""

    def diagnostics_wording(self, diagnostics: Sequence[Mapping[str, float]]) -> str:
        """Return a sentence on the ``rhat``, ``ess`` and ``divergences`` of fits, or nothing."""
        return ""

    def check(self, design: Design, bin_by: Sequence[str] = ()) -> Space:
        """Refuse a design that it cannot fit, or return the space in which it would fit it."""
        return Space(design, self.sampled)

    def digest(self, design: Design, bin_by: Sequence[str] = ()) -> str:
        """Identify the observations behind its likelihood. Only fits that agree in it compare."""
        return design.scored.digest()
