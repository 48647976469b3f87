"""Every row of a file is read or counted."""

import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddmx import DdmxError, read_trials
from ddmx.data import exclusions, to_frame

SEPARATORS = ["\t", ",", ";", "|", " "]


def table(words, position):
    frame = pd.DataFrame({"rt": [(300 + i) / 1000 for i in range(len(words))], "response": 1})
    frame.insert(position, "word", words)
    return frame


def unquoted(frame, separator, end="\n"):
    return end.join(separator.join(map(str, row)) for row in [frame.columns, *frame.values])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "trials.txt"

    def read_text(text, **options):
        path.write_bytes(text.encode())
        return read_trials(path, **options)

    return read_text


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("closing", ['world"', '"world', "world"])
def test_a_stray_quotation_mark_swallows_no_rows(read, separator, position, closing, capsys):
    words = ["a"] * 100 + ['"Hello', *["b"] * 99, closing] + ["c"] * 99
    frame = table(words, position)
    found = to_frame(read(unquoted(frame, separator, "\r\n")))
    assert found[list(frame)].values.tolist() == frame.values.tolist()
    assert "quotation mark as text: line 102" in capsys.readouterr().err


@given(
    st.lists(st.sampled_from(['"a', 'b"', "c", '"', 'd"e']), min_size=1, max_size=8),
    st.sampled_from(SEPARATORS),
    st.integers(0, 2),
)
def test_any_unquoted_text_is_read_as_written(read, words, separator, position):
    assert read(unquoted(table(words, position), separator))["word"].values.tolist() == [words]


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_cell_may_span_lines(read, separator, position, quoting):
    words = ['<p id="x">+,\n\nrgb(0,0,0);\n</p>', "a\nb", "plain", '"Hello', 'world"']
    text = table(words, position).to_csv(sep=separator, index=False, quoting=quoting)
    assert read(text)["word"].values.tolist() == [words]


def test_a_stray_mark_leaves_quoted_cells_whole(read):
    trials = read('rt,response,word,note\n0.5,1,"a,b","c\n0.6,0,d,"e,f"\n')
    assert to_frame(trials)[["word", "note"]].values.tolist() == [["a,b", '"c'], ["d", "e,f"]]


@pytest.mark.parametrize("middle", ["0.6,0,b\nbreak", "0.6,0\n0.6,0"])
def test_lines_that_may_be_rows_or_a_cell_need_a_word(read, middle):
    text = f'rt,response,word\n0.4,1,x\n0.5,1,"a\n{middle}\n0.7,1,c"\n'
    with pytest.raises(DdmxError, match=r"lines 3 to 6 .*multiline=False.*multiline=True"):
        read(text)
    assert read(text, multiline=True)["rt"].values.tolist() == [[0.4, 0.5]]
    trials = read(text, multiline=False, missing=["break"])
    assert trials.sizes["trial"] + sum(exclusions(trials).values()) == 5
    assert to_frame(trials)["rt"].tolist() == [0.4, 0.5, *[0.6] * middle.count("0.6"), 0.7]


@pytest.mark.parametrize("separator", ["\t", ","])
def test_unanswered_trials_of_a_narrow_table_are_not_blank_lines(read, separator):
    trials = read("rt,response\n0.5,1\n,\n\n0.6,0\n,\n".replace(",", separator))
    assert trials["omitted"].values.tolist() == [[False, True, False, True]]
    assert exclusions(trials) == {"empty row": 1}


@pytest.mark.parametrize("first", ["NA NA\n1 0.5\n", ",\n1,0.5\n"])
def test_a_headerless_file_may_start_with_an_unanswered_trial(read, first):
    assert read(first, columns=["response", "rt"])["omitted"].values.tolist() == [[True, False]]


def test_data_above_the_table_is_counted(read):
    assert exclusions(read("Study\n0.4,1\n0.3,0\nrt,response\n0.5,1\n")) == {"above the table": 2}
    assert exclusions(read("1\n1 0.5\n", columns=["response", "rt"])) == {"above the table": 1}


def test_a_sheet_that_may_continue_the_trials_needs_a_choice(tmp_path):
    frame, path = table(list("abc"), 0), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        frame.to_excel(book, sheet_name="one", index=False)
        frame.to_excel(book, sheet_name="more", index=False, header=False)
    with pytest.raises(DdmxError, match=r"'more' has no header.*`sheet`"):
        read_trials(path)
    assert read_trials(path, sheet="one").sizes["trial"] == 3


def test_a_broken_link_among_the_files_is_named(tmp_path):
    (tmp_path / "1.csv").write_text("rt,response\n0.5,1\n")
    try:
        (tmp_path / "2.csv").symlink_to(tmp_path / "gone")
    except OSError:
        pytest.skip("this system does not allow links")
    with pytest.raises(DdmxError, match=r"Cannot read .*2\.csv"):
        read_trials(tmp_path / "*.csv")


def test_counts_survive_a_second_reading(read):
    trials = read("rt,response\n0.5,1\n0.1,1\n0.9,0\n", keep={"rt": {"gt": 0.2}})
    again = read_trials(trials, keep={"response": 1})
    assert exclusions(again) == {"failed rt > 0.2": 1, "failed response = 1": 1}
