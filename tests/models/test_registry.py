import inspect
import math
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import ddmx
from ddmx import DdmxError, Diffusion, Parameter
from ddmx.models import registry
from ddmx.models.code.fingerprint import fingerprint
from ddmx.models.inspection import checks

SOURCE = """
import numpy as np
import ddmx

POWER = 3
TABLE = np.array([1.0, 2.0])

def bend(x):
    return x**POWER * TABLE[0]

@ddmx.register("bent")
class Bent(ddmx.Diffusion):
    v = ddmx.Parameter(bounds=(-10, 10), signed=True)

    def drift(self, x, t, p):
        return p.v - bend(x)
"""


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_MODELS", dict(registry._MODELS))


def define(**members):
    members = {"v": Parameter((-5, 5)), "drift": lambda self, x, t, p: p.v} | members
    return ddmx.register("trial_model")(type("Trial", (Diffusion,), members))


def run(source, module="__main__"):
    exec(source, {"__name__": module})
    return registry.model_fingerprint(ddmx.get_model("bent"))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"drift": Diffusion.drift}, "has no drift"),
        ({"drift": lambda self, x, t, p: np.zeros(7)}, r"returned shape \(7,\)"),
        ({"drift": lambda self, x, t, p: x.ravel()}, "returned shape"),
        ({"drift": lambda self, x, t, p: None}, "must return real numbers"),
        ({"drift": lambda self, x, t, p: np.sqrt(x)}, "gives nan at x=-"),
        ({"drift": lambda self, x, t, p: p.v if x > 0 else 0}, "np.where for if"),
        ({"drift": lambda self, x, t, p: p.v if p.v > 0 else 0}, "np.where for if"),
        ({"drift": lambda self, x, t, p: math.exp(t)}, "np.exp for math.exp"),
        ({"drift": lambda self, x, t, p: p.vv}, "undeclared parameter.*Did you mean 'v'"),
        ({"drift": lambda self, x, p: p.v}, "positional arguments"),
        ({"drift": lambda self, x, t, p: np.add(x, 1, out=x)}, "read-only"),
        ({"diffusion": lambda self, x, t, p: x}, "finite and positive"),
        ({"bound": lambda self, t, p: -p.a}, "finite and apart"),
        ({"noise": 0.3}, "overwrites the parameter noise"),
        ({"gain": Parameter((0, 1), default=2)}, "must be between 0 and 1"),
        *[
            ({name: Parameter((0, 1))}, f"parameter called '{name}'")
            for name in ("deadline", "p_outlier", "bound", "loglik", "v_se", "seed", "_hidden")
        ],
    ],
)
def test_a_faulty_model_is_refused(members, message):
    with pytest.raises(DdmxError, match=message):
        define(**members)
    assert "trial_model" not in ddmx.list_models()


def test_register_needs_a_plain_name_and_a_diffusion():
    with pytest.raises(DdmxError, match="needs a name"):
        ddmx.register(Diffusion)
    with pytest.raises(DdmxError, match="only letters"):
        ddmx.register("a/b")
    with pytest.raises(DdmxError, match=r"subclass of ddmx\.Diffusion"):
        ddmx.register("plain")(dict)
    with pytest.raises(DdmxError, match="already named 'ou'"):
        ddmx.register("leaky")(type(ddmx.get_model("ou")))


def test_no_parameter_can_take_a_name_that_specs_or_results_use():
    fits = ddmx.fit(
        ddmx.get_model("ddm").simulate(200, seed=0, v=1, a=1.5, t0=0.3), "ddm", "gsquare"
    )
    used = {*inspect.signature(ddmx.Spec).parameters, *fits.variables, *fits.children}
    base = type(ddmx.get_model("ddm"))
    for name in used - {*base.parameters}:
        with pytest.raises(DdmxError, match="cannot have a parameter called"):
            checks.check_model("taken", type("Taken", (base,), {name: ddmx.Parameter((0, 1))}))


def test_a_name_belongs_to_one_definition(tmp_path):
    with pytest.raises(DdmxError, match=r"'ddm' is taken by ddmx\.models\.ddm\.DDM"):
        run(SOURCE.replace('"bent"', '"ddm"'))
    first = run(SOURCE)
    assert run(SOURCE.replace("p.v -", "p.v +")) != first
    with pytest.raises(DdmxError, match="is taken"):
        run(SOURCE.replace("class Bent", "class Other"))
    with pytest.raises(DdmxError, match="is taken"):
        run(SOURCE, module="elsewhere")


def test_an_edited_file_reloads_under_any_module_name(tmp_path):
    file = tmp_path / "plugin.py"
    for power in (3, 5):
        file.write_text(SOURCE.replace("POWER = 3", f"POWER = {power}"))
        runpy.run_path(str(file), run_name=f"plugin_{power}")
    assert type(ddmx.get_model("bent")).__module__ == "plugin_5"


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("POWER = 3", "POWER = 5", False),
        ("[1.0, 2.0]", "[1.5, 2.0]", False),
        ("x**POWER *", "x**POWER /", False),
        ("(-10, 10)", "(-9, 10)", False),
        ("POWER = 3", "# A comment.\nUNUSED = 1\nPOWER = 3", True),
    ],
)
def test_fingerprint_follows_what_the_model_uses(old, new, same):
    assert (run(SOURCE) == run(SOURCE.replace(old, new))) == same


def test_a_new_process_finds_entry_points_without_loading_numba(tmp_path):
    (tmp_path / "lab_models.py").write_text(SOURCE)
    info = tmp_path / "lab_models-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: lab-models\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ddmx.models]\nbent = lab_models\n")
    script = """
        import sys, ddmx
        from ddmx.models.code.fingerprint import fingerprint
        from ddmx.models.registry import plugin_models
        print(*(fingerprint(ddmx.get_model(name), plugin_models()) for name in ("bent", "ou")))
        assert "numba" not in sys.modules
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    bent = run(SOURCE)
    built_in = fingerprint(ddmx.get_model("ou"), registry.plugin_models())
    assert printed.stdout.split() == [bent, built_in]
