"""Files as people save them, and the command from end to end."""

import json
import re

import polars as pl
import pytest
from typer.testing import CliRunner

from evenrank.commands.analyze import app
from evenrank.errors import InputError
from evenrank.experiments.analysis import analyze, parse_weights
from evenrank.experiments.reading.files import log_batches
from evenrank.experiments.reading.log import reduce_log
from evenrank.experiments.reading.summary import OPTIONAL, REQUIRED
from evenrank.experiments.reading.users import read_users

TS = pl.col("ts")


def lists_in(path):
    return reduce_log(log_batches(path, REQUIRED, OPTIONAL)).lists


@pytest.mark.parametrize(
    "change",
    [
        pl.all(),
        TS.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        TS.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
        TS.dt.strftime("%d/%m/%Y %H:%M:%S"),
        TS.dt.epoch("s"),
        TS.dt.epoch("ms"),
        pl.col("save", "hide").cast(pl.Boolean),
        pl.col("position", "save").cast(pl.Float64),
        pl.col("skin_tone", "period").str.to_titlecase().str.replace("_", " "),
        pl.col("skin_tone").fill_null("none").cast(pl.Categorical),
        pl.col("hide", "value").replace(0, None),
        pl.col("value").cast(pl.String).str.replace(".", ",", literal=True),
    ],
)
def test_other_spellings_give_the_same_lists(small_log, tmp_path, change):
    small_log.write_parquet(tmp_path / "clean.parquet")
    changed = small_log.with_columns(change).rename(lambda name: name.replace("_", " ").title())
    changed.write_parquet(tmp_path / "log.parquet")
    (tmp_path / "log.csv").write_text("Export\n\n" + changed.write_csv(separator=";") + "\n;;\n")
    for name in ("log.parquet", "log.csv"):
        assert lists_in(tmp_path / name).equals(lists_in(tmp_path / "clean.parquet"))


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("save", "2", "row 2: save is '2'; use 0 or 1"),
        ("save", None, "row 2: save is empty"),
        ("position", "0", "counting from 1"),
        ("user_id", None, "row 2: user_id is empty"),
        ("ts", "soon", "row 2: ts is 'soon'"),
        ("period", "pre", "use before, during or after"),
        ("value", "lots", "row 2: value is 'lots'"),
        ("skin_tone", "darkst", "'darkst', which is not one of"),
    ],
)
def test_a_bad_value_is_refused_and_nothing_is_written(small_log, tmp_path, column, value, words):
    rows = small_log.cast(pl.String)
    rows[0, column] = value
    rows.write_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match=words):
        analyze(tmp_path / "log.csv", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_files_that_are_not_logs(small_log, tmp_path):
    small_log.drop("save").write_csv(tmp_path / "no_save.csv")
    small_log.head(0).write_parquet(tmp_path / "empty.parquet")
    small_log.with_columns(ts=pl.lit("01/02/2027 10:00")).write_csv(tmp_path / "dates.csv")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    problems = {
        "no_save.csv": "named save",
        "empty.parquet": "no rows",
        "dates.csv": "day-first or month-first",
        "cut.parquet": "cannot read",
    }
    for name, words in problems.items():
        with pytest.raises(InputError, match=f"{name}.*{words}|{words}.*{name}"):
            analyze(tmp_path / name, tmp_path / "out")


def test_users_file(tmp_path):
    path = tmp_path / "users.csv"
    path.write_text("User ID;Tenure Days;Region\n007;1,5;NA\n7;;EU\n7;;eu\n")
    assert read_users(path).to_dict(as_series=False) == {
        "user_id": ["007", "7"],
        "tenure_days": [1.5, None],
        "region": ["NA", "EU"],
    }
    path.write_text("user_id,country\na,US\na,GB\n")
    with pytest.raises(InputError, match="row 3"):
        read_users(path)
    path.write_text("user_id,Home Town,home_town\na,Leeds,York\n")
    with pytest.raises(InputError, match="'Home Town' and 'home_town'"):
        read_users(path)


def test_weights():
    assert parse_weights("control=9, b=1") == {"control": 9, "b": 1}
    for text in ("control", "a=1,a=2", "a=x"):
        with pytest.raises(InputError, match="--weights"):
            parse_weights(text)


@pytest.mark.parametrize(
    ("columns", "simulated"),
    [
        ({}, False),
        ({"simulated": 0}, False),
        ({"simulated": 1}, True),
        ({"Simulated": True}, True),
        ({"simulated": pl.when(pl.int_range(pl.len()) == 100).then(1)}, True),
        ({"user_id": pl.lit("shopper-0-000017")}, False),
        # As release 0.1.0 simulated them.
        ({"user_id": pl.lit("shopper-0-000017"), "request_id": "list-" + pl.col("request_id")}, True),
    ],
)
def test_a_log_says_itself_whether_it_is_simulated(small_log, tmp_path, columns, simulated):
    marked = small_log.with_columns(**columns)
    marked.write_parquet(tmp_path / "log.parquet")
    marked.write_csv(tmp_path / "log.csv")
    marked.write_ndjson(tmp_path / "log.jsonl")
    for path in tmp_path.iterdir():
        assert reduce_log(log_batches(path, REQUIRED, OPTIONAL)).simulated == simulated, path


def test_the_command_writes_an_offline_report_where_text_stays_text(log, traits, tmp_path):
    hostile = "<script>$\\x$</script>"
    log.with_columns(pl.col("variant").replace({"treatment": hostile, "control": "a"})).write_parquet(
        tmp_path / "log.parquet"
    )
    traits.with_columns(pl.col("country").replace("US", hostile)).write_csv(tmp_path / "users.csv")
    files = map(str, [tmp_path / "log.parquet", "--out", tmp_path, "--users", tmp_path / "users.csv"])
    result = CliRunner().invoke(app, [*files, "--control", "a", "--simulated"], catch_exceptions=False)

    report, page = json.loads((tmp_path / "report.json").read_text()), (tmp_path / "report.html").read_text()
    assert result.stdout.splitlines() == report["verdict"]
    assert (report["version"], report["simulated"], list(report["arms"])) == (1, True, ["a", hostile])
    assert "<script" not in page
    assert not re.search(r'(src|href)="[^#]|url\([^#]', page)
    assert page.index("are simulated") < page.index("Verdict") < page.index("<svg") < page.index("<table")
    assert all(f"{abs(row['coef']):.3f}"[:-1] in page for row in report["effects"])
