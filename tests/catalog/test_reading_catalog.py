import csv
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenrank.catalog.keys import KeyIndex
from evenrank.catalog.reading import CatalogFile, ReadOptions, tables
from evenrank.catalog.reading.ids import repeated
from evenrank.errors import InputError

FORMATS = ["csv", "jsonl", "parquet"]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Saves columns without the project's writer, and reads them two rows at a time."""
    monkeypatch.setattr(tables, "BATCH_ROWS", 2)

    def read(columns, extension="csv", defaults=True, **options):
        count = len(next(iter(columns.values())))
        if defaults:
            columns = {"id": [f"i{n}" for n in range(count)], "embedding": [[3.0, 4.0]] * count} | columns
        path = tmp_path / f"catalog.{extension}"
        rows = list(zip(*columns.values(), strict=True))
        if extension == "parquet":
            pl.DataFrame(columns).write_parquet(path)
        elif extension == "jsonl":
            path.write_text("\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows))
        else:
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([list(columns), *rows])
        return read_file(path, **options)

    return read


def read_file(path, **options):
    file = CatalogFile(path, ReadOptions(**options))
    batches = list(file.batches())
    names = ("ids", "vectors", "groups", "labels", "attributes")
    joined = {name: [value for batch in batches for value in getattr(batch, name)] for name in names}
    assert all(batch.vectors.dtype == np.float32 and batch.groups.dtype == np.int8 for batch in batches)
    return SimpleNamespace(file=file, **joined)


@pytest.mark.parametrize("extension", FORMATS)
def test_ids_are_kept_exactly(read, extension):
    ids = ["0042", "42", "NA", "a/b", "é", "null", " 42", "4.0"]
    assert read({"id": ids}, extension).ids == ids


@pytest.mark.parametrize("extension", FORMATS)
def test_integer_ids_are_their_digits(read, extension):
    assert read({"id": [7, 2**62 + 1]}, extension).ids == ["7", "4611686018427387905"]


@pytest.mark.parametrize(
    "text",
    [
        *("[0.3, -0.4]", "[ 0.3\n -0.4 ]", "3.0E-1,-4e-1", "{3,-4}", "(3, -4)", "3 -4", "3;-4", "[3. -4.]"),
        *("[np.float32(0.3), np.float32(-0.4)]", "array([ 3., -4.], dtype=float32)"),
    ],
)
def test_vectors_written_as_text(read, text):
    np.testing.assert_allclose(read({"embedding": [text, "[3, -4]"]}).vectors, [[0.6, -0.8]] * 2, rtol=1e-6)


@pytest.mark.parametrize("extension", FORMATS)
def test_a_vectors_length_changes_nothing(read, extension):
    scaled = [[3 * scale, 4 * scale] for scale in (1e-200, 1e-20, 1.0, 1e20, 1e200)]
    np.testing.assert_allclose(read({"embedding": scaled}, extension).vectors, [[0.6, 0.8]] * 5, rtol=1e-6)


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize(("stem", "flag"), [("Emb_", None), ("embedding ", None), ("pca", "pca")])
def test_numbered_columns_go_by_number(read, extension, stem, flag):
    numbered = {f"{stem}{n}": [n] for n in sorted(range(12), key=str)}
    items = read(
        {"id": ["a"], "size_1": [1], "size_2": [2]} | numbered, extension, False, embedding_column=flag
    )
    np.testing.assert_allclose(items.vectors[0], np.arange(12) / np.linalg.norm(np.arange(12)), rtol=1e-6)
    assert items.attributes == [{"size_1": 1, "size_2": 2}]


@pytest.mark.parametrize("extension", FORMATS)
def test_vectors_from_a_npy_file_stay_with_their_rows(read, tmp_path, extension):
    np.save(tmp_path / "v.npy", np.eye(4, dtype=np.float16))
    options = {"extension": extension, "defaults": False, "vectors": tmp_path / "v.npy"}
    items = read({"id": list("aabc")}, skip_bad_rows=True, **options)
    np.testing.assert_array_equal(items.vectors, np.eye(4)[[0, 2, 3]])
    for ids in ("abc", "abcde"):
        with pytest.raises(InputError, match=rf"has 4 vectors and the table has .*{len(ids)} rows"):
            read({"id": list(ids)}, **options)


@pytest.mark.parametrize("array", [np.ones(2), np.array([[{}, {}]]), np.array([["a", "b"]])])
def test_a_npy_file_must_hold_a_matrix_of_numbers(read, tmp_path, array):
    np.save(tmp_path / "v.npy", array)
    with pytest.raises(InputError, match="--vectors"):
        read({"id": ["a"]}, vectors=tmp_path / "v.npy")


BAD_ROWS = [
    ("embedding", [0.0, 0.0], "is zero"),
    ("embedding", [float("nan"), 1.0], "NaN"),
    ("embedding", [float("inf"), 1.0], "infinity"),
    ("embedding", [None, 1.0], "not a number"),
    ("embedding", [1.0, 2.0, 3.0], "length 3 where the others have 2"),
    ("embedding", None, "missing"),
    ("embedding", [], "missing"),
    ("id", "a", "repeats"),
    ("id", "", "id is empty"),
    ("id", None, "id is empty"),
    ("id", "x" * 513, "longer than 512"),
    ("id", "x\0y", "NUL"),
    ("skin_tone", "olive", "unknown skin tone 'olive'"),
    ("skin_tone", "4", "--tone-scale"),
]


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize(("column", "value", "message"), BAD_ROWS, ids=[case[2] for case in BAD_ROWS])
def test_a_bad_row_is_refused_by_number_or_skipped(read, extension, column, value, message):
    columns = {"id": list("abcd"), "embedding": [[1.0, n] for n in (0.0, 1.0, 2.0, 3.0)], "n": [0, 1, 2, 3]}
    columns["skin_tone"] = ["darkest", "none", "darkest", "lightest"]
    columns[column][2] = value
    row = 4 if extension == "csv" else 3
    with pytest.raises(InputError, match=rf"row {row}\b.*{message}.*--skip-bad-rows"):
        read(columns, extension)
    items = read(columns, extension, skip_bad_rows=True)
    assert (items.ids, items.groups) == (["a", "b", "d"], [3, 4, 0])
    assert [round(y / x) for x, y in items.vectors] == [row["n"] for row in items.attributes] == [0, 1, 3]
    assert items.file.skipped == 1
    assert message in items.file.skipped_examples[0]


def test_a_bad_first_row_does_not_set_the_dimension(read, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 100)
    with pytest.raises(InputError, match=r"row 2 .*length 3"):
        read({"embedding": [[1, 2, 3], [1, 2], [3, 4]]})


@pytest.mark.parametrize("vector", [b"\xff\x01", [[1.0, 2.0], [3.0, 4.0]], [date(2026, 1, 1)] * 2])
def test_a_column_that_cannot_hold_vectors(read, vector):
    with pytest.raises(InputError, match="'embedding' hold"):
        read({"embedding": [vector]}, "parquet")


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_headers_that_are_empty_or_look_like_patterns(read, extension):
    items = read({"": ["a"], "*": [1]}, extension)
    assert items.attributes == [{"column_3": "a", "*": 1}]


def test_a_vector_that_numpy_shortened(read):
    with pytest.raises(InputError, match="shortened"):
        read({"embedding": [np.ones(2000)]})


@pytest.mark.parametrize("extension", FORMATS)
def test_a_catalog_needs_an_item(read, extension):
    with pytest.raises(InputError, match="no items"):
        read({"id": []}, extension)
    with pytest.raises(InputError, match=r"every row .* is zero"):
        read({"embedding": [[0, 0]]}, extension, skip_bad_rows=True)


@given(st.lists(st.lists(st.integers(0, 40).map(str), max_size=12), max_size=12))
def test_seen_ids_agree_with_a_set(batches):
    seen, expected = KeyIndex(), set()
    for batch in batches:
        came_before = [item in expected or bool(expected.add(item)) for item in batch]
        assert repeated(pl.Series(batch, dtype=pl.String), seen).tolist() == came_before


def test_headers_and_tones_match_in_any_spelling(read):
    tones = ["Second Darkest", "second-lightest", "NONE", ""]
    columns = {"Product ID": list("abcd"), "Vector": ["1 2"] * 4, " Skin-Tone": tones}
    items = read(
        columns | {"imageUrl": ["u"] * 4, "Title": ["501"] * 4, " Brand Name ": ["b"] * 4}, defaults=False
    )
    assert items.file.columns == {"id": "Product ID", "embedding": "Vector", "skin_tone": "Skin-Tone"}
    assert (items.groups, items.labels) == ([2, 1, 4, 4], [*tones[:3], None])
    assert items.attributes[0] == {"image_url": "u", "title": "501", "Brand Name": "b"}


def test_a_columns_own_name_wins_and_a_flag_settles_the_rest(read):
    assert read({"sku": ["s"]}).attributes == [{"sku": "s"}]
    columns = {"sku": ["s"], "item_id": ["i"], "image_embedding": ["1 0"], "text_embedding": ["0 1"]}
    items = read(columns, defaults=False, id_column="SKU", embedding_column="text embedding")
    assert (items.ids, items.vectors[0].tolist(), items.attributes) == (["s"], [0, 1], [{"item_id": "i"}])
    assert read({"tone": ["warm"]}, tone_column="none").attributes == [{"tone": "warm"}]


@pytest.mark.parametrize(
    ("headers", "options", "message"),
    [
        ("sku item_id vector", {}, "'sku', 'item_id'.*--id-column"),
        ("id image_embedding text_embedding", {}, "'image_embedding', 'text_embedding'.*--embedding-column"),
        ("code vector", {}, "no id column.*'code'.*--id-column"),
        ("id title", {}, "no embedding column.*--vectors.*evenrank embed"),
        ("id emb_0 emb_2", {}, "'emb_0' to 'emb_2'"),
        ("id vector", {"tone_column": "shade"}, "--tone-column 'shade'"),
        ("id vector", {"tone_scale": "monk"}, "need a skin_tone column"),
        ("id vector", {"embedding_column": "vector", "vectors": "v.npy"}, "give one of them"),
    ],
)
def test_unclear_columns_name_the_flag(read, headers, options, message):
    with pytest.raises(InputError, match=message):
        read({header: ["1"] for header in headers.split()}, defaults=False, **options)


@pytest.mark.parametrize(
    ("labels", "scale", "groups", "expected"),
    [
        (range(1, 5), "buckets", None, [0, 1, 2, 3]),
        (range(1, 11), "monk", None, [0, 0, 0, 1, 1, 2, 2, 3, 3, 3]),
        (["I", "ii", "Type III", "4", "5.0", "VI", "none"], "fitzpatrick", None, [0, 0, 1, 2, 3, 3, 4]),
        (["Light", "deep", "none"], None, "light, medium, deep", [0, 2, 3]),
        ([3, 4, 7, 10], None, "light=1-3,medium=4-6,deep=7-10", [0, 1, 2, 2]),
        (["MST 5", "6"], "monk", "light,deep", [0, 1]),
        (range(1, 11), "monk", "light,medium,deep", [0, 0, 0, 1, 1, 1, 2, 2, 2, 2]),
        (["Very Fair", "rich"], None, "light=fair+very fair,deep=rich", [0, 1]),
    ],
)
def test_scales_and_groups(read, labels, scale, groups, expected):
    items = read({"skin_tone": list(labels)}, tone_scale=scale, tone_groups=groups)
    assert (items.groups, items.labels) == (expected, [str(label) for label in labels])


def test_numbered_tones_saved_as_floats(read):
    items = read({"skin_tone": [1.0, float("nan"), 10.0]}, "parquet", tone_scale="monk")
    assert (items.groups, items.labels) == ([0, 4, 3], ["1", None, "10"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"--tone-scale buckets\|monk\|fitzpatrick"),
        ({"skip_bad_rows": True}, "--tone-scale"),
        ({"tone_scale": "fitzpatrick"}, "row 3.*'7'"),
        ({"tone_scale": "pantone"}, "unknown --tone-scale"),
        ({"tone_groups": "all"}, "2 to 12"),
        ({"tone_groups": "a,A"}, "distinct"),
        ({"tone_groups": "a,none"}, "distinct"),
        ({"tone_groups": "a=1-5,b=5-9"}, "'5' in two groups"),
        ({"tone_groups": "a=5-1,b=7"}, "cannot use '5-1'"),
        ({"tone_groups": "a=1-3,b=5-10", "tone_scale": "monk"}, "each step"),
    ],
)
def test_unclear_tones_are_refused(read, options, message):
    with pytest.raises(InputError, match=message):
        read({"skin_tone": ["none", "7"]}, **options)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "", "NaN"], [1, -2, None, None]),
        (["1", "2", "19.90", "1e-05", "n/a"], [1.0, 2.0, 19.9, 0.00001, None]),
        (["1", "2", "0042"], None),
        (["1", "2", "12E3"], None),
        (["1", "2", "12345678901234567890"], None),
        (["1", "2", "+15551234"], None),
        (["EU", "NA"], None),
        (["1.2.3", "2.1.4"], None),
        (["1,200", "3", "1,299.50"], [1200.0, 3.0, 1299.5]),
        (["1.200", "3", "19,99"], [1200.0, 3.0, 19.99]),
        (["1.200", "0.125"], [1.2, 0.125]),
        (["TRUE", "false", ""], [True, False, None]),
        (["true", "false", "maybe"], None),
        (["01/02/2024", "", "25/03/2024"], ["2024-02-01", None, "2024-03-25"]),
        (["1/2/2024", "3/25/2024"], ["2024-01-02", "2024-03-25"]),
        (["01.02.2024"], ["2024-02-01"]),
        (["25 Mar 2024", "March 5, 2024"], ["2024-03-25", "2024-03-05"]),
        (["2024-03-25 10:30:00"], ["2024-03-25T10:30:00"]),
        (
            ["2024-03-25T10:30:00+02:00", "2024-03-25T10:30:00Z"],
            ["2024-03-25T08:30:00Z", "2024-03-25T10:30:00Z"],
        ),
        (['["a", "b, c"]', "[]", ""], [["a", "b, c"], None, None]),
        (["['a', 'b']", "[]"], [["a", "b"], None]),
        (["[36, 38]", "[40]"], [[36, 38], [40]]),
        (["[new]", "[sale]"], None),
    ],
    ids=str,
)
def test_a_csv_column_changes_type_only_if_every_cell_agrees(read, cells, expected):
    values = [{} if value is None else {"x": value} for value in expected or cells]
    assert repr(read({"x": cells}).attributes) == repr(values)


