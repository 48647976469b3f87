from rich.text import Text

from ddmx.experiments.output.console import Console


def count_in_two_stages(console):
    with console.progress("Outer [red]", 2):
        console.advance("first")
        with console.progress("Inner", 4):
            console.advance("inside")
        console.advance("second")


def test_a_log_gets_lines_that_count_each_stage_apart(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    count_in_two_stages(Console())
    assert capsys.readouterr().out == "[1/2] first\n[1/4] inside\n[2/2] second\n"


def test_a_terminal_also_gets_a_bar_for_each_stage(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    count_in_two_stages(Console())
    shown = Text.from_ansi(capsys.readouterr().out.replace("\r", "\n")).plain
    assert all(text in shown for text in ("Outer [red]", "Inner", "[2/2] second", "100%"))
