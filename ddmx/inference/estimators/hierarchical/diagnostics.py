"""Whether a set of chains can be trusted."""

from dataclasses import dataclass

import numpy as np

from ddmx.arrays import Floats

GROUP_RHAT, SUBJECT_RHAT, LEAST_ESS, MOST_DIVERGENT = 1.01, 1.05, 400, 0.01
"""1.01 and 400 are the conventions of Vehtari et al. (2021). The other two are judgements: among
the many coefficients of subjects, some R-hat would pass 1.01 by chance."""


def rhat_and_ess(draws: Floats) -> Floats:
    """Return the rank-normalised R-hat and the bulk ESS over the first two axes."""
    from arviz_stats.base import array_stats

    if not draws.size:
        return np.zeros((2, *draws.shape[2:]))
    last = np.ascontiguousarray(np.moveaxis(draws, (0, 1), (-2, -1)))
    # R-hat needs two chains, so a lone one is halved.
    half = last.shape[-1] // 2
    chains = last if len(draws) > 1 else last[..., 0, : 2 * half].reshape(*last.shape[:-2], 2, half)
    return np.array([array_stats.rhat(chains), array_stats.ess(last, method="bulk")])


@dataclass(frozen=True)
class Diagnostics:
    """R-hat and ESS of the locations, the spreads, the subjects' own coefficients, the
    ``others`` of the group level (correlations and item spreads) and the item effects."""

    location: Floats
    spread: Floats
    subject: Floats
    others: Floats
    item: Floats
    divergences: int
    draws: int

    @property
    def rhat(self) -> float:
        """The largest R-hat of a group-level quantity."""
        return float(np.r_[self.location[0], self.spread[0], self.others[0]].max())

    @property
    def ess(self) -> float:
        """The smallest bulk ESS of anything."""
        parts = self.location, self.spread, self.subject, self.others, self.item
        return float(np.concatenate([part[1].ravel() for part in parts]).min())

    @property
    def failure(self) -> str:
        """What is wrong, or nothing."""
        subject, item = (part[0].max(initial=1.0) for part in (self.subject, self.item))
        faults = {
            f"group R-hat {self.rhat:.3f} is above {GROUP_RHAT}": not self.rhat <= GROUP_RHAT,
            f"a subject's R-hat {subject:.3f} is above {SUBJECT_RHAT}": not subject <= SUBJECT_RHAT,
            f"an item's R-hat {item:.3f} is above {SUBJECT_RHAT}": not item <= SUBJECT_RHAT,
            f"ESS {self.ess:.0f} is below {LEAST_ESS}": not self.ess >= LEAST_ESS,
            f"{self.divergences} divergences": self.divergences > MOST_DIVERGENT * self.draws,
        }
        found = ", ".join(text for text, present in faults.items() if present)
        return found and f"{found}; use more draws or a simpler model"
