"""What every estimator reports of a model, beside its own results."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ddmx.arrays import Floats
from ddmx.data.conditions import as_array
from ddmx.inference.design.space import Space
from ddmx.inference.estimators.cautions import Cautions
from ddmx.inference.results.gathering import Estimates
from ddmx.names import SAMPLER_COLUMNS


def report(
    space: Space,
    variables: Mapping[str, Any],
    failures: list[str],
    cautions: Cautions,
    detail: xr.DataTree,
) -> Estimates:
    """Add the counts and each subject's status. An empty failure means that a fit converged."""
    n_shared = int(space.shared.sum())
    remarks = zip(failures, cautions.by_subject, strict=True)
    status = ["; ".join(filter(None, [failure, *others])) for failure, others in remarks]
    common = {
        "n_params": space.own.sum(axis=1) + n_shared / len(space.subjects),
        "n_trials": space.n_trials,
        "converged": np.array([not failure for failure in failures]),
        "status": np.array([text or "ok" for text in status]),
        "n_shared": n_shared,
        **dict.fromkeys(SAMPLER_COLUMNS, np.nan),
    }
    return Estimates(space.conditions, {**variables, **common}, detail, cautions.warnings)


def coefficient_table(space: Space, solution: Floats, se: Floats) -> xr.Dataset:
    """Return the coefficients with their parameters, links and whether they are shared.

    ``solution`` is complete even where the trials leave a coefficient open, and is what the stored
    encoding is applied to.
    """
    design = space.design
    owners = [name for name, term in design.terms.items() for _ in term.names]
    coords = {
        "subject": as_array(design.subjects),
        "coefficient": np.array(design.names, dtype=str),
        "parameter": ("coefficient", np.array(owners, dtype=str)),
        "link": ("coefficient", np.array([design.terms[n].link.name for n in owners], dtype=str)),
        "shared": ("coefficient", ~(space.makes_up & ~space.shared).any(axis=1)),
    }
    arrays = {"coef": solution, "coef_se": se, "solution": solution}
    variables = {name: (("subject", "coefficient"), array) for name, array in arrays.items()}
    return xr.Dataset({**variables, "outlier_window": ("subject", design.windows)}, coords)
