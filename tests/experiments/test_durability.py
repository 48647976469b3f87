import errno
import os
import py_compile
import random
import signal
import sys
import time
from contextlib import closing
from unittest.mock import Mock

import pandas as pd
import psutil
import pytest
import xarray as xr

import ddmx
from ddmx.experiments import load_experiment, run
from ddmx.experiments.output.folder import open_folder
from ddmx.experiments.running import executors, store
from ddmx.experiments.schema.plugins import load_plugin
from ddmx.experiments.units import Unit

MODELS = """
[models.plain]
model = "ddm"
[models.biased]
model = "ddm"
z = "free"
[models.staged]
model = "ddm"
t0 = { fit = "biased" }
[[analyses]]
kind = "estimates"
"""
PLUGIN = """
import ddmx

@ddmx.register("scaled")
class Scaled(ddmx.Diffusion):
    v = ddmx.Parameter(bounds=(-10, 10), signed=True)

    def drift(self, x, t, p):
        return 1 * p.v
"""
posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def refitted(path):
    outcome = run(path, path.parent / "out", n_jobs=1, quiet=True)
    assert outcome.ok
    return {model for _, model in outcome.computed}


def test_an_edit_refits_only_what_it_touches(study_file, tmp_path, monkeypatch):
    everything = {"plain", "biased", "staged"}
    assert refitted(study_file(MODELS)) == everything
    assert refitted(study_file(MODELS + 'name = "renamed"')) == set()
    assert not (tmp_path / "out/tables/estimates.csv").exists()
    assert refitted(study_file(MODELS.replace('"free"', "0.45"))) == {"biased", "staged"}
    assert refitted(study_file(MODELS, "seed = 5")) == everything
    assert refitted(study_file("keep = {rt = {lt = 2}}" + MODELS)) == everything
    monkeypatch.setattr(ddmx, "__version__", "99")
    assert refitted(study_file(MODELS)) == everything
    monkeypatch.setattr(store, "environment", lambda: "another source")
    assert refitted(study_file(MODELS)) == everything


def test_editing_a_plugin_refits_only_its_model(study_file, tmp_path):
    body = 'keep = {subject = 1}\n[models.plain]\nmodel = "ddm"\n[models.own]\nmodel = "scaled"'
    path, plugin = study_file(body, 'plugins = ["mine.py"]'), tmp_path / "mine.py"
    plugin.write_text(PLUGIN)
    assert refitted(path) == {"plain", "own"}
    assert refitted(path) == set()
    plugin.write_text(PLUGIN.replace("1 * p.v", "2 * p.v"))
    assert refitted(path) == {"own"}
    drift = ddmx.load(tmp_path / "out/results.nc")["v"]
    assert 2 * drift.sel(model="own").item() == pytest.approx(drift.sel(model="plain").item(), 0.02)


HELPED = """
import functools
import pandas as pd
import ddmx
import lab.shapes
from ddmx.experiments import Analysis, Table, register_analysis

@functools.cache
def unit():
    return 1.0

@ddmx.register("scaled")
class Scaled(ddmx.Diffusion):
    v = ddmx.Parameter(bounds=(-10, 10), signed=True)

    @functools.cached_property
    def one(self):
        return unit()

    def drift(self, x, t, p):
        return self.one * lab.shapes.gain() * p.v

def imported():
    from lab.shapes import gain
    return pd.DataFrame({"gain": [gain()]})

def by_name(name):
    p = type("Values", (), {"v": 1.0})
    return pd.DataFrame({"gain": [ddmx.get_model(name).drift(0, 0, p)]})

@register_analysis("gains")
class Gains(Analysis):
    uses_fits = False

    def run(self, study):
        tables = study.map(imported, [()]) + study.map(by_name, [("scaled",)])
        yield Table("Gains", pd.concat(tables))
"""
HELPED_MODELS = """
keep = {subject = 1}
[models.plain]
model = "ddm"
[models.own]
model = "scaled"
[[analyses]]
kind = "gains"
"""


