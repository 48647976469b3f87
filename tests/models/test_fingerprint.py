"""A fingerprint changes with any code that can run, and with nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ddmx
from ddmx.models.code import libraries
from ddmx.models.code.fingerprint import fingerprint
from ddmx.models.code.imports import forget_edited, from_source

STYLES = [
    "import kit.shapes\ndef job(): return kit.shapes.gain()",
    "import kit.shapes as s\ndef job(): return s.gain()",
    "from kit import shapes\ndef job(): return getattr(shapes, 'ga' + 'in')()",
    "from kit.shapes import *\ndef job(): return gain()",
    "import kit.shapes\ndef job(part='shapes'): return getattr(kit, part).gain()",
    "def job():\n from kit.shapes import gain\n return gain()",
    "def job():\n from kit import shapes\n return shapes.gain()",
    "def job():\n import kit.shapes\n return kit.shapes.gain()",
    "import importlib\ndef job(): return importlib.import_module('kit.shapes').gain()",
    "from importlib import import_module as m\ndef job(n='shapes'): return m(f'kit.{n}').gain()",
    "from kit.shapes import gain\ndef job(): return globals()['gain']()",
    "import types, kit.shapes\nn = types.SimpleNamespace(f=kit.shapes.gain)\njob = lambda: n.f()",
    "import functools, kit.shapes\njob = functools.cache(functools.partial(kit.shapes.gain))",
    "import functools, kit.shapes\nf = functools.singledispatch(lambda x: kit.shapes.gain())\n"
    "job = lambda: f(1)",
    "import threading, kit.shapes\nclass A:\n lock = threading.Lock()\n"
    " def f(self): return kit.shapes.gain()\njob = A().f",
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield tmp_path
    for name in [name for name in sys.modules if name.partition(".")[0] == "kit"]:
        del sys.modules[name]


def load(source):
    forget_edited()
    with from_source():
        exec(source, namespace := {"__name__": "plugin"})
    return namespace["job"]


@pytest.mark.parametrize("style", STYLES)
def test_an_import_counts_in_any_style_and_at_any_depth(folder, style):
    (kit := folder / "kit").mkdir()
    (kit / "__init__.py").touch()
    (kit / "shapes.py").write_text("def gain():\n from .deep import GAIN\n return GAIN")
    digests = []
    for gain, comment in ((1, "a"), (4, "a"), (4, "b")):
        (kit / "deep.py").write_text(f"GAIN = {gain}  # {comment}")
        os.utime(kit / "deep.py", (1e9, 1e9))
        digests.append(fingerprint(job := load(style)))
        assert job() == gain
        assert fingerprint(job) == digests[-1]
    assert digests[0] != digests[1] == digests[2]


def test_an_attribute_is_not_taken_for_a_global_of_its_name():
    first, second = (load(f"a = {a}\ndef job(p): return p.a") for a in (1, 2))
    assert fingerprint(first) == fingerprint(second)


def test_a_scipy_distribution_counts_by_its_parameters():
    source = "from scipy import stats\nbell = stats.norm(0, 1)\ndef job(): return bell.pdf(0)"
    first = fingerprint(load(source))
    np.random.random()  # noqa: NPY002
    assert first == fingerprint(load(source)) != fingerprint(load(source.replace("1", "2")))


def test_an_installed_package_counts_by_its_source(folder, monkeypatch):
    (site := folder / "site-packages").mkdir()
    monkeypatch.syspath_prepend(site)
    digests = []
    for gain in (1, 1, 2):
        (site / "kit.py").write_text(f"GAIN = {gain}")
        libraries._source_digest.cache_clear()
        digests.append(fingerprint(load("def job():\n import kit\n return kit.GAIN")))
    assert digests[0] == digests[1] != digests[2]
    assert "kit" not in sys.modules


def test_the_environment_follows_the_source_of_ddmx_wherever_it_lies(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(ddmx.__file__).parent, tmp_path / "ddmx", ignore=ignore)

    def environment():
        script = "from ddmx.models.code.libraries import environment; print(environment())"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert environment().strip() == libraries.environment()
    with (tmp_path / "ddmx/errors.py").open("a") as file:
        file.write("EDITED = True\n")
    assert environment().strip() != libraries.environment()
    assert all(f", {name} " in libraries.environment() for name in libraries.NUMERICAL)


def test_an_installed_model_counts_by_its_code_and_state_but_not_its_name(folder, monkeypatch):
    (site := folder / "site-packages").mkdir()
    monkeypatch.syspath_prepend(site)

    def digest(gain, comment="", **state):
        (site / "kit.py").write_text(
            f"import ddmx\nclass job(ddmx.Diffusion):  # {comment}\n name = {comment!r}\n"
            f" def drift(self, x, t, p): return {gain}"
        )
        sys.modules.pop("kit", None)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        vars(model := load("from kit import job")()).update(state)
        return fingerprint(model)

    assert digest(1) == digest(1, "other") != digest(2)
    assert digest(1, a=1, b=2) == digest(1, b=2, a=1) != digest(1, a=2, b=2)
