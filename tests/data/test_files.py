"""Each kind of file, as its source saves it, gives the same trials."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ddmx import DdmxError, read_trials
from ddmx.data import data_hash, exclusions, read_table, to_frame

CLEAN = (
    "subject,level,stimulus,response,rt\n"
    "1,très facile,1,1,0.412\n1,hard,0,0,0.655\n2,hard,1,0,1.02\n2,très facile,0,0,0.5\n"
)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)
NAMES = HEADER.split(",")


@pytest.fixture
def save(tmp_path):
    def write(content, name="trials.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def check(trials, rt=(0.412, 0.655, 1.02), response=(1, -1, -1)):
    frame = to_frame(trials)
    assert_array_equal(frame["rt"], rt)
    assert_array_equal(frame["response"], response)
    return frame


def test_a_clean_file_is_read_in_silence(save, capsys):
    frame = check(read_trials(save(CLEAN)), [0.412, 0.655, 1.02, 0.5], [1, -1, -1, -1])
    assert frame["stimulus"].tolist() == [1, -1, 1, -1]
    assert frame["level"][0] == "très facile"
    assert capsys.readouterr() == ("", "")


VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "spaces after commas": CLEAN.replace(",", ", "),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "decomposed accents": CLEAN.replace("è", "e\u0300"),
    "no-break space": CLEAN.replace(" ", "\u00a0", 1),
    "full-width digits": CLEAN.replace("0.5", "０.５"),
    "utf-16": CLEAN.encode("utf-16"),
    "header case": "Subject,level,STIMULUS, Response ,RT\n" + BODY,
    "title": "Study 1, RT, in seconds\n\n" + CLEAN,
    "title with a quote": '"Pilot\nstudy"\n' + CLEAN,
    "padded title": "Study 1;;;;\n;;;;\n" + SEMICOLONS,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n2,h", "\n\n,,,,\n  \n2,h") + ",,,,\n\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas under the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("\n2,h", f"\n{HEADER}\n2,h"),
    "quoted": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "row names": HEADER + "".join(f'\n"{i}",{r}' for i, r in enumerate(BODY.splitlines(), 1)),
    "footer": CLEAN + "END OF FILE\n",
    "comment": CLEAN.replace("\n2,h", "\n# break, 5 minutes\n2,h"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_another_way_of_saving_gives_the_same_trials(save, name):
    expected = data_hash(read_trials(save(CLEAN, "clean.csv")))
    assert data_hash(read_trials(save(VARIANTS[name]))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", ["€", "é"])
def test_a_few_symbols_among_numbers_are_decoded(save, encoding, name):
    path = save(f"subject;rt;response\r\n{name};0.5;1\r\n{name};0.6;1".encode(encoding))
    assert read_trials(path, encoding=encoding)["subject"].item() == name
    if encoding == "utf-16-le":
        with pytest.raises(DdmxError, match="give `encoding`"):
            read_trials(path)
    else:
        assert read_trials(path)["subject"].item() == name


WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "parquet": lambda frame, path: frame.set_index("subject").to_parquet(path),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "txt": lambda frame, path: frame.to_csv(path, sep=" ", index=False),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_another_format_gives_the_same_trials(save, tmp_path, suffix):
    frame, path = pd.read_csv(save(CLEAN)), tmp_path / f"trials.{suffix}"
    WRITERS[suffix](frame, path)
    assert data_hash(read_trials(path)) == data_hash(read_trials(frame))


def test_a_workbook_with_several_sheets_of_trials_needs_a_choice(save, tmp_path):
    frame, path = pd.read_csv(save(CLEAN)), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        frame[:3].to_excel(book, sheet_name="one")
        frame.to_excel(book, sheet_name="two")
    with pytest.raises(DdmxError, match="Choose one with `sheet`"):
        read_trials(path)
    with pytest.raises(DdmxError, match="Choose from: one, two"):
        read_trials(path, sheet="three")
    check(read_trials(path, sheet="one"))


def test_psychopy(save):
    path = save(
        "\ufeffcorrAns,key.keys,key.rt,intro.keys,participant,\n,,,space,01,\n"
        "right,right,0.412,,01,\nleft,left,0.655,,01,\nleft,None,,,01,\nright,left,1.02,,01,\n"
    )
    trials = read_trials(path, rt="key.rt", response="key.keys", stimulus="corrAns", upper="right")
    frame = check(trials, [0.412, 0.655, np.nan, 1.02], [1, -1, np.nan, -1])
    assert frame["omitted"].tolist() == [False, False, True, False]
    assert frame["stimulus"].tolist() == [1, -1, -1, 1]
    assert trials["subject"].item() == "01"
    assert exclusions(trials) == {"no stimulus, response or RT": 1}


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_jspsych(save, kind):
    rows = []
    for rt, key in [(412, "j"), (655, "f"), (1020, "f")]:
        rows.append({"rt": None, "stimulus": '<p id="x">+,\n</p>', "response": None, "task": "fix"})
        rows.append({"rt": rt, "stimulus": f"<b>{rt}</b>", "response": key, "task": "choice"})
    table = pd.DataFrame(rows).to_csv(index=False, quoting=1, na_rep="null")
    path = save(table if kind == "csv" else json.dumps(rows), f"data.{kind}")
    trials = read_trials(path, rt_unit="ms", upper="j", trial_rows={"task": "choice"}, history=True)
    assert_array_equal(check(trials)["prevresp"], [np.nan, 1, -1])
    assert "stimulus" not in trials
    assert trials["stimulus_original"][0, 0] == "<b>412</b>"


def test_eprime(save):
    text = (
        "C:\\study.edat3\r\nexported\r\nSubject\tProbe.RESP\tProbe.RT\tDelay\r\n"
        "3\tm\t412\t.\r\n3\tz\t655\t2\r\n3\t.\t0\t2\r\n3\tz\t1020\t2\r\n"
    )
    path = save(text.encode("utf-16"), "export.txt")
    trials = read_trials(path, rt="Probe.RT", response="Probe.RESP", upper="m", rt_unit="ms")
    frame = check(trials, [0.412, 0.655, np.nan, 1.02], [1, -1, np.nan, -1])
    assert_array_equal(frame["Delay"], [np.nan, 2, 2, 2])


def test_opensesame(save, tmp_path):
    header = "practice,response,response_time," + ",".join(f"x{i}" for i in range(87))
    rows = ["yes,m,900", "no,m,412", "no,None,2000", "no,z,655"]
    for subject in (10, 2):
        save(
            "\n".join([header, *(r + ",NA,undefined,1" * 29 for r in rows)]),
            f"subject-{subject}.csv",
        )
    options = {"rt": "response_time", "rt_unit": "ms", "upper": "m", "keep": {"practice": "no"}}
    trials = read_trials(tmp_path / "subject-*.csv", **options)
    assert trials["subject"].values.tolist() == [2, 10]
    check(trials, [0.412, np.nan, 0.655] * 2, [1, np.nan, -1] * 2)


def test_gorilla(save):
    path = save(
        "Event Index,Participant Private ID,Zone Type,Reaction Time,Response\n"
        "1,4711,,LOADING DELAY,\n2,4711,fixation,500,\n3,4711,response_keyboard,412,yes\n"
        "4,4711,response_keyboard,655,no\n1,4712,response_keyboard,1020,no\nEND OF FILE\n"
    )
    options = {"subject": "Participant Private ID", "rt": "Reaction Time", "upper": "yes"}
    trials = read_trials(
        path, rt_unit="ms", trial_rows={"Zone Type": {"contains": "resp"}}, **options
    )
    assert check(trials)["Event Index"].tolist() == [3, 4, 1]
    assert exclusions(trials) == {"not a trial, failed Zone Type contains resp": 3}


def test_bids(save, tmp_path):
    for subject, run in [("01", 1), ("01", 2), ("02", 1)]:
        text = "onset\tresponse_time\tresponse\n1\t0.4\t1\n2\t0.5\t0\n3\tn/a\tn/a\n4\t-0.1\t1\n"
        save(text, f"sub-{subject}/func/sub-{subject}_task-dots_run-{run}_events.tsv")
    options = {"rt": "response_time", "negative_rt": "drop", "history": True}
    trials = read_trials(tmp_path / "**" / "*_events.tsv", **options)
    assert trials["subject"].values.tolist() == ["01", "02"]
    assert_array_equal(trials["run"][0], [1, 1, 1, 2, 2, 2])
    assert_array_equal(trials["prevresp"][0], [np.nan, 1, -1] * 2)
    assert exclusions(trials) == {"RT of zero or less": 3}


@pytest.mark.parametrize("top", ["", "# response rt\n", "#response rt\n", "# session 2\n"])
def test_fast_dm(save, top):
    path = save(top + " 1  0.412\n0\t0.655\n0 1.02\n", "p1.dat")
    check(read_trials(path, columns=["response", "rt"]))
    if "rt" in top:
        check(read_trials(path))
    else:
        with pytest.raises(DdmxError, match=r"no header|name a headerless file's `columns`"):
            read_trials(path)


def test_hddm_and_hssm(save):
    path = save(
        ",subj_idx,rt,response\n0,0,0.412,1.0\n1,0,-0.655,0.0\n2,0,-999,-999\n3,0,999,1.0\n"
    )
    with pytest.raises(DdmxError, match=r"row 3 .*negative_rt"):
        read_trials(path)
    with pytest.raises(DdmxError, match="code for a missing value"):
        read_trials(path, negative_rt="lower")
    trials = read_trials(path, negative_rt="lower", missing=[999, -999])
    check(trials, [0.412, 0.655, np.nan, np.nan], [1, -1, np.nan, np.nan])
    assert set(trials) == {"rt", "response", "omitted"}
    trials = read_trials(path, negative_rt="omitted", missing={"rt": 999})
    check(trials, [0.412, np.nan, np.nan], [1, np.nan, np.nan])


def test_fields_of_a_pattern_become_columns_and_files_may_differ(save, tmp_path):
    save("rt,response\n0.412,1\n0.655,0\n", "a [x]/P10_day1.csv")
    save("RT;Response\n1,02;0\n", "a [x]/P10_day2.csv")
    frame = check(read_trials(tmp_path / "a [x]" / "{subject}_day{session}.csv"))
    assert frame[["subject", "session"]].values.tolist() == [["P10", 1], ["P10", 1], ["P10", 2]]


def test_each_file_of_a_list_is_a_subject(save):
    paths = [save("rt,response\n1.02,0\n", "p10.csv"), save("rt,response\n0.412,1\n", "p2.csv")]
    assert check(read_trials(paths), [0.412, 1.02], [1, -1])["subject"].tolist() == ["p2", "p10"]


def test_a_pattern_overrules_the_subject_that_every_file_names(save, tmp_path):
    for name in "ab":
        save("subject,rt,response\n1,0.5,1\n", f"{name}.csv")
    frame = to_frame(read_trials(tmp_path / "{subject}.csv"))
    assert frame[["subject", "subject_original"]].values.tolist() == [["a", 1], ["b", 1]]


def test_a_file_that_lacks_a_needed_column_is_named(save, tmp_path):
    save("rt,response\n0.412,1\n0.655,0\n", "1.csv")
    save("rt,key\n0.5,1\n", "2.csv")
    with pytest.raises(DdmxError, match=r"2\.csv has no column 'response'"):
        read_trials(tmp_path / "*.csv")


@pytest.mark.parametrize(
    ("text", "decimal"),
    [
        ('rt,response\n412,1\n655,0\n"1,020",0\n', "."),
        ("rt;response\n412;1\n655;0\n1.020;0\n", ","),
    ],
)
def test_thousands_are_not_taken_for_decimals(save, text, decimal):
    with pytest.raises(DdmxError, match=r"row 4 .*`decimal`"):
        read_trials(save(text), rt_unit="ms")
    check(read_trials(save(text), rt_unit="ms", decimal=decimal))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("rt,response\n", "a.csv", "No trials"),
        ("rt,response\n0,412,1\n0,655,0\n", "a.csv", "more fields"),
        ("rt,response\n0.4,1\n0,655,0,7\n", "a.csv", "line 3"),
        ("rt,rt,response\n0.4,0.5,1\n", "a.csv", "Two different columns"),
        ("rt,response\n0.4,1\nslow,0\n", "a.csv", "'slow' in row 3"),
        ("rt,response\n0.4,1\ninf,0\n", "a.csv", "'inf' in row 3"),
        ("time,response\n0.4,1\n", "a.csv", "rt=<name>.*time, response"),
        ("not a workbook", "a.xlsx", "Cannot read"),
        ("not columns", "a.parquet", "Cannot read"),
        ("rt,response\n0.4,\n", "a.csv", "No trial has a response"),
        ("", "a.mat", "Save the table as CSV"),
        ("[1, 2]", "a.json", "one object per row"),
    ],
)
def test_a_faulty_file_gets_a_message(save, content, name, message):
    with pytest.raises(DdmxError, match=message):
        read_trials(save(content, name))


def test_a_wrong_path_gets_a_message(tmp_path):
    with pytest.raises(DdmxError, match="No file matches"):
        read_trials(tmp_path / "*.csv")
    with pytest.raises(DdmxError, match="is a folder"):
        read_trials(tmp_path)


def test_a_table_of_other_values(save):
    table = read_table(save("Estimates\nSubject;a\n1;1,5\n2;0,75\n"))
    assert_allclose(table, [[1, 1.5], [2, 0.75]])
