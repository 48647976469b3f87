import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure as Canvas

from ddmx.report.export import as_text, render, to_csv, to_latex
from ddmx.report.items import Figure, Note, Table
from ddmx.report.page import Block, Picture, Report, Section, file_stem


def test_csv_keeps_full_precision_and_disarms_formulas():
    labels = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "-1", "a=b", 'x, "y"']
    frame = pd.DataFrame({"=name": labels, "value": -np.pi}).set_index("=name")
    back = pd.read_csv(io.BytesIO(to_csv(Table("T", frame))))
    assert list(back["'=name"]) == [f"'{label}" for label in labels[:5]] + labels[5:]
    assert (back["value"] == -np.pi).all()


def test_latex_escapes_text_and_sets_numbers_as_mathematics():
    frame = pd.DataFrame({"v_bias": [r"[a] 5% & \input{x}", "Δ"], "p": [-0.25, 3.2e-12]})
    assert to_latex(Table("Two\nlines", frame)).decode().splitlines() == [
        "% Two lines",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"v\_bias & p \\",
        r"\midrule",
        r"{[}a{]} 5\% \& \textbackslash{}input\{x\} & $-0.250$ \\",
        r"$\Delta$ & $3.2\times 10^{-12}$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3.0, np.nan], ["3", ""]),
        ([12345.678, -2.0], ["12345.7", "-2.0"]),
        ([250.0, 0.004], ["250.0", "0.004"]),
        ([True, False], ["yes", "no"]),
        (["a", None], ["a", ""]),
    ],
)
def test_cells_are_rounded_for_reading(values, expected):
    assert as_text(pd.DataFrame({"x": values})) == [["x", *expected]]


@given(st.floats(allow_nan=False, allow_infinity=False, max_value=1e300, min_value=-1e300))
def test_rounding_never_turns_a_number_into_zero(value):
    ((_, _, cell),) = as_text(pd.DataFrame({"x": [1000.5, value]}))
    assert float(cell) == pytest.approx(value, rel=0.5, abs=0)


@given(st.lists(st.text() | st.sampled_from(["../x", "A", "a", "a-2", "é" * 300])))
def test_file_names_are_safe_and_distinct(texts):
    taken = set()
    stems = [file_stem(text, taken) for text in texts]
    assert len(set(stems)) == len(texts)
    assert all(re.fullmatch(r"\w[\w-]*", stem) and len(stem.encode()) < 120 for stem in stems)


def test_a_figure_is_the_same_file_every_time():
    def draw():
        figure = Canvas()
        figure.subplots().plot([0, 1])
        return render(Figure("Line", figure), ["svg", "pdf"])

    first = draw()
    assert first["pdf"].startswith(b"%PDF")
    assert first == draw()


class Parsed(HTMLParser):
    """The tags, attributes and pieces of text that a browser would find."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.add(data.strip())


def test_the_page_shows_all_text_as_written_and_needs_no_other_file():
    written = []

    def text():
        written.append(f'{len(written)}"><b>&amp;')
        return written[-1]

    table = Table(text(), pd.DataFrame({text(): [text()]}), caption=text())
    folded, picture = Table(text(), pd.DataFrame({"x": [1]})), Picture(text(), text(), b"<svg/>")
    blocks = [Block(table), Block(folded, folded=True), Block(picture), Block(Note(text()))]
    report = Report(text(), text(), {text(): text()}, [text()], {text(): [Section(text(), blocks)]})
    page = Parsed(report.html().decode())
    assert "b" not in page.tags
    assert set(written) <= page.texts
    assert ("alt", picture.title) in page.attributes
    links = [value for name, value in page.attributes if name in ("src", "href")]
    assert {re.match(r"#|data:|", link)[0] for link in links} == {"#", "data:"}
