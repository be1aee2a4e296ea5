"""`build` and `rollback`."""

import re
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from evenrank.options import Config, Data

if TYPE_CHECKING:
    from evenrank.catalog.reading import CatalogFile
    from evenrank.jobs.reconcile import Built

app = typer.Typer()
Partitions = Annotated[
    int | None,
    typer.Option(min=1, max=4096, help="With retrieval = redis; by default 2 for each primary of a cluster."),
]


def unix_time(text: str) -> float:
    """From ISO 8601, in this machine's time zone unless it names one, or from seconds since 1970."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError, OverflowError:
        pass
    if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", text):
        return float(text)
    raise typer.BadParameter(
        f"{text!r} is no time; write it like 2027-01-04T02:00:00Z, or as seconds since 1970"
    )


@app.command()
def build(
    file: Annotated[Path, typer.Argument(help="Parquet, CSV, TSV or JSON Lines; one row for each item.")],
    data: Data,
    id_column: Annotated[str | None, typer.Option(help="The column of ids.")] = None,
    embedding_column: Annotated[str | None, typer.Option(help="The column of vectors.")] = None,
    tone_column: Annotated[str | None, typer.Option(help="The column of skin tones.")] = None,
    vectors: Annotated[Path | None, typer.Option(help="A .npy file with a vector for each row.")] = None,
    tone_scale: Annotated[
        str | None, typer.Option(help="For numbered tones: buckets, monk or fitzpatrick.")
    ] = None,
    tone_groups: Annotated[
        str | None, typer.Option(help="Your own ranges: light=1-3,medium=4-6,deep=7-10.")
    ] = None,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Skip and report bad rows.")] = False,
    as_of: Annotated[
        float | None,
        typer.Option(
            parser=unix_time,
            metavar="TIME",
            help="When the file was exported, such as 2027-01-04T02:00:00Z; by default, when it was last modified.",
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Publish even if most items, or most skin tones, would go.")
    ] = False,
    prefer_file: Annotated[
        bool,
        typer.Option(
            "--prefer-file",
            help="Let the file win over all older live changes, but for deletions and tone labels.",
        ),
    ] = False,
    partitions: Partitions = None,
    config: Config = None,
) -> None:
    """Read a catalog and publish it, whole or not at all."""
    from evenrank.catalog.reading import CatalogFile, ReadOptions
    from evenrank.engine.settings import load_settings
    from evenrank.jobs import build as job

    settings = load_settings(config)
    source = CatalogFile(
        file,
        ReadOptions(
            id_column, embedding_column, tone_column, vectors, tone_scale, tone_groups, skip_bad_rows
        ),
    )
    print(summary(source, job.build(source, data, settings, force, prefer_file, partitions, as_of)))


def summary(source: CatalogFile, built: Built) -> str:
    items, labelled = built.release.items, sum(built.group_counts[:-1])
    chosen = ", ".join(f"{role} = {column or '(no column)'}" for role, column in source.columns.items())
    lines = [
        f"Published {items:,} items of {built.dimensions} dimensions as {built.release.snapshot}",
        f"Columns: {chosen}",
        f"Attributes: {', '.join(built.attributes) or 'none'}",
    ]
    if built.resumed:
        lines.append(f"Resumed an earlier build, which had loaded {built.resumed:,} items")
    if labelled:
        shares = (
            f"{name} {count / labelled:.1%}"
            for name, count in zip(source.tones.names, built.group_counts, strict=False)
        )
        lines.append(f"Tones of the {labelled:,} labelled items: {', '.join(shares)}")
    else:
        lines.append("No item has a skin tone, so there is nothing to diversify: lists follow utility")
    lines += (f"Note: {note}" for note in source.notes)
    if source.skipped:
        lines += [
            f"Skipped {source.skipped:,} bad rows:",
            *(f"  {example}" for example in source.skipped_examples),
        ]
    lines += (f"Items that {phrase}: {count:,}" for phrase, count in built.live.items())
    return "\n".join(lines)


@app.command()
def rollback(
    what: Annotated[Literal["catalog", "model"], typer.Argument()], data: Data, config: Config = None
) -> None:
    """Undo the last build or train. Live changes stay, and those that the build replaced come back."""
    from evenrank.engine.model_store import roll_back_model
    from evenrank.engine.settings import load_settings
    from evenrank.storage.open_store import store_of

    settings = load_settings(config)
    if what == "catalog":
        from evenrank.jobs.build import roll_back

        release = roll_back(data, settings)
        print(f"Published {release.snapshot} again, built from {release.items:,} items")
        return
    with store_of(data, settings) as store:
        name = roll_back_model(store)
    print(f"The model {name} is in use again" if name else "No model is in use now: lists follow relevance")
