"""The ``ddmx`` command. It imports the rest of the package only once a command runs."""

import atexit
import gc
import io
import re
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ddmx
from ddmx.errors import DdmxError

# Plain help text: formatting it with rich would double the time of --help.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# Written out, because the registry of estimators loads the numerical libraries.
METHODS = "mle|gsquare|hierarchical"
ExperimentFile = Annotated[Path, Argument(help="A .toml file or a .py script.")]
Out = Annotated[
    Path | None, Option("--out", "-o", metavar="DIR", help="The folder for the results.")
]
Jobs = Annotated[int | None, Option("--jobs", "-j", min=1, help="Cores to use. [default: all]")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print nothing but problems.")]
Plugins = Annotated[
    list[str] | None, Option(metavar="FILE", help="A .py file or module that registers models.")
]
OPERATORS = {">=": "ge", "<=": "le", "!=": "not_in", "==": "in", "=": "in", ">": "gt", "<": "lt"}


def _text(metavar: str, description: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=description, show_default=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ddmx {ddmx.__version__}")
        raise typer.Exit


@app.callback()
def _ddmx(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Fit and compare drift-diffusion models of choices and response times."""


@app.command()
def demo(out: Out = Path("ddmx-demo"), jobs: Jobs = None, quiet: Quiet = False) -> None:
    """Run a simulated study of history biases. It needs no network."""
    _run(Path(__file__).parent / "experiments" / "demo.toml", out, jobs, quiet)


@app.command()
def run(
    experiment: ExperimentFile,
    out: Annotated[
        Path | None,
        _text("DIR", "The folder for the results. [default: NAME-results]", "--out", "-o"),
    ] = None,
    jobs: Jobs = None,
    scheduler: Annotated[str | None, _text("ADDRESS", "Run on this Dask scheduler.")] = None,
    quiet: Quiet = False,
) -> None:
    """Run an experiment, or resume it, and write its report."""
    _run(experiment, out or Path(f"{experiment.stem}-results"), jobs, quiet, scheduler)


@app.command()
def fit(
    file: Annotated[list[Path], Argument(help="Files of trials, or a quoted pattern.")],
    model: Annotated[
        str, Option("--model", "-m", metavar="NAME", help="See `ddmx models`.")
    ] = "ddm",
    out: Out = None,
    figures: Annotated[
        bool, Option("--figures", help="Also draw the data against the fit. Needs --out.")
    ] = False,
    param: Annotated[
        list[str] | None,
        _text("NAME=VALUE", "A number, free, shared or a formula: 'v=~ level'.", "--param", "-p"),
    ] = None,
    subject: Annotated[str | None, _text("COLUMN", "The column of subject ids.")] = None,
    rt: Annotated[str | None, _text("COLUMN", "The column of response times.")] = None,
    response: Annotated[str | None, _text("COLUMN", "The column of responses.")] = None,
    stimulus: Annotated[str | None, _text("COLUMN", "The column of stimuli.")] = None,
    rt_unit: Annotated[str | None, _text("s|ms", "The unit of the response times.")] = None,
    upper: Annotated[list[str] | None, _text("CODE", "The response at the upper bound.")] = None,
    lower: Annotated[list[str] | None, _text("CODE", "The response at the lower bound.")] = None,
    responses: Annotated[
        str | None, _text("CODE,CODE,...", "All the responses, if there are more than two.")
    ] = None,
    stimulus_upper: Annotated[
        list[str] | None, _text("CODE", "The stimulus that calls for the upper response.")
    ] = None,
    missing: Annotated[list[str] | None, _text("CODE", "A code that means no value.")] = None,
    negative_rt: Annotated[
        str | None, _text("lower|omitted|drop", "What an RT of zero or less means.")
    ] = None,
    history: Annotated[bool, Option("--history", help="Add prevresp and the like.")] = False,
    keep: Annotated[list[str] | None, _text("TEST", "Keep rows like 'rt>0.25' or 'x=a,b'.")] = None,
    drop: Annotated[list[str] | None, _text("TEST", "Leave out such rows.")] = None,
    read: Annotated[
        list[str] | None, _text("NAME=VALUE", "Any other option of read_trials, in TOML.")
    ] = None,
    coding: Annotated[
        str | None, _text("stimulus|accuracy|response", "How trials meet the bounds.")
    ] = None,
    deadline: Annotated[float | None, _text("SECONDS", "When unanswered trials ended.")] = None,
    method: Annotated[str, Option(metavar=METHODS, help="The estimator.")] = "mle",
    chains: Annotated[int | None, _text("N", "Chains of a hierarchical fit.")] = None,
    draws: Annotated[int | None, _text("N", "Draws in each chain.")] = None,
    tune: Annotated[int | None, _text("N", "Tuning steps in each chain.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed.")] = 0,
    plugin: Plugins = None,
    jobs: Jobs = None,
    quiet: Quiet = False,
) -> None:
    """Fit one model to a file and print the estimates."""
    from ddmx.experiments.analyses.estimates import Estimates

    if figures and not out:
        raise DdmxError("--figures needs a folder to save them in. Add --out DIR.")
    data = _given(
        path=file if len(file) > 1 else file[0],
        subject=subject,
        rt=rt,
        response=response,
        stimulus=stimulus,
        rt_unit=rt_unit,
        upper=upper,
        lower=lower,
        responses=responses and [code.strip() for code in responses.split(",")],
        stimulus_upper=stimulus_upper,
        missing=missing,
        negative_rt=negative_rt,
        history=history or None,
        keep=keep and [_as_filter(test) for test in keep],
        drop=drop and [_as_filter(test) for test in drop],
    )
    spec = _given(model=model, coding=coding, deadline=deadline) | _as_settings(param or [])
    declared = {
        "title": f"{model} fitted to {file[0].name}{' and others' * (len(file) > 1)}",
        "data": {"trials": data | _as_settings(read or [])},
        "models": {model: spec},
        "estimator": _given(method=method, chains=chains, draws=draws, tune=tune),
        "analyses": [Estimates(), {"kind": "goodness_of_fit"}] if figures else [Estimates()],
    }
    _run(ddmx.experiments.Experiment(**declared, seed=seed, plugins=plugin or []), out, jobs, quiet)  # type: ignore[arg-type]


@app.command()
def check(experiment: ExperimentFile) -> None:
    """Validate an experiment and print its models, without fitting."""
    from ddmx.experiments.output.overview import print_plan

    declared = ddmx.experiments.load_experiment(experiment)
    print_plan(declared, ddmx.experiments.check(declared))


@app.command()
def models(
    names: Annotated[list[str] | None, Argument(help="Show just these.")] = None,
    plugin: Plugins = None,
) -> None:
    """List the registered models and their parameters."""
    from ddmx.experiments.output.console import print_models
    from ddmx.experiments.schema.plugins import load_plugin

    for source in plugin or ():
        load_plugin(source)
    print_models(names or ddmx.list_models())


def _as_settings(texts: Iterable[str]) -> dict[str, Any]:
    """Read ``name=value`` pairs. ``v ~ x`` is short for ``v=~ x``."""
    settings = {}
    for text in texts:
        match = re.fullmatch(r"\s*(\w+)\s*(?:=|(?=~))(.+)", text, re.DOTALL)
        if not match:
            raise DdmxError(f"Cannot read {text!r}. Write NAME=VALUE, as in z=free or 'v=~ level'.")
        settings[match[1]] = _value(match[2].strip())
    return settings


def _as_filter(text: str) -> dict[str, Any]:
    """Read a test such as ``rt>0.25`` or ``block=1,2`` as a filter of `ddmx.read_trials`."""
    match = re.fullmatch(rf"(.+?)({'|'.join(OPERATORS)})(.+)", text)
    if not match:
        raise DdmxError(f"Cannot read the filter {text!r}. Write it like 'rt>0.25' or 'block=1,2'.")
    column, operator, value = (part.strip() for part in match.groups())
    test = OPERATORS[operator]
    codes = [code.strip() for code in value.split(",")]
    return {column: {test: codes if test.endswith("in") else _value(value)}}


def _value(text: str) -> Any:
    """Return a number or a TOML value as such, and bare words as text."""
    import tomllib

    if re.fullmatch(r"[+-]?\.\d+", text):
        return float(text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        if text.startswith(("{", "[")):
            raise DdmxError(f"{text} is not a TOML value: {error}.") from None
        return text


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _run(
    experiment: Any, out: Path | None, jobs: int | None, quiet: bool, scheduler: str | None = None
) -> None:
    try:
        outcome = ddmx.experiments.run(experiment, out, n_jobs=jobs, client=scheduler, quiet=quiet)
    except KeyboardInterrupt:
        print("\nInterrupted." + " The same command resumes." * bool(out), file=sys.stderr)
        raise typer.Exit(130) from None
    if not outcome.ok:
        raise typer.Exit(1)


def main() -> None:
    """Run the command line. Exit 1 if a fit or analysis failed, and 2 if the input is at fault."""
    # The numerical libraries create a million lasting objects. Scanning them for garbage as they
    # load, and once more at exit, would take a third of the time of a small fit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="ddmx")
    except DdmxError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