@pytest.mark.parametrize(
    ("cells", "beside", "expected"),
    [(["1/1/2024", "1/1/2024", "01/02/2024"], "3/25/2024", "2024-01-02"), (["1", "2", "1,200"], "5,5", 1.2)],
)
def test_an_ambiguous_column_follows_the_others_or_is_refused(read, cells, beside, expected):
    assert read({"x": cells, "y": [beside] * 3}).attributes[2]["x"] == expected
    with pytest.raises(InputError, match=f"'{cells[2]}' in the column 'x' could"):
        read({"x": cells})


def test_a_note_says_why_amounts_are_text(read):
    items = read({"price": ["5", "6", "ask us"], "code": ["1", "2", "007"], "cost": ["$1", "$2", "$3"]})
    assert [note.split("'")[1::2] for note in items.file.notes] == [["price", "ask us"], ["cost", "$1"]]


def test_typed_columns_become_json_values(read):
    columns = {
        "day": [date(2026, 1, 2), None],
        "at": [datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), None],
        "Created At": ["25/03/2024", None],
        "price": pl.Series([19.99, float("nan")], dtype=pl.Float32),
        "cost": [Decimal("1.50"), None],
        "brand": pl.Series(["a", ""], dtype=pl.Categorical),
        "tags": [["x", None], []],
        "grid": [[[1], [2]], None],
        "box": [{"depth": 3}, None],
        "picture": [b"\xff", None],
    }
    full, empty = read(columns, "parquet").attributes
    assert empty == {}
    assert full == {
        **{"day": "2026-01-02", "at": "2026-01-02T03:04:05Z", "created_at": "2024-03-25", "price": 19.99},
        **{"cost": 1.5, "brand": "a", "tags": ["x"], "grid": "[[1],[2]]", "box.depth": 3},
    }


