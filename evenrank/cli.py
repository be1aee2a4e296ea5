"""The `evenrank` command."""

import sys

import typer

from retrieval.errors import InputError

app = typer.Typer(
    help="Related items that cover every skin tone and spread exposure.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"evenrank: {error}")
