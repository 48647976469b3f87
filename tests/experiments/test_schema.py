import pandas as pd
import pytest

import ddmx
from ddmx.experiments import Analysis, Data, Experiment, check, register_analysis

DDM = '[models.m]\nmodel = "ddm"\n'
CRITERIA = '[[analyses]]\nkind = "information_criteria"\n'
ESTIMATES = '[[analyses]]\nkind = "estimates"\n'


@pytest.mark.parametrize(
    ("head", "body", "message"),
    [
        ("sead = 1", DDM, "Unknown key 'sead'. Did you mean 'seed'.*figure_formats"),
        ("seed = -1", DDM, "seed: .*got -1"),
        ("seed = ", DDM, "not valid TOML.*line 1"),
        ('estimator = "mcmc"', DDM, "Unknown method 'mcmc'.*mle, gsquare, hierarchical"),
        ("estimator = {draws = 5}", DDM, "draws applies only to method='hierarchical'"),
        ('estimator = {method = "hierarchical", chain = 5}', DDM, "Did you mean 'chains'"),
        ('estimator = {method = "hierarchical", draws = 5}', DDM, "draws must be .* at least 10"),
        ('plugins = ["absent.py"]', DDM, "no plug-in file .*absent.py"),
        ("", 'rt_units = "s"\n' + DDM, "data.pilot: Unknown key 'rt_units'.*'rt_unit'"),
        ("", 'published = "x"\n' + DDM, "exactly one of path"),
        ("", DDM + '[data.b]\npath = "absent/*.csv"', "data.b: No file matches"),
        ("", "", "covers no fit"),
        ("", "[models.m]\nz = 0.5", "needs `model`"),
        ("", '[models.m]\nmodel = "dmm"', "Did you mean 'ddm'"),
        ("", '[models."a/b"]\nmodel = "ddm"', "Put other text in its label"),
        ("", DDM + "vbias = 1", "models.m on pilot: .*'vbias'.*v_bias"),
        ("", DDM + 'v = "~ blok"', "blok.*block"),
        ("", DDM + 'data = ["pilo"]', "Unknown data set 'pilo'"),
        ("", DDM + "per_data.other.v = 1", "Unknown data set 'other'"),
        ("", DDM + "keep = {blok = 1}", "blok.*block"),
        ("", DDM + 'like = "m"', "circle: m -> m"),
        ("", DDM + 't0 = {fit = "x"}', "Unknown model of pilot 'x'"),
        ("", DDM + 't0 = {fit = "m", dta = "pilot"}', "Unknown key 'dta'"),
        ("", DDM + '[models.n]\nlike = "m"\nt0 = {fit = "m", parameter = "k"}', "of m 'k'"),
        ("", DDM + 't0 = {fit = "n"}\n[models.n]\nlike = "m"\nt0 = {fit = "m"}', "one another"),
        ("", DDM + '[[analyses]]\nkind = "estimate"', "Did you mean 'estimates'"),
        ("", DDM + '[[analyses]]\ntitle = "x"', "needs a kind"),
        ("", DDM + CRITERIA + 'base = "m"', "Unknown key 'base'.*baseline"),
        ("", DDM + CRITERIA + 'baseline = "x"', "Unknown fitted model of pilot 'x'"),
        ("", DDM + CRITERIA + 'models = ["x"]', "Unknown model 'x'"),
        ("", DDM + '[models.n]\nlike = "m"\nkeep = {block = 1}\n' + CRITERIA, "cannot be compared"),
        ("", DDM + ESTIMATES + 'parameters = ["sv"]', "Unknown estimated parameter 'sv'"),
        ("", DDM + ESTIMATES + 'split = "block"', "A split of pilot.*subject 1 has 2"),
    ],
)
def test_a_faulty_file_is_refused_before_fitting(study_file, head, body, message):
    with pytest.raises(ddmx.DdmxError, match=message):
        check(study_file(body, head))


def test_python_objects_raise_the_same_errors():
    with pytest.raises(ddmx.DdmxError, match="Did you mean 'label'"):
        Data(path="x.csv", lable="x")
    with pytest.raises(ddmx.DdmxError, match="data: This key is required"):
        Experiment()


