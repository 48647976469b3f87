"""The command line, from start-up to exit, with the peak memory of all processes"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import SIZES, Row, process, study

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield _row("`ddmx --help`", "--help", most=0.3, repeats=3)
        yield _row("`ddmx models`", "models", repeats=2)
        for size, shape in SIZES.items():
            study(*shape).to_csv(path := folder / f"{size}.csv", index=False)
            label, most = "{:,} × {:,}".format(*shape), 2 if size == "small" else None
            yield _row(f"`ddmx fit`, {label}", "fit", path, most=most, repeats=3 if most else 1)
            yield _row(
                f"With report and figures, {label}", "fit", path, "-o", folder / size, "--figures"
            )
        yield _row("`ddmx check urai2018.toml`", "check", EXPERIMENTS / "urai2018.toml")
        yield _row("`ddmx demo`", "demo", "-o", folder / "demo")
        for paper, most in (("urai2018", 90), ("hoxha2022", 180)):
            arguments = "run", EXPERIMENTS / f"{paper}.toml", "-o", folder / paper
            yield _row(f"`ddmx run {paper}.toml`", *arguments, most=most)
        yield _row("The same again, from stored fits", *arguments)


def _row(task: str, *arguments: object, most: float | None = None, repeats: int = 1) -> Row:
    return Row(task, *min(process("-m", "ddmx", *arguments) for _ in range(repeats)), most=most)
