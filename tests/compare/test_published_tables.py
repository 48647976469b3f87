"""Tables 5 and 6 of Hoxha et al. (2022), from the authors' fitted values."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ddmx import compare
from ddmx.data import fetch, read_table

LOSSES = {"nll": "LogLoss", "bic": "BIC", "performance": "Performance Loss"}


@pytest.fixture(scope="module")
def parameters(published):
    table = read_table(fetch("hoxha2022/fitting_binary_classification"))
    table = table[~table["Subject"].isin([6, 11, 22])]
    rows = pd.concat([table.assign(z=table[f"z{i}"], v=table[f"v{i}"]) for i in (0, 1)])
    return rows[["a", "k", "z", "b", "v", "x0", "sz"]]


@pytest.mark.parametrize(
    ("rule", "judges"),
    [("none", []), ("ddm_loss_only", ["DDM"]), ("either_loss", ["DDM", "nlDDM"])],
)
def test_paired_tests(published, reference, rule, judges):
    table = read_table(fetch("hoxha2022/performance_assessment"))
    if judges:
        losses = table[[f"LogLoss ({model})" for model in judges]].to_xarray().to_dataarray()
        table = table[compare.keep_fits(losses, dim="index").values]
    rows = reference("hoxha_table5.csv").set_index(["rule", "measure"])
    for measure, name in LOSSES.items():
        found = compare.paired_test(table[f"{name} (DDM)"], table[f"{name} (nlDDM)"])
        found = found.drop_vars("pvalue_bonferroni").to_dataarray()
        assert_allclose(found, rows.loc[rule, measure].to_numpy(), rtol=1e-10)


def test_correlation_matrix(parameters, reference):
    found = compare.correlation_matrix(parameters)
    for row in reference("hoxha_correlations.csv").itertuples():
        pair = found.sel(x=row.x, y=row.y)
        assert_allclose([pair["r"], pair["pvalue"]], [row.r_44, row.p_44], rtol=1e-9)


@pytest.mark.parametrize(
    ("rotation", "options", "error"),
    [
        ("none", {"rotation": "none"}, 1e-12),
        ("varimax_psych_default", {"tolerance": 1e-5}, 1e-12),
        ("varimax_converged", {}, 1e-6),
    ],
)
def test_loadings(parameters, reference, rotation, options, error):
    table = reference("hoxha_pca_loadings.csv")
    expected = table[table["rotation"] == rotation]
    found = compare.pca(parameters, **options).sel(variable=list(expected["variable"]))
    assert_allclose(found["loading"], expected[["pc1", "pc2", "pc3"]], atol=error, rtol=0)
    assert_allclose(found["uniqueness"], expected["uniqueness"], atol=1e-12)


def test_variance(parameters, reference):
    expected, found = (
        reference("hoxha_pca_eigenvalues.csv"),
        compare.pca(parameters, tolerance=1e-5),
    )
    assert_allclose(found["eigenvalue"], expected["eigenvalue"])
    assert_allclose(found["variance_share"], expected["varimax_share"].dropna())
