import subprocess
import sys
import time

import numpy as np
import pytest

from ddmx.experiments import Simulation


@pytest.fixture(scope="session")
def pilot():
    """Four subjects in two groups, whose drifts are 0.6 and 1.6."""
    simulation = Simulation(
        subjects=2,
        trials=240,
        between={"group": ["low", "high"]},
        within={"stimulus": [-1, 1], "block": [1, 2]},
        parameters={"v": {"mean": 0.6, "effects": {"group=high": 1}}, "a": 1.5, "t0": 0.3},
    )
    return simulation.draw(np.random.default_rng(0))


@pytest.fixture
def study_file(tmp_path, pilot, own_registries):
    """Write a TOML experiment on the pilot data, given what follows its data set."""

    def write(body, head=""):
        pilot.to_csv(tmp_path / "pilot.csv", index=False)
        path = tmp_path / "study.toml"
        path.write_text(f'{head}\n[data.pilot]\npath = "pilot.csv"\n{body}')
        return path

    return write


@pytest.fixture
def start_module(tmp_path):
    """Start ``python -m ...``, with its output in ``process.log``, and end it after the test."""
    started = []

    def start(*arguments):
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("w") as file:
            command = [sys.executable, "-u", "-m", *map(str, arguments)]
            process = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT)
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def wait_until():
    def wait(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.01)
        return result

    return wait


@pytest.fixture
def saved_tables():
    """Read the bytes of every table of an output folder."""
    return lambda out: {path.name: path.read_bytes() for path in (out / "tables").iterdir()}
