"""The `evenrank` command."""

import atexit
import gc
import importlib
import io
import os
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path

import typer

from evenrank import commands
from evenrank.errors import InputError

gc.set_threshold(50_000)  # imports and batches make many objects and few cycles; here, workers get it too

app = typer.Typer(
    help="Related items that cover every skin tone and spread exposure.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def _find_a_place_for_compiled_code() -> None:
    """numba refuses to load where it can write neither beside the package nor in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (Path raises with no home)
    places = Path(__file__).parent, cache if cache.exists() else cache.parent
    if "NUMBA_CACHE_DIR" not in os.environ and not any(os.access(place, os.W_OK) for place in places):
        os.environ["NUMBA_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="evenrank-numba-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


def main() -> None:
    _find_a_place_for_compiled_code()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a title must not fail a command whose output is ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"evenrank: {error}")
