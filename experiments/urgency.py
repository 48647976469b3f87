"""A model of your own: evidence whose gain grows with time, against two built-in rivals.

The trials are simulated from the new model, so the comparison should find it. Run it with
``ddmx run experiments/urgency.py --out results``.
"""

from typing import Any

from numpy.typing import ArrayLike, NDArray

import ddmx
from ddmx.experiments import Data, Experiment, Model, Simulation
from ddmx.experiments.analyses import (
    Estimates,
    GoodnessOfFit,
    InformationCriteria,
    PairedLosses,
    Schematics,
)


@ddmx.register("urgency")
class Urgency(ddmx.Diffusion):
    """Urgency: both the signal and the noise are multiplied by the gain ``1 + urgency t``."""

    v = ddmx.Parameter((-10, 10), signed=True, typical=(0, 3), doc="drift at a gain of 1")
    urgency = ddmx.Parameter((0, 10), typical=(0.3, 4), doc="growth of the gain per second")

    def drift(self, x: NDArray, t: NDArray, p: Any) -> ArrayLike:
        return p.v * (1 + p.urgency * t)

    def diffusion(self, x: NDArray, t: NDArray, p: Any) -> ArrayLike:
        return p.noise * (1 + p.urgency * t)


study = Simulation(
    model="urgency",
    subjects=6,
    trials=800,
    within={"stimulus": [-1, 1], "difficulty": ["easy", "hard"]},
    parameters={
        "a": {"mean": 2.4, "sd": 0.2},
        "v": {"mean": 0.7, "sd": 0.1, "effects": {"difficulty=easy": 1.0}},
        "urgency": {"mean": 2.0, "sd": 0.3},
        "t0": {"mean": 0.3, "sd": 0.03},
    },
)

experiment = Experiment(
    title="Urgency: a model of your own",
    description="Simulated with a = 2.4, v = 0.7 (hard) or 1.7 (easy), urgency = 2 and t0 = 0.3.",
    seed=1,
    data={"simulated": Data(simulate=study, label="Simulated")},
    models={
        "ddm": Model(model="ddm", label="DDM", v="~ difficulty", p_outlier=0.005),
        "leaky": Model(like="ddm", model="ou", label="Leaky"),
        "urgency": Model(like="ddm", model="urgency", label="Urgency"),
    },
    analyses=[
        Schematics(
            reference={"model": "ddm", "a": 2.4, "v": 0.7},
            variants={"Urgency": {"model": "urgency", "urgency": 2}},
        ),
        InformationCriteria(baseline="ddm"),
        PairedLosses(models=["ddm", "urgency"]),
        GoodnessOfFit(),
        Estimates(models=["urgency"]),
    ],
)