@pytest.fixture
def helped(study_file, tmp_path, monkeypatch):
    """A study whose plug-in reads a gain two imports away, and a function that edits the gain."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/__init__.py").touch()
    (tmp_path / "lab/shapes.py").write_text("from lab_gain import GAIN\ndef gain(): return GAIN")
    (tmp_path / "mine.py").write_text(HELPED)

    def set_gain(gain):
        (tmp_path / "lab_gain.py").write_text(f"GAIN = {gain}")
        os.utime(tmp_path / "lab_gain.py", (1e9, 1e9))

    set_gain(1)
    yield study_file(HELPED_MODELS, 'plugins = ["mine.py"]'), set_gain
    for name in ("lab", "lab.shapes", "lab_gain"):
        sys.modules.pop(name, None)


def assert_gain(out, gain):
    drift = ddmx.load(out / "results.nc")["v"]
    assert (drift.sel(model="plain") / drift.sel(model="own")).item() == pytest.approx(gain, 0.02)
    assert list(pd.read_csv(out / "tables/gains.csv")["gain"]) == [gain, gain]


def test_an_edited_import_is_noticed_in_this_process_and_the_next(helped, tmp_path, start_module):
    path, set_gain = helped
    py_compile.compile(tmp_path / "lab_gain.py")
    assert refitted(path) == {"plain", "own"}
    assert_gain(tmp_path / "out", 1)
    set_gain(4)
    assert refitted(path) == {"own"}
    assert_gain(tmp_path / "out", 4)
    stored = set((tmp_path / "out/.ddmx/store").iterdir())
    process = start_module("ddmx", "run", path, "--out", tmp_path / "out", "-j", 1)
    assert process.wait(120) == 0, process.log.read_text()
    assert set((tmp_path / "out/.ddmx/store").iterdir()) == stored
    assert_gain(tmp_path / "out", 4)


def test_workers_run_the_code_that_the_key_stands_for(helped, tmp_path, monkeypatch):
    path, set_gain = helped
    py_compile.compile(tmp_path / "lab_gain.py")
    set_gain(2)
    experiment = load_experiment(path)
    monkeypatch.setattr(executors, "WORTH_WORKERS", 0)
    monkeypatch.setattr(Unit, "seconds", 1.0)
    monkeypatch.setattr(ddmx, "fit", here := Mock(wraps=ddmx.fit))
    assert run(experiment, tmp_path / "same", n_jobs=2, quiet=True).problems == []
    assert here.call_count == 0
    assert_gain(tmp_path / "same", 2)

    set_gain(3)
    assert run(experiment, tmp_path / "edited", n_jobs=2, quiet=True).problems == []
    assert [list(call.args[1]) for call in here.call_args_list] == [["own"]]
    assert_gain(tmp_path / "edited", 2)


ESTIMATOR = """
from ddmx.errors import check_count
from ddmx.inference.estimators.point import MaximumLikelihood
from ddmx.inference.estimators.registry import register_estimator

class Patient(MaximumLikelihood):
    name = "patient"
    options = {"tries": lambda name, value: check_count(name, value, 1)}

    def fit(self, design, seed, workers, bin_by, tries=1):
        assert tries == 3
        return super().fit(design, seed, workers, bin_by)

    def wording(self, settings):
        return "took their time"

