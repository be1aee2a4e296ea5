"""Access control: the read key, the admin key and the allowed Host headers."""

import ipaddress
from functools import lru_cache
from hmac import compare_digest
from urllib.parse import urlsplit

from evenrank.engine.settings import Settings
from evenrank.errors import InputError
from evenrank.service.http.errors import Refusal

PROBES = ("/healthz", "/readyz")
PAGES = ("/", "/docs", "/openapi.json")  # open to all, as they hold no data
WRITES = ("PUT", "PATCH", "DELETE")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def require_keys_off_loopback(settings: Settings) -> None:
    if not is_loopback(settings.host) and not (settings.read_key and settings.admin_key):
        raise InputError(
            f"listening on {settings.host!r} would open the service to the network; set EVENRANK_READ_KEY and "
            "EVENRANK_ADMIN_KEY to two long random secrets, or listen on 127.0.0.1"
        )


class Access:
    def __init__(self, settings: Settings) -> None:
        self._read, self._admin = settings.read_key.encode(), settings.admin_key.encode()
        self._hosts = frozenset(host.lower() for host in settings.allowed_hosts)

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if path in PROBES:
            return
        # Without a key, only the Host header stops DNS rebinding: a website pointing its name at this machine.
        if not self._read and not _is_local(headers.get(b"host", b""), self._hosts):
            raise Refusal(
                403, "this Host is not allowed; set the keys, or add it to the allowed_hosts setting"
            )
        writes = method in WRITES
        if not (self._read or (writes and self._admin)):
            return
        if method in ("GET", "HEAD") and (path in PAGES or path.startswith("/static/")):
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        key = key.strip() if scheme.lower() == b"bearer" else b""
        reader = key and compare_digest(key, self._read)
        if (reader and not writes) or (key and compare_digest(key, self._admin)):
            return
        if reader:
            raise Refusal(403, "this needs the admin key")
        raise Refusal(401, "send a valid key as `Authorization: Bearer KEY`")


@lru_cache(maxsize=64)
def _is_local(header: bytes, allowed: frozenset[str]) -> bool:
    try:
        host = urlsplit("//" + header.decode("latin-1")).hostname or ""
    except ValueError:
        return False
    return host in allowed or is_loopback(host)
