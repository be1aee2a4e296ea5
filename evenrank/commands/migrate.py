"""`migrate`."""

from typing import Annotated

import typer

from evenrank.commands.build import Partitions
from evenrank.options import Config, Data

app = typer.Typer()
FromRedis = Annotated[
    str | None,
    typer.Option(help="The Redis that holds the folder's feedback, if it is not in SQLite.", metavar="URL"),
]


@app.command()
def migrate(
    data: Data,
    from_redis: FromRedis = None,
    partitions: Partitions = None,
    config: Config = None,
) -> None:
    """Copy a data folder, feedback included, to the Redis in the settings. Stop its service first."""
    from service.jobs import migrate as job
    from service.settings import load_settings

    moved = job.migrate(data, load_settings(config), from_redis, partitions)
    counts = ", ".join(f"{count:,} {name}" for name, count in moved.records.items())
    print(f"Moved {counts}" if counts else "An earlier run moved the feedback, so it is not copied again")
    if built := moved.catalog:
        print(f"Published {built.release.items:,} items as {built.release.snapshot}")
