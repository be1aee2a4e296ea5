"""The look that every plot shares, and plots as SVG text."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

INK, RULE, FAINT = "#39414d", "#c3c8d0", "#e6e8ec"
GREY = "#7d8694"
# They stay apart under colour blindness.
COLOURS = ("#0b6fb8", "#d9730d", "#12936f", "#b8579b", "#5b4bc4", "#a08a00", "#4aa8d8")
WIDTH = 10.0
STYLE: dict[str, Any] = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
    "text.parse_math": False,  # an arm may be called $5 off$
    "axes.edgecolor": RULE,
    "axes.labelcolor": INK,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.02,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.color": INK,
    "ytick.color": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "evenrank",
}


def colour(index: int) -> str:
    """The baseline, 0, is grey."""
    return COLOURS[(index - 1) % len(COLOURS)] if index else GREY


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        yield


def panels(columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH, height), layout="tight")
    return figure, list(figure.subplots(1, columns, squeeze=False, **options)[0])


def as_percent(axis: Any, signed: bool = False, ticks: int = 5) -> None:
    def label(value: float, _: int) -> str:
        text = f"{round(value * 100, 6):{'+' if signed else ''},g}%"
        return text.replace("-", "−") if abs(value) > 1e-9 else "0"

    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(label))


def draw_lorenz(axes: Axes, curves: Sequence[Sequence[float]], unit: str) -> None:
    axes.plot([0, 1], [0, 1], color=RULE, linestyle=":")
    for index, curve in enumerate(curves):
        axes.plot(np.linspace(0, 1, len(curve)), curve, color=colour(index), linewidth=2)
    axes.set(xlabel="Items, least popular first", ylabel=f"Share of {unit}", xlim=(0, 1), ylim=(0, 1))
    as_percent(axes.xaxis)
    as_percent(axes.yaxis)


def svg(figure: Figure) -> str:
    """The `<svg>` element alone, the same for the same figure."""
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
