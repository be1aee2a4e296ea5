"""A throwaway copy of a data folder, for simulated traffic."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from service.settings import Settings


@contextmanager
def private_copy(data: Path, settings: Settings) -> Iterator[tuple[Path, Settings]]:
    with tempfile.TemporaryDirectory(prefix="evenrank-simulation-") as folder:
        yield (
            shutil.copytree(data, Path(folder, "data")),
            settings.model_copy(update={"redis_url": "", "workers": 1}),
        )
