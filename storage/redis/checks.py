"""The requirements on a Redis server, checked at start.

Hosted servers often withhold CONFIG, and an ACL may deny INFO and ROLE, so each fact has a second source.
"""

from collections.abc import Sequence
from typing import Any

import redis

from evenrank.errors import InputError
from evenrank.logs import get_logger
from evenrank.storage.redis.connections import Address, Connections

CLUSTER_SETTINGS = {"cluster-require-full-coverage": "no", "cluster-allow-reads-when-down": "yes"}
ACCEPT_LOSS = "set EVENRANK_REDIS_ACCEPT_LOSS=true"
log = get_logger(__name__)


def server_info(connections: Connections, address: Address, timeout: float, *sections: str) -> dict[str, str]:
    lines = connections.call(address, timeout, "INFO", *sections).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


class Server:
    """What one server says about itself."""

    def __init__(self, connections: Connections, address: Address, timeout: float) -> None:
        self._connections, self._address, self._timeout = connections, address, timeout
        try:
            self._info = server_info(connections, address, timeout)
        except redis.ResponseError:
            self._info = self._info_from_hello()
        self.version = tuple(map(int, self._info["redis_version"].split(".")[:2]))
        self.is_sentinel = "sentinel" in (self._info.get("redis_mode"), self._info.get("server_mode"))
        self.is_clustered = self._info.get("cluster_enabled") == "1"
        self.is_replica = self._info.get("role") in ("slave", "replica")

    def _info_from_hello(self) -> dict[str, str]:
        """The answer to HELLO, which no ACL can deny, under INFO's names."""
        reply = self._connections.call(self._address, self._timeout, "HELLO", 2)
        said = dict(zip(reply[::2], reply[1::2], strict=True))
        return {
            "redis_version": said[b"version"].decode(),
            "redis_mode": said[b"mode"].decode(),
            "cluster_enabled": "1" if said[b"mode"] == b"cluster" else "0",
            "role": said.get(b"role", b"").decode(),
        }

    def try_command(self, *command: Any) -> Any:
        """None if the server refuses the command."""
        try:
            return self._connections.call(self._address, self._timeout, *command)
        except redis.ResponseError:
            return None

    def setting(self, name: str) -> str | None:
        reply = self.try_command("CONFIG", "GET", name)
        return str(reply[1].decode()) if reply else None

    def eviction_policy(self) -> str | None:
        return self._info.get("maxmemory_policy") or self.setting("maxmemory-policy")

    def has_replica(self) -> bool:
        return self._connections.count_replicas(self._address, self._timeout) > 0

    def why_not_on_disk(self) -> str:
        """Why this server cannot confirm that a write is on its disk; empty if it can."""
        if "aof_enabled" in self._info:
            logs_writes = self._info["aof_enabled"] == "1"
        elif appendonly := self.setting("appendonly"):
            logs_writes = appendonly == "yes"
        elif self.version >= (7, 2):  # without an append-only file, WAITAOF is an error
            logs_writes = self.try_command("WAITAOF", 1, 0, 1) is not None
        else:
            return "does not say whether it has an append-only file (allow INFO)"
        if not logs_writes:
            return "has no append-only file"
        for name, value in ("appendfsync", "no"), ("no-appendfsync-on-rewrite", "yes"):
            if self.setting(name) == value:
                return f"does not always sync its append-only file (`{name} {value}`)"
        return ""


def check_entry_point(server: Server) -> None:
    """The server that the URL names."""
    if server.is_sentinel:
        raise InputError(
            "the Redis URL names a Sentinel, which holds no data; "
            "use an address that always leads to the primary, such as a proxy's or your provider's"
        )
    if server.is_replica and not server.is_clustered:
        raise InputError(
            "the Redis URL names a replica, which takes no writes; use an address that leads to the primary"
        )
    if server.version < (7, 0):
        raise InputError(f"this is Redis {_dotted(server.version)}; upgrade it to 7 or newer")


def check_eviction(servers: Sequence[Server]) -> None:
    """The volatile policies evict only keys that expire, and no data is in such a key."""
    policies = {server.eviction_policy() for server in servers}
    for policy in sorted(filter(None, policies)):
        if policy != "noeviction" and not policy.startswith("volatile-"):
            raise InputError(
                f"Redis may evict evenrank's data, as its maxmemory-policy is {policy}; put "
                "`maxmemory-policy noeviction` in redis.conf, or run `redis-cli CONFIG SET maxmemory-policy noeviction`"
            )
    if None in policies:
        log.warning("redis_eviction_unknown", remedy="check that maxmemory-policy is not one of allkeys-*")


def check_durability(servers: Sequence[Server]) -> bool:
    """Refuses a primary whose crash would lose writes. Returns whether a write has to wait for the disk."""
    reasons = [server.why_not_on_disk() for server in servers]
    for server, reason in zip(servers, reasons, strict=True):
        if reason and not server.is_replica and not server.has_replica():
            raise InputError(
                f"Redis {reason} and has no replica, so a crash would bring back deleted items and erased users; "
                "give it `appendonly yes`, `appendfsync always` and `no-appendfsync-on-rewrite no`, or a replica, "
                f"or {ACCEPT_LOSS}"
            )
    primaries = [at for at, server in enumerate(servers) if not server.is_replica]
    if any(reasons[at] for at in primaries):
        return False
    if all(server.setting("appendfsync") == "always" for server in servers):
        return False
    can_wait = all(server.version >= (7, 2) for server in servers)
    effect = "a write may wait a second for the disk" if can_wait else "a crash can lose a second of writes"
    if not can_wait or any(server.setting("appendfsync") not in ("always", None) for server in servers):
        log.warning("redis_syncs_late", effect=effect, remedy="set `appendfsync always`")
    return can_wait


def check_cluster_settings(servers: Sequence[Server]) -> None:
    unset = {
        f"`{name} {value}`"
        for server in servers
        for name, value in CLUSTER_SETTINGS.items()
        if server.is_clustered and server.setting(name) not in (value, None)
    }
    if unset:
        remedy = "set " + " and ".join(sorted(unset))
        log.warning("cluster_fails_whole", effect="a lost shard can stop the others", remedy=remedy)


def check_vector_sets(version: tuple[int, ...], has_vrange: bool) -> None:
    """Before 8.4 there is no VRANGE, and a filter on a list attribute silently loses matches."""
    if version < (8, 4) or not has_vrange:
        found = f"this is Redis {_dotted(version)}" if version < (8, 4) else "this one refuses VRANGE"
        raise InputError(
            f"retrieval = redis needs the vector sets of Redis 8.4 or newer, and {found}; "
            "upgrade it and allow those commands, or set EVENRANK_RETRIEVAL=faiss"
        )


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
