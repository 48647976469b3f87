import json

import numpy as np
import pytest

import ddmx
from ddmx import Free, Prior, Spec
from ddmx.inference.describe import describe


def test_spec_survives_json():
    spec = Spec(
        "ddm",
        a=Free(bounds=(0.2, 4), prior=Prior(mean=0.1, sd=2)),
        v="~ C(level)",
        sv="shared",
        t0=ddmx.Given({"subject": [1, 2], "value": [0.2, None]}),
        deadline="limit",
        population="full",
        correlation_shape=2,
    )
    assert Spec.from_dict(json.loads(json.dumps(spec.to_dict()))) == spec
    assert repr(Spec("ddm", z="free")) == "Spec('ddm', z='free')"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "dmm"}, "Did you mean 'ddm'"),
        ({"vbias": "free"}, "Did you mean 'v_bias'"),
        ({"codeing": "accuracy"}, "Did you mean 'coding'"),
        ({"coding": "correct"}, "stimulus, accuracy, response"),
        ({"population": "ful"}, "Did you mean 'full'"),
        ({"correlation_shape": 0}, "positive number"),
        ({"correlation_shape": "1"}, "positive number"),
        ({"v": "fre"}, "Did you mean 'free'"),
        ({"v": {"bound": [0, 1]}}, "Did you mean 'bounds'"),
        ({"a": -1}, "a must be positive"),
        ({"z": 0.1, "sz": 0.5}, "sz"),
        ({"z": {"bounds": [-1, 1]}}, "z's bounds"),
        ({"rt_resolution": 1}, "seconds"),
        ({"v": "rt ~ level"}, "right of ~"),
        ({"v": "~ open('x')"}, "formula function"),
        ({"v": "~ I(level.__class__)"}, "may hold"),
        ({"v": "~ {[x for x in level]}"}, "may hold"),
    ],
)
def test_mistakes_are_refused_at_once(options, message):
    with pytest.raises(ddmx.DdmxError, match=message):
        Spec(**options)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (Spec(v="~ levle"), {}, "Did you mean 'level'"),
        (Spec(v="~ prevresp + I(2 * prevresp)"), {}, "collinear"),
        (Spec(v="~ log(pupil)"), {}, "not finite"),
        (Spec(v="~ rt"), {}, "cannot depend on rt"),
        (Spec(v="~ pupil"), {"method": "gsquare"}, "covariate pupil"),
        (Spec(), {"method": "mel"}, "Did you mean 'mle'"),
        (Spec(), {"chain": 2}, "Did you mean 'chains'"),
        (Spec(), {"draws": 200}, "only to method='hierarchical'"),
        (Spec(), {"method": "hierarchical", "draws": 10**7}, "limit"),
    ],
)
def test_specs_are_checked_against_the_trials(study, spec, options, message):
    with pytest.raises(ddmx.DdmxError, match=message):
        ddmx.fit(study(1, 50), spec, **options)


def test_describe_resolves_options_and_priors(study):
    spec = Spec(z="~ prevresp", sz="shared", a=Free(prior=Prior(mean=1, sd=0.25)))
    table = describe(spec, study(), "hierarchical")
    assert (table.attrs["coding"], table.attrs["rt_resolution"]) == ("stimulus", 0.001)
    rows = table.set_index("parameter")
    assert rows.loc["a", "prior"].startswith("Normal(1, 0.25), spread")
    assert (rows.loc["z", "link"], rows.loc["sz", "role"]) == ("logit", "shared")
    slow = study().assign(rt=lambda frame: np.r_[5.5, frame["rt"][1:]])
    assert describe(Spec(), slow).attrs["outlier_window"] == [5, 5.5]
