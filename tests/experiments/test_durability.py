import errno
import os
import random
import signal
import time
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

import ddmx
from ddmx.experiments import executors, run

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


def test_a_damaged_stored_fit_is_made_again(study_file, tmp_path):
    path = study_file('[models.plain]\nmodel = "ddm"')
    refitted(path)
    (stored,) = (tmp_path / "out/.ddmx/store").iterdir()
    stored.write_bytes(stored.read_bytes()[:2000])
    assert refitted(path) == {"plain"}


def test_a_foreign_report_stops_the_run_before_it_fits(study_file, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(ddmx.DdmxError, match=r"report\.html was not written by ddmx"):
        run(study_file(MODELS), tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
    assert not (tmp_path / ".ddmx/store").exists()


def test_a_run_resumes_after_a_full_disk(study_file, tmp_path, monkeypatch):
    def save_one(fits, path):
        if list((tmp_path / "out/.ddmx/store").iterdir()):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(fits, path)

    path, save = study_file(MODELS), ddmx.save
    with monkeypatch.context() as patch, pytest.raises(ddmx.DdmxError, match="is full"):
        patch.setattr(ddmx, "save", save_one)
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
from ddmx.experiments import Analysis, Experiment, executors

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