def test_items_in_the_shape_of_a_put_request(read):
    assert read({"attributes": [{"Title": "t", "n": 1}]}, "jsonl").attributes == [{"title": "t", "n": 1}]


def test_merchandise_reads_with_no_options(shared_data):
    items = read_file(shared_data / "merchandise.csv")
    lines = [line.split("|") for line in (shared_data / "merchandise.csv").read_text().splitlines()[1:]]
    assert items.ids == [line[0] for line in lines]
    assert items.attributes == [{"name": line[1].strip()} for line in lines]
    vectors = np.array([json.loads(line[2]) for line in lines])
    np.testing.assert_allclose(items.vectors, vectors / np.linalg.norm(vectors, axis=1)[:, None], atol=1e-6)
    assert items.file.columns["skin_tone"] is None


def test_foundations(shared_data):
    items = read_file(shared_data / "foundations.parquet")
    assert len(items.ids) == items.file.rows == 6816
    assert np.bincount(items.groups) / 6816 == pytest.approx([0.36, 0.35, 0.17, 0.12], abs=0.01)


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize(("one", "other"), [("Price", "price"), ("in stock", "In-Stock"), ("Title", "title")])
def test_headers_that_a_filter_cannot_tell_apart_are_refused(read, extension, one, other):
    with pytest.raises(InputError, match=f"'{one}' and '{other}'"):
        read({one: ["1"], other: ["2"]}, extension)


