import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from ddmx.experiments import analysis, list_analyses
from ddmx.inference.estimators import registry as estimators
from ddmx.models import registry

settings.register_profile(
    "ddmx",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("ddmx")


@pytest.fixture(scope="session")
def published():
    """The folder of published data sets."""
    folder = os.environ.get("DDMX_DATA")
    if not folder or not (Path(folder) / "urai2018").is_dir():
        pytest.skip("needs the published data: set DDMX_DATA to a filled cache")
    return Path(folder)


@pytest.fixture(scope="session")
def reference():
    """Read a table of independently computed values from tests/reference."""
    return lambda name: pd.read_csv(Path(__file__).parent / "reference" / name)


@pytest.fixture
def own_registries():
    """Forget the models, estimators and analyses that a test registers."""
    list_analyses()
    registries = registry._MODELS, estimators._ESTIMATORS, analysis.REGISTERED
    before = [dict(entries) for entries in registries]
    yield
    for entries, original in zip(registries, before, strict=True):
        entries.clear()
        entries.update(original)
