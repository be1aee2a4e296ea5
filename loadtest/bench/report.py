"""Results, printed as Markdown rows as they come."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

FORMAT = 1


class Missing(Exception):
    """A program or a file that a part needs is not on this machine."""


@dataclass
class Row:
    section: str
    measure: str
    evenrank: float | None = None
    baseline: float | None = None
    ratio: float | None = None
    target: str = ""
    met: bool | None = None
    error: str | None = None


@dataclass
class Report:
    method: dict[str, Any] = field(default_factory=dict)
    json_file: Path | None = None
    rows: list[Row] = field(default_factory=list)
    _section: str = ""

    def section(self, title: str) -> None:
        self._section = title
        print(f"\n### {title}\n\n| Measure | evenrank | Peer or baseline | Ratio | Target | Met |")
        print("|---|--:|--:|--:|---|---|", flush=True)

    def value(
        self,
        measure: str,
        ours: float,
        baseline: float | None = None,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """A figure whose target, if it has one, is on the figure itself."""
        self._add(Row(self._section, measure, ours, baseline, None, *_judge(ours, at_least, at_most, "")))

    def ratio(
        self,
        measure: str,
        ours: float,
        baseline: float,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """A figure whose target, if it has one, is on its ratio to the baseline."""
        ratio = ours / baseline
        self._add(Row(self._section, measure, ours, baseline, ratio, *_judge(ratio, at_least, at_most, "×")))

    def note(self, text: str) -> None:
        self._add(Row(self._section, text))

    @contextmanager
    def attempt(self, measure: str) -> Iterator[None]:
        """A failure becomes a row, and the run goes on."""
        try:
            yield
        except Missing as lack:
            self._add(Row(self._section, f"{measure}: skipped, as {lack}"))
        except Exception as error:
            traceback.print_exc()
            self._add(Row(self._section, measure, met=False, error=repr(error)))

    def _add(self, row: Row) -> None:
        self.rows.append(row)
        ratio = "" if row.ratio is None else f"{row.ratio:.2f}×"
        met = "**failed to run**" if row.error else {True: "yes", False: "**no**", None: ""}[row.met]
        cells = row.measure, _figure(row.evenrank), _figure(row.baseline), ratio, row.target, met
        print(f"| {' | '.join(cells)} |", flush=True)
        if self.json_file:
            results = {"format": FORMAT, "method": self.method, "rows": self.rows}
            pending = self.json_file.with_name(f"{self.json_file.name}.new")
            pending.write_bytes(msgspec.json.format(msgspec.json.encode(results, enc_hook=float)))
            pending.replace(self.json_file)


def _judge(
    figure: float, at_least: float | None, at_most: float | None, unit: str
) -> tuple[str, bool | None]:
    if at_least is not None:
        return f"≥ {at_least:.3g}{unit}", bool(figure >= at_least)
    if at_most is not None:
        return f"≤ {at_most:.3g}{unit}", bool(figure <= at_most)
    return "", None


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}"
