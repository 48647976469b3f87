import pytest

import ddmx


@pytest.fixture
def stored(tmp_path):
    """Save trials and load them again."""

    def reload(trials):
        ddmx.save(trials, tmp_path / "stored.nc")
        return ddmx.load(tmp_path / "stored.nc")

    return reload
