"""What the commands print: tables, and progress as bars on a terminal or else as plain lines."""

import inspect
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import pandas as pd
import rich.console
from rich.cells import cell_len
from rich.text import Text

import ddmx
from ddmx.parallel import ShowProgress, progress_bar
from ddmx.report.export import as_text, is_numeric
from ddmx.report.items import Table

# Both are judgements: a few screens, and the seconds before a log seems to hang.
MOST_ROWS = 120
LONGEST_SILENCE = 15.0


@dataclass
class _Task:
    title: str
    total: int
    show: ShowProgress | None = None
    done: int = 0


class Console:
    """Prints users' text as it is, never as markup."""

    def __init__(self, quiet: bool = False) -> None:
        self._rich = rich.console.Console(quiet=quiet, highlight=False, markup=False, emoji=False)
        self._task = _Task("", 0)
        self._last_line = time.monotonic()

    def say(self, line: str | Text, style: str = "") -> None:
        """Print one line."""
        self._last_line = time.monotonic()
        self._rich.print(line, style=style, soft_wrap=True)

    def table(self, table: Table) -> None:
        """Print a table with aligned columns, never wrapping or cutting a cell."""
        frame = table.frame
        columns = []
        for texts, numeric in zip(as_text(frame.head(MOST_ROWS)), is_numeric(frame), strict=True):
            width = max(map(cell_len, texts))
            cells = [(text, " " * (width - cell_len(text))) for text in texts]
            columns.append([pad + text if numeric else text + pad for text, pad in cells])
        self.say(f"\n{table.title}", "bold")
        for index, row in enumerate(zip(*columns, strict=True)):
            self.say("  ".join(row).rstrip(), "" if index else "cyan")
        if len(frame) > MOST_ROWS:
            self.say(f"… and {len(frame) - MOST_ROWS:,} more rows in the saved table.")

    @contextmanager
    def progress(self, title: str, total: int) -> Iterator[None]:
        """Count ``total`` steps, each marked by `advance`."""
        outer, self._task = self._task, _Task(title, total)
        shown = self._rich.is_terminal and total
        try:
            with progress_bar(title, total, self._rich) if shown else nullcontext() as show:
                self._task.show = show
                yield
        finally:
            self._task = outer

    def advance(self, line: str = "") -> None:
        """Finish a step, and print ``line`` about it."""
        task = self._task
        task.done += 1
        if task.show:
            task.show(task.done)
        elif not line and time.monotonic() - self._last_line > LONGEST_SILENCE:
            line = task.title
        if line:
            self.say(Text.assemble((f"[{task.done}/{task.total}] ", "dim"), line))


def print_models(names: Iterable[str]) -> None:
    """Print each model's summary and parameters."""
    console = Console()
    for model in [ddmx.get_model(name) for name in names]:
        rows = [
            {
                "parameter": name,
                "if not given": "free" if parameter.default is None else f"{parameter.default:g}",
                "search range": "{:g} to {:g}".format(*parameter.bounds),
                "meaning": parameter.doc + " (signed by the stimulus)" * parameter.signed,
            }
            for name, parameter in model.parameters.items()
        ]
        summary = inspect.cleandoc(type(model).__doc__ or "").partition("\n\n")[0]
        summary = " ".join(summary.replace("``", "").split())
        console.table(Table(f"{model.name}: {summary}".rstrip(": "), pd.DataFrame(rows)))
