"""Opens the store in Redis, on one server or on a cluster, whichever the address leads to."""

from contextlib import ExitStack, closing

from evenrank.storage.redis.cluster_store import ClusterStore
from evenrank.storage.redis.nodes import Nodes
from evenrank.storage.redis.server_store import ServerStore


def connect_redis(url: str, timeout: float, accept_loss: bool = False) -> ServerStore:
    """Changes nothing, so that a Redis which turns out to be the wrong one stays as it was."""
    with ExitStack() as on_failure:
        nodes = on_failure.enter_context(closing(Nodes(url, timeout, accept_loss)))
        store = ClusterStore(nodes) if nodes.topology.clustered else ServerStore(nodes)
        on_failure.pop_all()
    return store