def test_models_inherit_and_differ_by_data_set(study_file):
    study = check(
        study_file(
            '[data.second]\npath = "pilot.csv"\nkeep = {group = "low"}\n'
            + DDM
            + 'z = "free"\nlabel = "First"\nper_data.second.v = "~ C(block)"\n'
            + '[models.n]\nlike = "m"\nz = 0.4\ndata = ["second"]\nestimator = "gsquare"\n'
            + ESTIMATES
        )
    )
    assert list(study) == [("pilot", "m"), ("second", "m"), ("second", "n")]
    assert study.spec("pilot", "m").to_dict() == ddmx.Spec("ddm", z="free").to_dict()
    assert study.spec("second", "n").to_dict() == ddmx.Spec("ddm", z=0.4, v="~ C(block)").to_dict()
    assert [study.estimator(*key).method for key in study] == ["mle", "mle", "gsquare"]
    assert [study.model_label(name) for name in "mn"] == ["First", "n"]
    assert list(study.trials("second")["subject"]) == [1, 2]


def test_optional_data_are_skipped_with_a_line(study_file, monkeypatch):
    def offline(name):
        raise ddmx.data.UnavailableError(f"Cannot fetch {name}.")

    monkeypatch.setattr(ddmx.data, "fetch", offline)
    extra = '[data.far]\npublished = "far"\noptional = true\n'
    staged = '[models.n]\nlike = "m"\nt0 = {fit = "m", data = "far"}\n'
    lines = []
    study = check(study_file(extra + DDM + staged), lines.append)
    assert list(study) == [("pilot", "m")]
    assert lines[0] == "Skipped the optional data set far: Cannot fetch far."
    assert "Skipped n on pilot" in lines[1]


def test_an_optional_data_set_that_is_faulty_still_stops_the_run(study_file):
    with pytest.raises(ddmx.DdmxError, match="latency"):
        check(study_file('optional = true\nrt = "latency"\n' + DDM))


def test_trials_in_memory_equal_those_from_a_pattern(tmp_path, pilot):
    for subject, rows in pilot.groupby("subject"):
        rows.drop(columns="subject").to_csv(tmp_path / f"{subject}.csv", index=False)
    data = {"files": "*.csv", "frame": pilot, "read": ddmx.read_trials(pilot)}
    study = check(Experiment(data=data, analyses=[], folder=tmp_path))
    for name in data:
        pd.testing.assert_series_equal(ddmx.data.to_frame(study.trials(name))["rt"], pilot["rt"])


def test_a_faulty_script_is_blamed_by_line(tmp_path):
    script = tmp_path / "study.py"
    script.write_text("x = 1\nx / 0\n")
    with pytest.raises(ddmx.DdmxError, match=r"study\.py, line 2: ZeroDivisionError"):
        check(script)
    script.write_text("x = 1\n")
    with pytest.raises(ddmx.DdmxError, match="must assign an Experiment"):
        check(script)


def test_an_analysis_needs_a_free_name_and_a_run_method(own_registries):
    class Mine(Analysis):
        def run(self, study):
            return []

    with pytest.raises(ddmx.DdmxError, match="already defined"):
        register_analysis("estimates")(Mine)
    with pytest.raises(ddmx.DdmxError, match="define run"):
        register_analysis("idle")(Analysis)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": 3}, "path: Input is not a valid path"),
        ({"missing": {"rt": {}}}, "data.one: missing.rt: Input should be"),
        ({"history": {"lags": [1, 0]}}, "history: lags.1: Input should be greater than 0; got 0"),
        ({"history": {1: 2}}, "history: Unknown key 1. Choose from: columns, lags"),
    ],
)
def test_a_faulty_value_gets_one_line_that_leads_to_it(pilot, options, message):
    source = {} if "path" in options else {"trials": pilot}
    with pytest.raises(ddmx.DdmxError, match=message) as caught:
        check(Experiment(data={"one": source | options}, analyses=[]))
    assert "\n" not in str(caught.value)
