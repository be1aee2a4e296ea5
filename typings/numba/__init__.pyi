# numba ships no types. To its callers, a compiled function is the function that was written.
from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

def njit(**options: Any) -> Callable[[_F], _F]: ...
def __getattr__(name: str) -> Any: ...
