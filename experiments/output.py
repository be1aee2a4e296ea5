"""Writing results."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from evenrank.catalog.files import replacing
from evenrank.errors import InputError


def check_folder(out: Path) -> None:
    """Before the work, so that none is wasted."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give a folder with --out")


def write_files(folder: Path, texts: Mapping[str, str]) -> None:
    """Replace the files only once all of them are written."""
    with ExitStack() as files:
        for name, text in texts.items():
            files.enter_context(replacing(folder / name)).write(text.encode())
