"""The `evenrank` command."""

import importlib
import pkgutil
import sys

import typer

from evenrank import commands
from retrieval.errors import InputError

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
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"evenrank: {error}")
