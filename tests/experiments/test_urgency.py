from pathlib import Path

import pytest

from ddmx.experiments import load_experiment, run

SCRIPT = Path(__file__).parents[2] / "experiments" / "urgency.py"


def test_the_script_finds_the_model_that_made_its_trials(own_registries):
    experiment = load_experiment(SCRIPT)
    data = experiment.data["simulated"]
    fewer = data.model_copy(update={"simulate": data.simulate.model_copy(update={"subjects": 2})})
    outcome = run(
        experiment.model_copy(update={"data": {"simulated": fewer}}), quiet=True, n_jobs=1
    )
    assert outcome.ok
    assert outcome.tables["information_criteria"].set_index("model")["bic"].idxmin() == "urgency"
    fits = outcome.study.fits("simulated", "urgency")
    assert fits["urgency"].mean() == pytest.approx(2, abs=0.7)
    assert fits["v"].mean("subject").values.ravel() == pytest.approx([1.7, 0.7], abs=0.25)