register_estimator(Patient())
"""


def test_a_plugins_estimator_works_from_toml_and_on_workers(study_file, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(ESTIMATOR)
    head = 'plugins = ["mine.py"]\nestimator = {method = "patient", tries = 3}'
    path = study_file(MODELS + '[[analyses]]\nkind = "model_selection"', head)
    monkeypatch.setattr(executors, "WORTH_WORKERS", 0)
    monkeypatch.setattr(ddmx, "fit", here := Mock(wraps=ddmx.fit))
    outcome = run(path, tmp_path / "out", n_jobs=2, quiet=True)
    assert outcome.problems == []
    assert here.call_count <= 1
    assert set(outcome.study.fits("pilot")["method"].values) == {"patient"}
    assert "All fits took their time." in outcome.report.read_text(encoding="utf-8")


def test_each_plugin_gets_the_module_beside_it(tmp_path, monkeypatch, own_registries):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for gain in (2, 3, 2):
        (folder := tmp_path / str(gain)).mkdir(exist_ok=True)
        (folder / "lab_setting.py").write_text(f"GAIN = {gain}")
        (folder / "mine.py").write_text("import lab_setting")
        load_plugin("mine.py", folder)
        assert gain == sys.modules["lab_setting"].GAIN
    del sys.modules["lab_setting"]


def damaged(raw):
    half = len(raw) // 2
    yield from (b"", raw[:half], raw[:half] + bytes(len(raw) - half), bytes(len(raw)), raw[:-1])
    for at in [*range(0, len(raw), len(raw) // 40), len(raw) - 1]:
        yield raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :]


def test_a_damaged_stored_fit_is_made_again(study_file, tmp_path):
    path, results = study_file('[models.plain]\nmodel = "ddm"'), tmp_path / "out/results.nc"
    refitted(path)
    drift = ddmx.load(results)["v"].to_numpy()
    (stored,) = (tmp_path / "out/.ddmx/store").iterdir()
    stored.write_bytes(stored.read_bytes().replace(drift.tobytes(), bytes(drift.nbytes)))
    results.unlink()
    assert refitted(path) == {"plain"}
    assert ddmx.load(results)["v"].to_numpy().tolist() == drift.tolist()
    assert refitted(path) == set()


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.to_xarray])
def test_the_store_returns_a_result_whole_or_not_at_all(tmp_path, convert):
    result = convert(pd.DataFrame({"x": [0.5, 1.5], "name": ["a", "b"]}))
    with open_folder(tmp_path) as folder:
        kept = store.Store(folder)
        kept.put("key", result)
        assert kept.get("key").equals(result)
        (file,) = (tmp_path / ".ddmx/store").iterdir()
        for content in damaged(file.read_bytes()):
            file.write_bytes(content)
            assert kept.get("key") is None


def test_a_saved_file_is_plain_netcdf_and_load_refuses_any_damage(pilot, tmp_path):
    trials, file = ddmx.read_trials(pilot), tmp_path / "trials.nc"
    ddmx.save(trials, file)
    xr.testing.assert_identical(ddmx.load(file), trials)
    plain = xr.load_dataset(file)
    xr.testing.assert_equal(plain, trials)
    for content in damaged(file.read_bytes()):
        file.write_bytes(content)
        with pytest.raises(ddmx.DdmxError, match="is damaged"):
            ddmx.load(file)
    del plain.attrs["ddmx_checksum"]
    plain.to_netcdf(file, engine="h5netcdf")
    xr.testing.assert_identical(ddmx.load(file), trials)


def test_a_foreign_report_stops_the_run_before_it_fits(study_file, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(ddmx.DdmxError, match=r"report\.html was not written by ddmx"):
        run(study_file(MODELS), tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
    assert not (tmp_path / ".ddmx/store").exists()


def test_a_run_resumes_after_a_full_disk(study_file, tmp_path, monkeypatch):
    def room_for_one_fit(descriptor):
        if list((tmp_path / "out/.ddmx/store").glob("*.nc")):
            raise OSError(errno.ENOSPC, "No space left on device")

    path = study_file(MODELS)
    with monkeypatch.context() as patch, pytest.raises(ddmx.DdmxError, match="is full"):
        patch.setattr(os, "fsync", room_for_one_fit)
        refitted(path)
    assert refitted(path) == {"plain", "staged"}


@posix
def test_a_run_killed_at_random_moments_resumes_to_the_same_tables(
    study_file, tmp_path, start_module, wait_until, saved_tables
):
    path, out = study_file(MODELS), tmp_path / "killed"
    run(path, tmp_path / "calm", n_jobs=1, quiet=True)
    rng, killed = random.Random(0), 0
    # Each kill comes at a random time after a line that marks a later phase of the run.
    for marker in ("Data sets", "[1/3]", "[2/3]", "Estimates over"):
        process = start_module("ddmx", "run", path, "--out", out)
        wait_until(lambda: marker in process.log.read_text() or process.poll() is not None)  # noqa: B023
        time.sleep(rng.uniform(0, 0.25))
        process.kill()
        killed += process.wait() == -signal.SIGKILL
    assert killed >= 2
    assert run(path, out, quiet=True).computed == []
    assert saved_tables(out) == saved_tables(tmp_path / "calm")
    assert ddmx.load(out / "results.nc").equals(ddmx.load(tmp_path / "calm/results.nc"))


def test_worker_processes_give_the_serial_tables(study_file, tmp_path, monkeypatch, saved_tables):
    path = study_file(MODELS)
    run(path, tmp_path / "serial", n_jobs=1, quiet=True)
    monkeypatch.setattr(executors, "WORTH_WORKERS", 0)
    monkeypatch.setattr(ddmx, "fit", here := Mock(wraps=ddmx.fit))
    assert run(path, tmp_path / "parallel", n_jobs=2, quiet=True).ok
    assert here.call_count <= 1
    assert saved_tables(tmp_path / "parallel") == saved_tables(tmp_path / "serial")


def test_a_worker_that_crashes_takes_only_its_own_job():
    with closing(executors.LocalExecutor(2)) as executor:
        executor.expect([1e9] * 3)
        crashed, *others = [executor.submit(os._exit, 1)] + [
            executor.submit(abs, -n) for n in (1, 2)
        ]
        assert [future.result() for future in others] == [1, 2]
        assert "worker process died" in str(crashed.exception())


STUCK = """
import os, time
from pathlib import Path
import pandas as pd
from ddmx.experiments import Analysis, Experiment
from ddmx.experiments.running import executors

executors.WORTH_WORKERS = 0

def stall(folder, job):
    Path(folder, f"{os.getpid()}.pid").touch()
    time.sleep(600)

class Stall(Analysis):
    uses_fits = False

    def run(self, study):
        return study.map(stall, [(str(Path(__file__).parent), job) for job in range(3)])

trials = pd.DataFrame({"rt": [0.5, 0.6], "response": [0, 1]})
experiment = Experiment(data={"few": trials}, analyses=[Stall()])
"""


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@posix
@pytest.mark.parametrize(("name", "code"), [("SIGKILL", -9), ("SIGTERM", 130)])
def test_workers_do_not_outlive_the_run(tmp_path, start_module, wait_until, name, code):
    (tmp_path / "stuck.py").write_text(STUCK)
    process = start_module("ddmx", "run", tmp_path / "stuck.py", "-o", tmp_path / "out", "-j", 2)
    wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(getattr(signal, name))
    assert process.wait(60) == code
    wait_until(lambda: not any(map(is_running, children)), seconds=30)
    assert "Traceback" not in process.log.read_text()
