"""The names that ddmx uses beside those of parameters, and that no parameter may therefore take."""

SPEC_OPTIONS = (
    *("coding", "outlier_window", "rt_resolution", "deadline", "sparse_cells", "rt_range"),
    *("conditions", "allow_outcome", "population", "correlation_shape"),
)
SAMPLER_COLUMNS = ("dic", "p_dic", "rhat", "ess", "divergences")
IN_RESULTS = (
    *("model", "models", "trials", "loglik", "n_params", "n_trials", "n_shared", "converged"),
    *("status", "g_squared", "method", "observations", "pooled_in", *SAMPLER_COLUMNS),
)
DIMENSIONS = ("subject", "condition", "coefficient", "chain", "draw", "item", "item_term")
IN_DETAILS = ("coef", "group_mean", "group_sd", "group_cov", "item_effect", "item_sd", *DIMENSIONS)
ARGUMENTS = ("p_outlier", "self", "rt", "response", "n", "seed", "x", "t", "parameters")
RESERVED = frozenset((*SPEC_OPTIONS, *IN_RESULTS, *IN_DETAILS, *ARGUMENTS))
SUFFIXES = ("_se", "_lower", "_upper", "_at_limit", "_group", "_condition")
"""What results append to a parameter's name."""
