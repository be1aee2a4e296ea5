"""The functions that `import evenrank` gives. They check their arguments, and call the engine or a job."""

from evenrank.numba_cache import ensure_numba_cache

ensure_numba_cache()
