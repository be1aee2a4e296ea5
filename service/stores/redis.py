"""Opens the store in Redis, on one server or on a cluster, whichever the address leads to."""

from retrieval.cluster.nodes import Nodes
from service.stores.redis_cluster import ClusterStore
from service.stores.redis_server import ServerStore


def open_redis(url: str, timeout: float) -> ServerStore:
    nodes = Nodes(url, timeout)
    try:
        return ClusterStore(nodes) if nodes.topology.clustered else ServerStore(nodes)
    except BaseException:
        nodes.close()
        raise
