"""Where compiled code is kept."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def ensure_numba_cache() -> None:
    """numba refuses to load where it can write neither beside the package nor in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (Path raises with no home)
    places = Path(__file__).parent, cache if cache.exists() else cache.parent
    if "NUMBA_CACHE_DIR" not in os.environ and not any(os.access(place, os.W_OK) for place in places):
        os.environ["NUMBA_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="evenrank-numba-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