@pytest.mark.parametrize("extension", FORMATS)
def test_a_header_that_polars_takes_for_a_pattern_is_refused(read, extension):
    with pytest.raises(InputError, match="rename it without"):
        read({"^price$": ["1"]}, extension)


def test_a_spreadsheets_error_in_a_vector_cell_is_quoted(read):
    with pytest.raises(InputError, match=r"row 3.*the vector is '#N/A', not a list"):
        read({"embedding": ["[1, 2]", "#N/A"]})


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize(
    ("caption", "divisor"),
    [
        *(("Total", 1), ("Grand total:", 1), ("Average", 5)),
        *(("Subtotal", 1), ("Total général", 1), ("Total (5 items)", 1)),
    ],
)
def test_a_row_of_totals_is_no_item(read, extension, caption, divisor):
    vectors = np.random.default_rng(0).normal(size=(5, 8))
    numbers = np.vstack([vectors, vectors.sum(axis=0) / divisor]).round(2)
    ids = ["a", "b", "total", "mean", "c"]
    columns = {"id": [*ids, caption]} | {f"emb_{n}": numbers[:, n].tolist() for n in range(8)}
    with pytest.raises(InputError, match=f"{re.escape(caption)}.*sums up the rows above"):
        read(columns, extension, defaults=False)
    assert read(columns, extension, defaults=False, skip_bad_rows=True).ids == ids


