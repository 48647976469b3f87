"""Statistics beside pingouin"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import ddmx
from benchmarks.harness import Row, peer, study, timed
from ddmx import compare

Call = Callable[[], Any]


def rows() -> Iterator[Row]:
    pingouin = peer("pingouin")
    for n in (24, 240):
        for task, (ours, theirs) in _cases(pingouin, n).items():
            seconds, value = timed(ours, 0.1)
            row = Row(f"{task}, {n} subjects", seconds)
            if pingouin and theirs:
                row.peer, (row.peer_seconds, expected) = "pingouin", timed(theirs, 0.1)
                row.error = float(np.max(np.abs(np.asarray(value) - expected)))
            yield row


def _cases(pg: Any, n: int) -> dict[str, tuple[Call, Call | None]]:
    """Return pairs of calls that give the same number; the error is their difference."""
    table = pd.DataFrame(
        np.random.default_rng(n).normal(size=(n, 7)).cumsum(axis=1), columns=[*"xyzabcd"]
    )
    x, y, z = (table[name].to_numpy() for name in "xyz")
    frame = study(n, 100).assign(group=lambda f: f["subject"] % 2)
    trials = ddmx.read_trials(frame)
    design = {"within": "stimulus", "between": "group"}
    return {
        "Pearson r with interval": (
            lambda: compare.correlate(x, y)["r"],
            lambda: pg.corr(x, y)["r"].item(),
        ),
        "Partial correlation": (
            lambda: compare.correlate(x, y, given=z)["r"],
            lambda: pg.partial_corr(table, "x", "y", "z")["r"].item(),
        ),
        "Correlation matrix with p-values": (
            lambda: compare.correlation_matrix(table)["r"].values[0, 1],
            lambda: pg.pairwise_corr(table)["r"].iloc[0],
        ),
        "Paired t-test": (
            lambda: compare.paired_test(x, y)["statistic"],
            lambda: pg.ttest(x, y, paired=True)["T"].item(),
        ),
        "JZS Bayes factor": (
            lambda: compare.log_bayes_factor(0.4, n),
            lambda: np.log(pg.bayesfactor_pearson(0.4, n, method="wetzels")),
        ),
        "Mixed ANOVA from trials": (
            lambda: np.sort(ddmx.behavior.mixed_anova(trials, "mean_rt", **design)["F"]),
            lambda: np.sort(pg.mixed_anova(frame, dv="rt", subject="subject", **design)["F"]),
        ),
        "Steiger's test": (lambda: compare.steiger(0.8, 0.1, -0.2, n), None),
        "PCA with varimax": (lambda: compare.pca(table), None),
    }
