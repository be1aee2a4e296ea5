#!/usr/bin/env bash
# A Redis Cluster of 3 primaries and 3 replicas, as processes on 127.0.0.1.
set -euo pipefail

action=${1:-}
folder=${2:-.cluster}
here=$(cd "$(dirname "$0")" && pwd)
PATH="$here/../.tools/bin:$PATH"

fail() {
  echo "$1" >&2
  exit 1
}

# A cluster keeps the ports that it was created on.
first=$(cat "$folder/port" 2>/dev/null || echo "${PORT:-7100}")
ports=$(seq "$first" $((first + 5)))

# Only a server that works in this folder counts: another may have taken the port.
running() {
  [[ -d $folder/$1 && $(redis-cli -p "$1" CONFIG GET dir 2>/dev/null | tail -n 1) == "$(cd "$folder/$1" && pwd -P)" ]]
}
stopped() { ! running "$1"; }
healthy() { [[ $(redis-cli -p "$1" CLUSTER INFO 2>/dev/null) == *cluster_state:ok*cluster_slots_ok:16384* ]]; }
replicated() { [[ $(redis-cli -p "$1" INFO replication) =~ master_link_status:up|state=online ]]; }

await() {
  for _ in $(seq 1200); do
    "$@" && return
    sleep 0.1
  done
  fail "the node on port $2 is still not '$1' after two minutes; see $folder/$2/redis.log"
}

start_node() {
  [[ $(redis-cli -p "$1" PING 2>/dev/null) ]] && fail "port $1 is taken; choose six free ones with PORT=FIRST"
  mkdir -p "$folder/$1"
  redis-server --bind 127.0.0.1 --port "$1" --dir "$folder/$1" --daemonize yes \
    --logfile redis.log --pidfile redis.pid \
    --include "$here/redis.conf" --include "$here/redis-cluster.conf"
}

start() {
  for port in $ports; do running "$port" || start_node "$port"; done
  for port in $ports; do await running "$port"; done
  [[ $(redis-cli -p "$first" COMMAND INFO VSIM) ]] || {
    stop
    fail "this redis-server has no vector sets; install Redis 8, such as conda-forge's redis-server"
  }
  if [[ ! -f $folder/port ]]; then
    # shellcheck disable=SC2046,SC2086
    redis-cli --cluster create $(printf '127.0.0.1:%s ' $ports) --cluster-replicas 1 --cluster-yes \
      >"$folder/create.log" || fail "the cluster could not be created; see $folder/create.log"
    echo "$first" >"$folder/port"
  fi
  for port in $ports; do await healthy "$port" && await replicated "$port"; done
  echo "export EVENRANK_REDIS_URL=redis://127.0.0.1:$first"
  echo "export EVENRANK_RETRIEVAL=redis"
}

stop() {
  for port in $ports; do stopped "$port" || redis-cli -p "$port" SHUTDOWN NOW FORCE; done
  for port in $ports; do await stopped "$port"; done
}

command -v redis-server >/dev/null || fail "redis-server is not installed; install Redis 8"
case $action in
  start) start ;;
  stop) stop ;;
  status)
    for port in $ports; do running "$port" && exec redis-cli -p "$port" CLUSTER NODES; done
    fail "no node of $folder is running"
    ;;
  destroy)
    stop
    for port in $ports; do rm -rf "${folder:?}/$port"; done
    rm -f "$folder/port" "$folder/create.log"
    rmdir "$folder" 2>/dev/null || true
    ;;
  *) fail "usage: [PORT=7100] $0 start|stop|status|destroy [FOLDER]" ;;
esac
