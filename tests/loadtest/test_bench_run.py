import json
import subprocess
import sys

from evenrank.loadtest.bench.processes import cost_of
from evenrank.loadtest.bench.report import Report


def bench(*arguments):
    command = [sys.executable, "-m", "evenrank.loadtest.bench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_tiny_run_outlives_a_failing_section_and_reuses_its_builds(tmp_path):
    flags = "--sizes", "500x16", "--seconds", 0.5, "--work", tmp_path, "--json", tmp_path / "results.json"
    (tmp_path / "broken.parquet").write_text("no table")
    done = bench(
        "discovery", "build", "changes", "recall", *flags, "--foundations", tmp_path / "broken.parquet"
    )
    failed, *rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert done.returncode == 1
    assert "broken.parquet" in failed["error"]
    assert len(rows) == 3 + 1 + 18, done.stderr
    assert all(row["evenrank"] > 0 and f"| {row['measure']} |" in done.stdout for row in rows)
    assert all(row["met"] for row in rows if row["section"].startswith("Recall"))

    done = bench("build", "discovery", *flags, "--foundations", tmp_path / "missing.parquet")
    assert done.returncode == 0 and "skipped, as there is no" in done.stdout
    assert json.loads((tmp_path / "results.json").read_text())["rows"][:3] == rows[:3]


def test_an_unknown_section_is_refused_by_name(tmp_path):
    done = bench("htp", "--work", tmp_path)
    assert done.returncode == 2
    assert "no section htp" in done.stderr


def test_targets_are_judged_on_the_ratio_or_on_the_figure(capsys):
    report = Report()
    report.ratio("Faster", 2500, 1000, at_least=3)
    report.ratio("Smaller", 30, 20, at_most=2)
    report.value("Recall", 0.99, 0.5, at_least=0.98)
    assert capsys.readouterr().out.splitlines() == [
        "| Faster | 2,500 | 1,000 | 2.50× | ≥ 3× | **no** |",
        "| Smaller | 30 | 20 | 1.50× | ≤ 2× | yes |",
        "| Recall | 0.99 | 0.5 |  | ≥ 0.98 | yes |",
    ]


def test_peak_memory_is_the_commands_own():
    ballast = b"x" * 300_000_000
    assert 100 < cost_of(sys.executable, "-c", "b'x' * 100_000_000").peak_mb < len(ballast) / 2e6
