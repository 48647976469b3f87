import subprocess
import sys

import pandas as pd
import pytest
import xarray as xr

import ddmx
from ddmx.cli import main
from ddmx.inference.estimators.registry import list_estimators

SCRIPT = """
import ddmx
from ddmx.experiments import Experiment

@ddmx.register("own")
class Own(ddmx.Diffusion):
    '''A model of my own.'''
    gain = ddmx.Parameter(bounds=(-10, 10), signed=True)

    def drift(self, x, t, p):
        return p.gain

data = {"one": {"path": "pilot.csv", "keep": {"subject": 1}}}
experiment = Experiment(data=data, models={"mine": ddmx.Spec("own")})
"""


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, pilot, own_registries):
    """Run the command in a folder that holds pilot.csv; return its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    pilot.to_csv("pilot.csv", index=False)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["ddmx", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command


def loaded_by(*arguments):
    """Run the command in a new process; return its output and the packages that it loaded."""
    code = "import sys, ddmx.cli\ntry: ddmx.cli.main()\nfinally: print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    *lines, modules = result.stdout.splitlines()
    return "\n".join(lines), {name.partition(".")[0] for name in modules.split()}


def test_help_imports_nothing_heavy():
    out, packages = loaded_by("--help")
    assert all(name in out for name in ("demo", "run", "fit", "check", "models"))
    assert "typer" in packages
    assert not packages & {"numpy", "pandas", "pydantic", "rich"}


def test_help_names_every_built_in_estimator(command):
    assert f"--method {'|'.join(list_estimators())}" in command("fit", "--help")[1]


def test_a_fit_imports_only_what_it_needs(tmp_path, pilot):
    pilot.to_csv(file := tmp_path / "pilot.csv")
    plain = ["fit", file, "-o", tmp_path / "o"]
    assert not loaded_by(*plain)[1] & {"matplotlib", "formulaic", "nutpie", "statsmodels"}
    assert loaded_by(*plain, "--figures", "-p", "v~C(block)")[1] >= {"matplotlib", "formulaic"}


def test_fit_passes_on_columns_codes_filters_and_parameters(command, pilot):
    sides = {-1: "left", 1: "right"}
    lab = pilot.assign(key=pilot["response"].map(sides), time=1000 * pilot["rt"])
    lab.drop(columns=["rt", "response"]).rename(columns={"subject": "who"}).to_csv("lab.csv")
    reading = "--subject who --rt time --rt-unit ms --response key --upper right"
    options = f"{reading} --keep rt<2 --drop who=3,4 -p v~C(block) -p z=free -p p_outlier=.02"
    code, out, _ = command(
        "fit", "lab.csv", *options.split(), "-p", "a={bounds=[0.5,3]}", "-o", "o"
    )

    bounded = ddmx.Free(bounds=(0.5, 3))
    spec = ddmx.Spec("ddm", v="~ C(block)", z="free", p_outlier=0.02, a=bounded, rt_range=(0, 2))
    direct = ddmx.fit(ddmx.read_trials(pilot.query("rt < 2 and subject < 3")), {"ddm": spec})
    assert code == 0
    xr.testing.assert_allclose(ddmx.load("o/results.nc")["v"], direct["v"], rtol=1e-4)
    assert f"{direct['a'].mean().item():.3f}" in out
    assert "right -> upper" in out
    assert "failed rt < 2" in out


def test_fit_without_a_folder_prints_and_keeps_nothing(command, tmp_path):
    code, out, err = command("fit", "pilot.csv", "--keep", "subject=1")
    assert (code, err) == (0, "")
    assert "Estimates of each subject" in out
    assert [path.name for path in tmp_path.iterdir()] == ["pilot.csv"]


def test_fit_draws_figures_when_asked(command, tmp_path):
    assert command("fit", "pilot.csv", "--keep", "subject=1", "--figures", "-o", "o")[0] == 0
    assert list((tmp_path / "o/figures").glob("goodness_of_fit*.svg"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv", "No file matches"),
        ("fit pilot.csv --model dmm", "Did you mean 'ddm'"),
        ("fit pilot.csv --rt latency", "Unknown column 'latency'"),
        ("fit pilot.csv -p z", "NAME=VALUE"),
        ("fit pilot.csv -p z=2", "z must be between 0 and 1; got z=2"),
        ("fit pilot.csv -p a={bounds", "not a TOML value"),
        ("fit pilot.csv --keep rt", "Cannot read the filter"),
        ("fit pilot.csv --method bayes", "Choose from: mle, gsquare, hierarchical"),
        ("fit pilot.csv --out pilot.csv", "Cannot write to pilot.csv"),
        ("fit pilot.csv --figures", "Add --out DIR"),
        ("run absent.toml", "no experiment file"),
        ("run pilot.csv", "use `ddmx fit`"),
        ("models dmm", "Did you mean 'ddm'"),
    ],
)
def test_a_users_error_is_one_message(command, arguments, message):
    code, out, err = command(*arguments.split())
    assert (code, out) == (2, "")
    assert err.startswith("Error: ")
    assert message in err
    assert err.count("\n") == 1


def test_an_unconverged_fit_makes_the_exit_code_one(command):
    options = "--method hierarchical --chains 2 --draws 30 --tune 30 --quiet"
    code, out, err = command("fit", "pilot.csv", *options.split())
    assert (code, out) == (1, "")
    assert "did not converge" in err


def test_a_script_with_its_own_model_is_listed_checked_and_run(command, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    code, out, _ = command("models", "--plugin", "script.py")
    assert code == 0
    assert "own: A model of my own." in out
    assert all(f"\n{name}: " in out for name in ddmx.list_models())

    code, out, _ = command("check", "script.py")
    assert code == 0
    assert "gain" in out
    assert not (tmp_path / "script-results").exists()

    assert command("run", "script.py")[0] == 0
    gain = ddmx.load(tmp_path / "script-results/results.nc")["gain"].item()
    assert gain == pytest.approx(0.6, abs=0.3)


def test_the_demo_finds_the_true_model_and_repeats_exactly(command, tmp_path, saved_tables):
    code, out, _ = command("demo", "--out", "demo", "--jobs", 1)
    assert code == 0
    assert "Information criteria" in out
    dic = pd.read_csv("demo/tables/information_criteria.csv").set_index("model")["dic"]
    assert dic["drift"] < min(dic["none"], dic["start"]) - 10

    fresh = saved_tables(tmp_path / "demo")
    assert command("demo", "--out", "demo")[1].count("reused") == 4
    assert saved_tables(tmp_path / "demo") == fresh
