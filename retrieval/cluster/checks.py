"""What is asked of a Redis server's configuration, checked at start."""

import redis
import structlog

from retrieval.cluster.links import Address, Links
from retrieval.errors import InputError

CLUSTER_SETTINGS = {"cluster-require-full-coverage": "no", "cluster-allow-reads-when-down": "yes"}
log = structlog.get_logger()


def server_info(links: Links, address: Address, timeout: float, *sections: str) -> dict[str, str]:
    lines = links.call(address, timeout, "INFO", *sections).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def check_servers(links: Links, infos: dict[Address, dict[str, str]], timeout: float) -> bool:
    """Whether a write has to wait for the disk, as some server does not do so itself."""

    def setting(address: Address, name: str) -> str | None:
        try:
            return str(links.call(address, timeout, "CONFIG", "GET", name)[1].decode())
        except redis.ResponseError:  # hosted servers often withhold CONFIG
            return None

    can_wait, always, unset = True, True, set()
    for address, info in infos.items():
        if info["maxmemory_policy"] != "noeviction":
            raise InputError(
                f"Redis may evict evenrank's data, as its maxmemory-policy is {info['maxmemory_policy']}; put "
                "`maxmemory-policy noeviction` in redis.conf, or run `redis-cli CONFIG SET maxmemory-policy noeviction`"
            )
        logs_writes = info["aof_enabled"] == "1"
        can_wait &= logs_writes and tuple(map(int, info["redis_version"].split(".")[:2])) >= (7, 2)
        always &= logs_writes and setting(address, "appendfsync") == "always"
        if info.get("cluster_enabled") == "1":
            unset |= {
                f"`{name} {value}`"
                for name, value in CLUSTER_SETTINGS.items()
                if setting(address, name) not in (value, None)
            }
    if not always:
        effect = "each write waits up to a second for the disk" if can_wait else "a crash loses writes"
        remedy = "set `appendonly yes` and `appendfsync always`"
        log.warning("redis_not_durable", effect=effect, remedy=remedy)
    if unset:
        remedy = "set " + " and ".join(sorted(unset))
        log.warning("cluster_fails_whole", effect="a lost shard can stop the others", remedy=remedy)
    return can_wait and not always
