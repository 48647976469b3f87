import html

import pytest

import ddmx
from ddmx.experiments import Experiment, run


@pytest.fixture(scope="module")
def trials():
    drawn = ddmx.get_model("ddm").simulate(300, 0, v=1, a=1.5, t0=0.3)
    return ddmx.read_trials(drawn.to_dataframe(), quiet=True)


@pytest.mark.parametrize(
    ("lapses", "expected"),
    [
        (0, "assumed no lapses"),
        (0.025, "assumed 2.5% lapses (uniform on 0 to 4 s)"),
        ("free", "estimated the share of lapses (uniform on 0 to 4 s)"),
        (
            ddmx.Given({"subject": [1], "value": [0.1]}),
            "fixed the share of lapses for each subject",
        ),
    ],
)
def test_the_methods_say_what_was_estimated_and_what_was_fixed(trials, tmp_path, lapses, expected):
    spec = ddmx.Spec("ddm", v=1.25, p_outlier=lapses, outlier_window=4)
    experiment = Experiment(data={"d": trials}, models={"m": spec}, analyses=[])
    page = html.unescape(run(experiment, tmp_path, quiet=True).report.read_text(encoding="utf-8"))
    assert f"The fit used response coding and {expected}" in page
    model = page.partition("was the ddm model with ")[2].partition(" The fit")[0]
    assert model.index("for each subject") < model.index("v fixed at 1.25")
