import json

import pytest

import ddmx
from ddmx import DdmxError
from ddmx.models.ddm import DDM
from ddmx.models.inspection.signature import require_same, signature

SOURCE = """
import numpy as np
from ddmx import Diffusion, Parameter

def pulse(t):
    return (t > 0.2) & (t < 0.3)

class Mine(Diffusion):
    name = "mine"
    v = Parameter((-10, 10), signed=True)
    leak = Parameter((0, 4), default=0)
    scale = 1.0

    def drift(self, x, t, p):
        return self.scale * p.v * (1 + pulse(t)) - p.leak * x

    def diffusion(self, x, t, p):
        return p.noise * np.sqrt(40 - t)

    def upper_bound(self, t, p):
        return p.a / 2 * np.exp(-t / 9)
"""
V, LEAK = (line + "\n" for line in SOURCE.splitlines() if "= Parameter" in line)


def build(*edits):
    source, namespace = SOURCE, {"__name__": "mine"}
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    exec(source, namespace)
    return namespace["Mine"]()


def stored(model):
    return json.loads(json.dumps(signature(model), allow_nan=False, sort_keys=True))


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (("t < 0.3", "t < 0.32"), r"drift\(\) gives .* t=0\.3"),
        (("p.leak * x", "p.leak * x**3"), "drift"),
        (("scale = 1.0", "scale = 1.0001"), "drift"),
        (("* p.v *", "* np.clip(p.v, -5, 5) *"), "drift"),
        (("p.leak * x", "p.leak * x * (t > 0.002)"), "drift"),
        (("p.leak * x", "p.leak * x * (t < 30)"), "drift"),
        (("40 - t", "np.abs(40 - t)"), "diffusion.* where it gave nan"),
        (("p.noise *", ""), "diffusion"),
        (("t / 9", "t / 8"), "upper_bound"),
        (("def upper_bound", "def bound"), "lower_bound"),
        (("pulse(t))", "missing(t))"), "NameError"),
        ((", signed=True", ""), "v is no longer signed"),
        (("default=0", "default=0, signed=True"), "leak is now signed"),
        ((V + LEAK, LEAK + V), "in the order .*leak, v"),
        (("leak", "decay"), "lacks the parameter leak"),
        ((V, V + "    w = Parameter((0, 1))\n"), "new parameter w without a default"),
        ((V, V + "    w = Parameter((0, 1), default=1)\n", "* x", "* x + p.w"), "drift"),
    ],
)
def test_another_model_is_refused(edits, message):
    with pytest.raises(DdmxError, match=f"'mine' is not the model.*{message}.*fit again"):
        require_same(build(*edits), stored(build()))


@pytest.mark.parametrize(
    "edits",
    [
        ("(-10, 10)", "(0, 3), typical=(1, 2), doc='drift'"),
        ("default=0", "default=1"),
        ("np.exp(-t / 9)", "np.e ** (-t / 3 / 3)  # The same."),
        (V, V + "    w = Parameter((0, 1), default=0)\n", "* x", "* x + p.w * t"),
    ],
)
def test_the_same_dynamics_are_accepted(edits):
    assert require_same(build(*edits), stored(build())) is None


def test_a_subclass_or_an_instance_does_not_pass_for_the_registered_model():
    doubled = type("Doubled", (DDM,), {"drift": lambda self, x, t, p: 2 * p.v + p.v_bias})
    with pytest.raises(DdmxError, match="'ddm' is not the model"):
        require_same(ddmx.get_model(doubled.name), stored(doubled()))
    other = build()
    other.scale = 2
    with pytest.raises(DdmxError, match="drift"):
        require_same(build(), stored(other))


@pytest.mark.parametrize("name", ddmx.list_models())
def test_each_built_in_model_matches_itself_alone(name):
    record = stored(ddmx.get_model(name))
    require_same(ddmx.get_model(name), record)
    assert len(json.dumps(record)) < 8000
    for other in set(ddmx.list_models()) - {name}:
        with pytest.raises(DdmxError, match="is not the model"):
            require_same(ddmx.get_model(other), record)
