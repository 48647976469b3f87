import hashlib
import tomllib

import pandas as pd
import pooch
import pytest
from numpy.testing import assert_array_equal

from ddmx import DdmxError, read_trials
from ddmx.data import UnavailableError, add_history, catalogue, exclusions, fetch, to_frame

CONTENT = b"rt,response\n0.5,1\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stand in for the catalogue and the network."""
    served, requests = {"content": CONTENT}, []

    def download(self, url, output_file, _):
        requests.append(url)
        if served["content"] is None:
            raise ConnectionError
        with open(output_file, "wb") as stream:  # noqa: PTH123
            stream.write(served["content"])

    digest = hashlib.sha256(CONTENT).hexdigest()
    table = {"file": ["lab/a.csv", "lab/b.csv"], "sha256": [digest, ""], "url": "https://x.invalid"}
    monkeypatch.setattr("ddmx.data.published.catalogue", lambda: pd.DataFrame(table, ["a", "b"]))
    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", download)
    monkeypatch.setenv("DDMX_DATA", str(tmp_path))
    return served, requests


@pytest.mark.parametrize("name", ["a", "b", "lab/a.csv"])
def test_a_file_is_downloaded_once(server, name):
    assert fetch(name).read_bytes() == fetch(name).read_bytes() == CONTENT
    assert len(server[1]) == 1


@pytest.mark.parametrize(("name", "content"), [("b", None), ("a", b"a login page")])
def test_a_failed_download_leaves_nothing(server, tmp_path, name, content):
    server[0]["content"] = content
    with pytest.raises(UnavailableError, match="DDMX_DATA"):
        fetch(name)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_changed_file_is_refused(server):
    fetch("a").write_text("edited")
    with pytest.raises(DdmxError, match="differs from the published"):
        fetch("a")


def test_names_and_credit():
    for name, credit in catalogue()["credit"].items():
        assert name.partition("20")[0].capitalize() in credit
    with pytest.raises(DdmxError, match="Did you mean 'urai2018/auditory_yesno'"):
        fetch("urai2018/auditory")


def test_rebuilt_history_agrees_with_the_published_column(published):
    trials = read_trials(fetch("urai2018/auditory_yesno"), keep={"rt": {"gt": 0.25}})
    assert exclusions(trials) == {"failed rt > 0.25": 9}
    rebuilt = to_frame(add_history(trials, "response", overwrite=True))["prevresp"]
    assert rebuilt.notna().mean() > 0.95
    assert_array_equal(rebuilt.dropna(), to_frame(trials)["prevresp"][rebuilt.notna()])


def test_a_headerless_file_declared_in_toml(published):
    options = tomllib.loads("""
        columns = ["subject", "block", "practice", "instruction", "item", "frequency",
                   "response", "rt", "censor"]
        keep = { censor = 0 }
        recode.stimulus = { from = "frequency", map = { 1 = 1, 2 = 1, 3 = 1 }, default = -1 }
        recode.frequency = { map = { 5 = 4, 6 = 4 } }
        recode.instruction = { map = { 0 = "accuracy", 1 = "speed" } }
    """)
    path = fetch("hoxha2022/SpeedAccData")
    frame = to_frame(read_trials(path, **options))
    raw = pd.read_csv(path, sep="\t", header=None)
    raw = raw[raw[8] == 0]
    assert len(frame) == 31_351
    assert_array_equal(frame["stimulus"] > 0, raw[5] <= 3)
    assert_array_equal(frame["frequency"], raw[5].clip(upper=4))
    assert_array_equal(frame["instruction"] == "speed", raw[3] == 1)