def test_a_total_is_found_where_the_ids_were_summed_too(read):
    columns = {"title": ["a", "b", "Total"], "id": [1, 2, 3], "emb_0": [1, 0, 1], "emb_1": [0, 1, 1]}
    with pytest.raises(InputError, match=r"row 4.*sums up"):
        read(columns, defaults=False)
    assert read(columns | {"title": list("abc")}, defaults=False).ids == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("created_at", ["46106", "", "45964"], ["2026-03-25", None, "2025-11-03"]),
        ("Release Date", ["46023", "46023,75"], ["2026-01-01T00:00:00", "2026-01-01T18:00:00"]),
        ("created_at", ["1774396800"], [1774396800]),
        ("price", ["46106"], [46106]),
        ("sales to date", ["46106"], [46106]),
    ],
)
def test_a_spreadsheets_serial_numbers_are_dates_under_a_dates_header(read, header, cells, expected):
    items = read({header: cells})
    assert [item.get(header) for item in items.attributes] == expected
    assert len(items.file.notes) == isinstance(expected[0], str)


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([None, None, 46106], [None, None, "2026-03-25"]),
        ([46106.0, float("nan")], ["2026-03-25", None]),
        ([46023.0, 46023.75], ["2026-01-01T00:00:00", "2026-01-01T18:00:00"]),
        ([1774396800, 1774396800000], [1774396800, 1774396800000]),
    ],
)
def test_created_at_stored_as_serial_numbers_is_read_as_dates(read, extension, cells, expected):
    items = read({"created_at": cells}, extension)
    assert [item.get("created_at") for item in items.attributes] == expected
    assert len(items.file.notes) == (cells != expected)


def test_a_typeset_minus_is_read_and_any_other_odd_cell_is_quoted(read):
    columns = {"id": ["a"], "x": ["−2"], "y": ["−2.5"], "emb_0": ["0.3"], "emb_1": ["−0.4"]}
    items = read(columns, defaults=False)
    np.testing.assert_allclose(items.vectors, [[0.6, -0.8]], rtol=1e-6)
    assert items.attributes == [{"x": -2, "y": -2.5}]
    with pytest.raises(InputError, match=r"row 2.*'\(0.4\)' in 'emb_1'"):
        read(columns | {"emb_1": ["(0.4)"]}, defaults=False)
