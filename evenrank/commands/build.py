"""`build` and `rollback`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import evenrank
from evenrank.errors import InputError
from evenrank.options import Config, Data
from evenrank.times import unix_time
lazy from evenrank.engine.model_store import roll_back_model
lazy from evenrank.engine.settings import load_settings
lazy from evenrank.jobs.build import roll_back
lazy from evenrank.storage.open_store import store_of

app = typer.Typer()
Partitions = Annotated[
    int | None,
    typer.Option(min=1, max=4096, help="With retrieval = redis; by default 2 for each primary of a cluster."),
]


def _time(text: str) -> str:
    try:
        unix_time(text)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    return text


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
        str | None,
        typer.Option(
            parser=_time,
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
    built = evenrank.build(
        file,
        data,
        id_column=id_column,
        embedding_column=embedding_column,
        tone_column=tone_column,
        vectors=vectors,
        tone_scale=tone_scale,
        tone_groups=tone_groups,
        skip_bad_rows=skip_bad_rows,
        as_of=as_of,
        force=force,
        prefer_file=prefer_file,
        partitions=partitions,
        config=config,
    )
    print(summary(built))


def summary(built: evenrank.BuildResult) -> str:
    chosen = ", ".join(f"{role} = {column or '(no column)'}" for role, column in built.columns.items())
    lines = [
        f"Published {built.items:,} items of {built.dimensions} dimensions as {built.snapshot}",
        f"Columns: {chosen}",
        f"Attributes: {', '.join(built.attributes) or 'none'}",
    ]
    if built.resumed:
        lines.append(f"Resumed an earlier build, which had loaded {built.resumed:,} items")
    if labelled := sum(built.tones.values()):
        shares = (f"{name} {count / labelled:.1%}" for name, count in built.tones.items())
        lines.append(f"Tones of the {labelled:,} labelled items: {', '.join(shares)}")
    else:
        lines.append("No item has a skin tone, so there is nothing to diversify: lists follow utility")
    lines += (f"Note: {note}" for note in built.notes)
    if built.skipped:
        lines.append(f"Skipped {built.skipped:,} bad rows:")
        lines += (f"  {example}" for example in built.skipped_examples)
    lines += (f"Items that {phrase}: {count:,}" for phrase, count in built.live_changes.items())
    return "\n".join(lines)


@app.command()
def rollback(
    what: Annotated[Literal["catalog", "model"], typer.Argument()], data: Data, config: Config = None
) -> None:
    """Undo the last build or train. Live changes stay, and those that the build replaced come back."""
    settings = load_settings(config)
    if what == "catalog":
        release = roll_back(data, settings)
        print(f"Published {release.snapshot} again, built from {release.items:,} items")
        return
    with store_of(data, settings) as store:
        name = roll_back_model(store)
    print(f"The model {name} is in use again" if name else "No model is in use now: lists follow relevance")
