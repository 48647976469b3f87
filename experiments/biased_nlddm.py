"""The nl-DDM with a drift bias, so that history can act on it as it does on the DDM."""

from typing import Any

from numpy.typing import ArrayLike

import ddmx
from ddmx.arrays import Floats
from ddmx.models.ddm import ConstantDrift
from ddmx.models.nlddm import NonlinearDDM


@ddmx.register("biased_nlddm")
class BiasedNonlinearDDM(NonlinearDDM):
    """The nl-DDM's drift plus a constant that does not follow the stimulus."""

    v_bias = ConstantDrift.v_bias

    def drift(self, x: Floats, t: Floats, p: Any) -> ArrayLike:
        return super().drift(x, t, p) + p.v_bias
