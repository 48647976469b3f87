import json
import os
import socket

import pytest

import ddmx
from ddmx.experiments import run
from ddmx.experiments.running import executors

pytest.importorskip("distributed")

LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# The first worker to evaluate this model names itself and stalls, so it is killed inside a fit.
PLUGIN = """
import os, sys, time
import ddmx

@ddmx.register("leaky")
class Leaky(ddmx.Diffusion):
    v = ddmx.Parameter(bounds=(-10, 10), signed=True)

    def drift(self, x, t, p):
        if "worker" in sys.argv and not os.path.exists(VICTIM):
            try:
                with open(VICTIM, "x") as file:
                    file.write(str(os.getpid()))
                time.sleep(600)
            except FileExistsError:
                pass
        return p.v - 0.5 * x
"""
BODY = """
keep = { group = "low" }
[models.leaky]
model = "leaky"
[models.plain]
model = "ddm"
[models.staged]
model = "leaky"
t0 = { fit = "plain" }
[[analyses]]
kind = "estimates"
"""


def test_a_cluster_that_loses_a_worker_gives_the_serial_result(
    study_file, tmp_path, start_module, wait_until, saved_tables
):
    contact, victim, plugin = tmp_path / "scheduler.json", tmp_path / "victim", tmp_path / "mine.py"
    start_module("dask", "scheduler", *LOCAL, "--port", 0, "--scheduler-file", contact)
    plugin.write_text(f"VICTIM = {str(victim)!r}{PLUGIN}")
    path = study_file(BODY, 'plugins = ["mine.py"]')
    assert run(path, tmp_path / "serial", n_jobs=1, quiet=True).ok

    wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
    address = json.loads(contact.read_text())["address"]
    options = (*LOCAL, "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path)
    workers = {w.pid: w for w in (start_module("dask", "worker", address, *options) for _ in "ab")}
    wait_until(lambda: all("Registered to" in w.log.read_text() for w in workers.values()))
    client = start_module("ddmx", "run", path, "--out", tmp_path / "dask", "--scheduler", address)
    workers[int(wait_until(lambda: victim.exists() and victim.read_text()))].kill()

    assert client.wait(180) == 0, client.log.read_text()
    assert saved_tables(tmp_path / "dask") == saved_tables(tmp_path / "serial")
    assert ddmx.load(tmp_path / "dask/results.nc").equals(ddmx.load(tmp_path / "serial/results.nc"))


def test_a_client_given_in_python_runs_the_work_and_stays_open(study_file, tmp_path):
    from distributed import Client, get_task_stream

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with Client(
        processes=False, protocol="tcp", n_workers=1, threads_per_worker=1, **options
    ) as client:
        with get_task_stream(client) as stream:
            assert run(study_file('[models.m]\nmodel = "ddm"'), client=client, quiet=True).ok
        assert len(stream.data) == 1
        assert client.submit(os.getpid).result() == os.getpid()


def test_an_address_without_a_scheduler_is_named(study_file, monkeypatch):
    monkeypatch.setattr(executors, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ddmx.DdmxError, match=f"No Dask scheduler answers at '{address}'"):
            run(study_file('[models.m]\nmodel = "ddm"'), client=address)
