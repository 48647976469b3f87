"""Formulas give formulaic's own design matrices, without any of their text being run."""

import builtins
import json
from dataclasses import asdict

import formulaic
import numpy as np
import pandas as pd
import pytest

import ddmx
from ddmx.inference.formulas.formula import Formula

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RNG.uniform(1, 5, 60),
        "pupil size": RNG.normal(size=60),
        "dose": RNG.choice(["high", "low", "mid"], 60),
        "side": RNG.choice([-1.0, 1.0], 60),
    }
)
FORMULAS = [
    "~ dose * x",
    "~ 0 + dose:C(side)",
    "~ C(dose, Sum) + C(side, Treatment(1))",
    "~ C(dose, Poly, levels=['low', 'mid', 'high']):side",
    "~ poly(x, 3) + bs(`pupil size`, df=4)",
    "~ scale(x) + center(`pupil size`) + log(x + 1)",
    "~ I(x**2 / 3 - 1) + I((x > 2) & (dose == 'low')) + {-x % 2}",
    "~ C(x > 3) + poly(x, 2, raw=True)",
]


@pytest.mark.parametrize("text", FORMULAS)
def test_a_stored_formula_gives_formulaics_matrix_on_any_rows(text, monkeypatch):
    expected = formulaic.model_matrix(text, FRAME)
    monkeypatch.setattr(builtins, "eval", None)
    formula = Formula(**json.loads(json.dumps(asdict(Formula.learn(text, FRAME)))))
    for rows in (slice(None), slice(5, 7)):
        matrix, names = formula.matrix(formula.variables(FRAME[rows]))
        assert names == list(expected.columns)
        np.testing.assert_allclose(matrix, expected.to_numpy(float)[rows], atol=1e-12)


def test_a_quote_inside_backticks_runs_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """~ I(`a"` + "` + open('marker', 'w').write('') + `" + `"b`)"""
    frame = pd.DataFrame(1.0, range(4), ['a"', '"b', 'a"` + "', '" + `"b'])
    with pytest.raises(ddmx.DdmxError):
        Formula.learn(text, frame)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("~ I(x^2)", r"Write \*\*"),
        ("~ scale(x, _state=1)", "may hold"),
        ("~ log(x, x)", "takes a column"),
        ("~ I(dose * 1000000000000)", "not a number"),
        ("~ I(x * 9**9**9)", "not finite"),
        ("~ poly(x, 20000)", "limit"),
        ("~ x + I(2)", "uses no column"),
        ("~ C(dose, levels=['low', 'mid'])", "'high', which is not among"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(text, message):
    with pytest.raises(ddmx.DdmxError, match=message):
        Formula.learn(text, FRAME).variables(FRAME)
