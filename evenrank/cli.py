"""The `evenrank` command."""

import gc
import importlib
import io
import pkgutil
import sys

import typer

from evenrank import commands
from evenrank.errors import InputError
from evenrank.numba_cache import ensure_numba_cache

gc.set_threshold(50_000)  # imports and batches make many objects and few cycles; workers import this too

app = typer.Typer(
    help="Related items that cover every skin tone and spread exposure.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    ensure_numba_cache()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a title must not fail a command whose output is ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"evenrank: {error}")
