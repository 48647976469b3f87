import numpy as np
import pandas as pd
import pytest

import ddmx


@pytest.fixture(scope="session")
def study():
    """Simulate a long table of trials. A parameter may be a function of the table."""

    def simulate(subjects=3, n=400, seed=0, model="ddm", **parameters):
        rng, size = np.random.default_rng(seed), subjects * n
        frame = pd.DataFrame(
            {
                "subject": np.repeat(np.arange(subjects), n),
                "stimulus": rng.choice([-1, 1], size),
                "prevresp": rng.choice([-1, 1], size),
                "level": rng.choice(["easy", "hard"], size),
                "pupil": rng.normal(size=size),
            }
        )
        given = {"v": 1.2, "a": 1.5, "t0": 0.3} | parameters
        values = {k: np.asarray(v(frame)) if callable(v) else v for k, v in given.items()}
        values["v"] = values["v"] * frame["stimulus"].to_numpy()
        drawn = ddmx.get_model(model).simulate(size, seed=rng, **values)
        return frame.assign(rt=drawn["rt"].values, response=drawn["response"].values)

    return simulate
