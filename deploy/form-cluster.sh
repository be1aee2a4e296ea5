#!/bin/sh
# Usage: form-cluster.sh HOST:PORT... Joins new nodes into a cluster with one replica for each primary,
# unless they are one already, and waits until every node serves.
set -eu

reports() {
  redis-cli -u "redis://$1" cluster info | tr -d '\r' | grep -qx "$2"
}

if reports "$1" cluster_known_nodes:1; then
  redis-cli --cluster create "$@" --cluster-replicas 1 --cluster-yes
fi
tries=0
for node; do
  until reports "$node" cluster_state:ok; do
    tries=$((tries + 1))
    [ "$tries" -lt 120 ] || { echo "$node is not part of a working cluster; its log has the cause" >&2; exit 1; }
    sleep 0.5
  done
done
