"""`migrate` and `adopt-store`."""

from typing import Annotated

import typer

from evenrank.commands.build import Partitions
from evenrank.options import Config, Data
lazy from evenrank.engine.settings import load_settings
lazy from evenrank.jobs import adopt
lazy from evenrank.jobs import migrate as migrate_job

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
    """Move a data folder's store to the Redis in the settings, and delete the old one. Stop its service first."""
    moved = migrate_job.migrate(data, load_settings(config), from_redis, partitions)
    counts = ", ".join(f"{count:,} {name}" for name, count in moved.records.items())
    print(
        f"Moved {counts}, and deleted the old store"
        if counts
        else "The folder's store is in this Redis already"
    )
    if release := moved.catalog:
        print(f"Published {release.items:,} items as {release.snapshot}")


@app.command("adopt-store")
def adopt_store(data: Data, config: Config = None) -> None:
    """Go on with the store in the settings, after the folder's own was lost or replaced.

    Items that were deleted or hidden only in the old store come back.
    """
    settings = load_settings(config)
    empty = adopt.adopt_store(data, settings)
    store = "the store in this Redis" if settings.redis_url else "its SQLite store"
    print(f"{data} now belongs to {store}{', which is empty' if empty else ''}")
    print("Restart its service, and send again the deletions, hides and erasures that this store lacks")
