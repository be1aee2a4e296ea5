import csv
import json
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenrank.catalog.reading import delimited, jsonlines
from evenrank.catalog.reading.formats import ROW
from evenrank.catalog.reading.tables import Table
from evenrank.catalog.writing import write_table
from evenrank.errors import InputError

CLEAN = [{"user": "007", "item": "a", "save": "1"}, {"user": "NA", "item": None, "save": "0"}]


def rows_of(path, known=()):
    return pl.concat(Table(path, known).batches()).drop(ROW).to_dicts()


@pytest.mark.parametrize("known", [(), ("User", "item")])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [
        "user,item,save\n007,a,1\nNA,,0",
        '\ufeff"user", item ,save\n"007",a,1\nNA,"",0\n',
        "Spring export\n\nuser,item,save\n007,a,1\nNA,,0\n",
        "Spring export,,\n,,\nuser,item,save\n\n007,a,1\n,,\n  \nNA,,0\n,,,,,\n\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text, newline, separator, known):
    (tmp_path / "t.CSV").write_bytes(text.replace(",", separator).replace("\n", newline).encode())
    assert rows_of(tmp_path / "t.CSV", known) == CLEAN


def test_known_headers_tell_the_header_from_a_wide_title(tmp_path):
    (tmp_path / "t.csv").write_text("Exported,on,Monday\nuser,item,save\n007,a,1\nNA,,0\n")
    assert rows_of(tmp_path / "t.csv", ["user"]) == CLEAN


def test_a_line_inside_a_quoted_cell_is_not_taken_for_the_header(tmp_path):
    (tmp_path / "t.csv").write_text('a,b\n"one\ntwo",x\n1,"y\nz\nw"\n"\nv\n",2\n')
    assert rows_of(tmp_path / "t.csv")[0] == {"a": "one\ntwo", "b": "x"}


def test_a_very_long_cell_does_not_hide_the_header(tmp_path):
    (tmp_path / "t.csv").write_text(f'Export\nid,vector\n1,"{"0.5, " * 40_000}"\n')
    assert [row["id"] for row in rows_of(tmp_path / "t.csv", ["id"])] == ["1"]


def test_one_column_and_unnamed_columns(tmp_path):
    (tmp_path / "one.csv").write_text("caption\nred dress\nblue coat\n")
    assert rows_of(tmp_path / "one.csv") == [{"caption": "red dress"}, {"caption": "blue coat"}]
    (tmp_path / "index.csv").write_text(",a,b\n0,x,y\n")
    assert rows_of(tmp_path / "index.csv") == [{"column_1": "0", "a": "x", "b": "y"}]


def test_rows_keep_their_numbers_across_blocks_and_bad_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 400)
    bad = [row for row in range(3, 301) if row % 7 == 0 or 100 < row < 160 or row == 300]
    lines = [
        f"{row},x,too,many" if row in bad else "" if row % 5 == 0 else f"{row},x" for row in range(3, 301)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["Title", "row,text", *lines]))
    reported = []
    frames = list(Table(tmp_path / "t.csv", ["row"]).batches(lambda row, problem: reported.append(row)))
    assert len(frames) > 3
    assert reported == bad
    good = [row for row in range(3, 301) if row not in bad and row % 5]
    assert pl.concat(frames).select(ROW, pl.col("row").cast(int)).rows() == [(row, row) for row in good]


def test_json_lines_have_one_schema_though_keys_and_types_come_late(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonlines, "BATCH_BYTES", 4)
    records = [
        {"id": 1, "size": 38, "price": 5, "tags": "sale"},
        {"id": 2**70, "size": "M", "price": 5.5, "tags": ["new", 2], "box": {"depth": 3}},
        {"id": 3, "size": float("nan"), "price": float("nan")},
    ]
    (tmp_path / "t.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    assert rows_of(tmp_path / "t.jsonl") == [
        {"id": "1", "size": "38", "price": 5.0, "tags": ["sale"], "box.depth": None},
        {"id": str(2**70), "size": "M", "price": 5.5, "tags": ["new", "2"], "box.depth": 3},
        {"id": "3", "size": None, "price": None, "tags": None, "box.depth": None},
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"a,b\n1,2\n1,2,3\n", "row 3: 3 cells under 2 headers"),
        ("t.csv", b"a,b,a \n1,2,3\n", "two columns named 'a'"),
        ("t.csv", "a,b\ncafé,1\n".encode("cp1252"), "not UTF-8"),
        ("t.csv", ("a,b\n" + "tea,1\n" * 9000 + "café,1\n").encode("cp1252"), "not UTF-8"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("t.jsonl", b'{"a": 1}\n{"a": ', "row 2: not valid JSON"),
        ("t.jsonl", b'[{"a": 1}]', "one object on each line"),
        ("t.parquet", b"PAR1 cut short", "file is complete"),
        ("t.xlsx", b"PK", "use a .parquet, .csv"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path / name)


texts = st.text(st.sampled_from("ab1 ,;|\t\"\n'é="), min_size=1, max_size=8).filter(str.strip)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(texts, texts), min_size=1, max_size=6), st.sampled_from(["csv", "tsv", "jsonl", "pq"])
)
def test_any_text_comes_back(tmp_path_factory, rows, extension):
    path = tmp_path_factory.mktemp("t") / f"t.{extension}"
    frame = pl.DataFrame(rows, ["a", "b"], orient="row")
    assert write_table(path, frame.iter_slices(2)) == len(rows)
    assert rows_of(path) == frame.to_dicts()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def frames():
        yield pl.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    (tmp_path / "t.parquet").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(tmp_path / "t.parquet", frames())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_formulas_stay_text_for_a_spreadsheet(tmp_path):
    cells = ["=1+1", "+1", "-a", "@SUM(A1)", " =1", "\tx", "a=b"]
    frame = pl.DataFrame({"=text": cells, "score": -0.5, "at": datetime(2026, 1, 2)})
    write_table(tmp_path / "t.csv", [frame], spreadsheet_safe=True)
    with (tmp_path / "t.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=text", "score", "at"]
    assert [row[0] for row in rows] == [f"'{cell}" for cell in cells[:-1]] + ["a=b"]
    assert {row[1] for row in rows} == {"-0.5"}
    write_table(tmp_path / "t.jsonl", [frame], spreadsheet_safe=True)
    assert pl.read_ndjson(tmp_path / "t.jsonl")["=text"].to_list() == cells


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("frames", [[], [pl.DataFrame(schema={"a": pl.String})]])
def test_no_rows_still_make_a_file(tmp_path, extension, frames):
    assert write_table(tmp_path / f"t.{extension}", frames, spreadsheet_safe=True) == 0
    assert (tmp_path / f"t.{extension}").exists()
