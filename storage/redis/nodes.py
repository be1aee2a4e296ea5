"""Sends commands to the nodes that own their slots, to all nodes at once and within a deadline.

redis-py's cluster pipeline cannot return the shards that did answer, keep one deadline over its retries,
or put WAIT on the connection that wrote. So its connections are used directly.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import redis
from redis.exceptions import (
    AskError,
    ClusterDownError,
    MasterDownError,
    MovedError,
    ReadOnlyError,
    TryAgainError,
)

from evenrank.errors import Unavailable
from evenrank.storage.redis import checks
from evenrank.storage.redis.checks import Server
from evenrank.storage.redis.connections import Address, Command, Connections, replies_to, send
from evenrank.storage.redis.topology import Topology, slot_of

Call = tuple[int, Command]  # a slot, and a command whose keys are all in it
Confirm = Callable[[Address, Any, float], None]
PAUSE = 0.02  # before asking a cluster again
NODE_TIME_SHARE = 0.25  # the share of a search's time that one node may use up before its replica is asked
_TEMPORARY = TryAgainError, ClusterDownError, redis.BusyLoadingError
_NO_REPLY = redis.ConnectionError, redis.TimeoutError
_DEMOTED = ReadOnlyError, MasterDownError  # from a primary that a failover has made a replica
_REPLICA_LATE = "a replica of Redis did not get the write in time; try again shortly"
RECOUNT_SECONDS = 0.2  # outside a cluster, how long the number of replicas is remembered


class _Route(NamedTuple):
    address: Address
    mode: str = ""  # READONLY on a replica; ASKING on the node that a slot is moving to


class _NotSent(redis.ConnectionError):
    pass


class Nodes:
    def __init__(self, url: str, timeout: float, accept_loss: bool = False) -> None:
        """With `accept_loss`, any persistence will do, and no write waits for the disk."""
        self._connections, self.timeout = Connections(url), timeout
        self._replicas, self._recount_at = 0, 0.0
        with ExitStack() as on_failure:
            on_failure.callback(self._connections.close)
            try:
                checks.check_entry_point(first := Server(self._connections, self._connections.seed, timeout))
                self.topology = Topology(self._connections, first.is_clustered)
                on_failure.callback(self.topology.close)
                checks.check_eviction(servers := [first, *self._other_servers()])
                checks.check_cluster_settings(servers)
                self._awaits_disk = not accept_loss and checks.check_durability(servers)
            except redis.RedisError as error:
                raise _unavailable(error) from None
            self._version = min(server.version for server in servers)
            on_failure.pop_all()

    def _other_servers(self) -> Iterator[Server]:
        for address in set(self.topology.addresses()) - {self._connections.seed}:
            try:
                yield Server(self._connections, address, self.timeout)
            except _NO_REPLY:
                self.topology.recheck(address)

    def require_vector_sets(self) -> None:
        key, has_vrange = "evenrank:absent", True
        try:
            self._connections.call(
                self.topology.owners[slot_of(key)].primary, self.timeout, "VRANGE", key, "-", "+", 1
            )
        except redis.RedisError as error:  # a shard that is down says nothing about the command
            has_vrange = isinstance(error, (AskError, *_TEMPORARY, *_NO_REPLY))
        checks.check_vector_sets(self._version, has_vrange)

    def read(self, calls: Sequence[Call], timeout: float = 0) -> list[Any]:
        """Every reply, from the primaries. Raises Unavailable if any is missing."""
        return self._send_with_retries(calls, timeout or self.timeout, None, True)

    def write(self, calls: Sequence[Call], timeout: float = 0, repeatable: bool = False) -> list[Any]:
        """Returns once each write is on its primary's disk and on that primary's live replicas."""
        return self._send_with_retries(calls, timeout or self.timeout, self._confirm, repeatable)

    def _send_with_retries(
        self, calls: Sequence[Call], timeout: float, confirm: Confirm | None, repeatable: bool
    ) -> list[Any]:
        topology, deadline = self.topology, time.monotonic() + timeout
        replies: list[Any] = [None] * len(calls)
        routes = {at: _Route(topology.owners[slot].primary) for at, (slot, _) in enumerate(calls)}
        while failures := self._send_once(
            calls, routes, replies, timeout=timeout, deadline=deadline, confirm=confirm
        ):
            for error in failures.values():
                not_executed = isinstance(error, (AskError, _NotSent, *_TEMPORARY))
                again = topology.clustered and (not_executed or (repeatable and isinstance(error, _NO_REPLY)))
                if not (again or isinstance(error, _DEMOTED)) or time.monotonic() + PAUSE > deadline:
                    raise _unavailable(error)
            if not all(isinstance(error, AskError) for error in failures.values()):
                time.sleep(PAUSE)
            routes = {
                at: _redirect(error, routes[at]) or _Route(topology.owners[calls[at][0]].primary)
                for at, error in failures.items()
            }
        return replies

    def read_available(
        self, calls: Sequence[Call], timeout: float, deadline: float, slow: bool = False
    ) -> tuple[list[Any], bool]:
        """The replies that come in time, None for the others, and whether all came from primaries.

        A replica answers for an unresponsive primary. `slow` commands may take until the deadline.
        """
        replies: list[Any] = [None] * len(calls)
        route_of_slot = {slot: self._read_route(slot) for slot in {slot for slot, _ in calls}}
        wanted, complete = {at: route_of_slot[slot] for at, (slot, _) in enumerate(calls)}, True
        share = timeout * NODE_TIME_SHARE
        while wanted:
            routes = {at: route for at, route in wanted.items() if route}
            complete &= all(route and route.mode != "READONLY" for route in set(wanted.values()))
            until = deadline if slow else min(deadline, time.monotonic() + share)
            failed = self._send_once(calls, routes, replies, timeout=share, deadline=until, slow=slow)
            again = self.topology.clustered and time.monotonic() < deadline
            wanted = {
                at: _redirect(error, routes[at]) or self._read_route(calls[at][0])
                for at, error in failed.items()
                if again and isinstance(error, (AskError, TryAgainError, *_NO_REPLY))
            }
            complete &= len(wanted) == len(failed)
        return replies, complete

    def _read_route(self, slot: int) -> _Route | None:
        shard, unresponsive = self.topology.owners[slot], self.topology.unresponsive
        if shard.primary not in unresponsive:
            return _Route(shard.primary)
        replica = next((one for one in shard.replicas if one not in unresponsive), None)
        return replica and _Route(replica, "READONLY")

    def _send_once(
        self,
        calls: Sequence[Call],
        routes: dict[int, _Route],
        replies: list[Any],
        *,
        timeout: float,
        deadline: float,
        confirm: Confirm | None = None,
        slow: bool = False,
    ) -> dict[int, Exception]:
        """Sends each call by its route and fills in `replies`. Returns the errors, by the index of the call."""
        batches, failures, sent = defaultdict(list), dict[int, Exception](), []
        for at, route in routes.items():
            batches[route].append(at)
        for route, batch in batches.items():
            commands, wanted = _with_mode([calls[at][1] for at in batch], route.mode)
            try:
                send(connection := self._connections.take(route.address, timeout), commands)
                sent.append((route.address, connection, batch, len(commands), wanted))
            except _NO_REPLY as error:
                self.topology.recheck(route.address)
                # Only if the connection was refused is it certain that Redis ran none of the commands.
                refused = isinstance(error.__cause__ or error.__context__, ConnectionRefusedError)
                failures |= dict.fromkeys(batch, _NotSent(error) if refused else error)
        for address, connection, batch, count, wanted in sent:
            try:
                answers = replies_to(connection, count, deadline)[wanted]
                if confirm and not all(isinstance(answer, Exception) for answer in answers):
                    confirm(address, connection, deadline)
                self._connections.give_back(address, timeout, connection)
                if any(isinstance(answer, _DEMOTED) for answer in answers):
                    self._connections.close()  # only a new connection can reach the new primary
                    self._recount_at = 0.0
            except _NO_REPLY as error:
                only_busy = slow and not isinstance(error, redis.ConnectionError)
                self.topology.recheck(None if only_busy else address)
                answers = [error] * len(batch)
            for at, answer in zip(batch, answers, strict=True):
                if isinstance(answer, Exception):
                    failures[at] = answer
                else:
                    replies[at] = answer
        if failures:
            self.topology.recheck()
        return failures

    def _confirm(self, address: Address, connection: Any, deadline: float) -> None:
        if self._awaits_disk and not _wait(connection, deadline, "WAITAOF", 1, 0, most=3600)[0]:
            raise Unavailable(
                "Redis did not get the write onto its disk in time; check the disk, and that it has neither "
                f"`appendfsync no` nor `no-appendfsync-on-rewrite yes`, or {checks.ACCEPT_LOSS}"
            )
        if self.topology.clustered:
            self._await_shard(address, connection, deadline)
        else:
            self._await_replicas(address, connection, deadline)

    def _await_replicas(self, address: Address, connection: Any, deadline: float) -> None:
        """Waits for every replica that the primary still counts, as any of them may be promoted."""
        while True:
            if time.monotonic() >= self._recount_at:
                self._replicas = self._connections.count_replicas(address, self.timeout)
                self._recount_at = time.monotonic() + RECOUNT_SECONDS
            replicas = self._replicas
            if not replicas or _wait(connection, deadline, "WAIT", replicas, most=0.1) >= replicas:
                return
            if time.monotonic() + PAUSE > deadline:
                raise Unavailable(_REPLICA_LATE)
            self._recount_at = 0.0

    def _await_shard(self, address: Address, connection: Any, deadline: float) -> None:
        topology = self.topology
        while True:
            shard = next((shard for shard in topology.shards if shard.primary == address), None)
            if shard is None:  # a node that has just got its first slots, or one that was just demoted
                time.sleep(PAUSE)
                topology.recheck()
            replicas = (
                [one for one in shard.replicas if one not in topology.offline_replicas] if shard else []
            )
            count = len(replicas)
            if shard and (not count or _wait(connection, deadline, "WAIT", count, most=0.1) >= count):
                return
            if time.monotonic() + PAUSE > deadline:
                raise Unavailable(_REPLICA_LATE)
            for replica in replicas:
                topology.check_replica(replica)

    def close(self) -> None:
        self.topology.close()
        self._connections.close()


def _wait(connection: Any, deadline: float, *command: Any, most: float) -> Any:
    """WAIT or WAITAOF, for at most `most` seconds, on the connection that wrote."""
    seconds = min(most, 0.9 * (deadline - time.monotonic()))
    connection.send_command(*command, max(1, int(seconds * 1000)))  # never on a new connection
    reply = replies_to(connection, 1, deadline)[0]
    if isinstance(reply, Exception):
        raise _unavailable(reply)
    return reply


def _with_mode(commands: list[Command], mode: str) -> tuple[list[Command], slice]:
    """What to send, and which of the replies answer the commands."""
    if mode == "READONLY":
        return [("READONLY",), *commands, ("READWRITE",)], slice(1, -1)
    if mode == "ASKING":
        return [part for command in commands for part in (("ASKING",), command)], slice(1, None, 2)
    return commands, slice(None)


def _redirect(error: Exception, route: _Route) -> _Route | None:
    if not isinstance(error, AskError):
        return None
    address = error.host or route.address[0], error.port
    return _Route(address, "" if isinstance(error, MovedError) else "ASKING")


def _unavailable(error: Exception) -> Unavailable:
    cause = str(error).rstrip(".")
    if isinstance(error, redis.AuthenticationError):
        remedy = "put its user and password in EVENRANK_REDIS_URL"
    elif isinstance(error, redis.exceptions.NoPermissionError):
        remedy = "its ACL has to allow this user that command, and the keys evenrank:*"
    elif isinstance(error, _DEMOTED):
        remedy = "it is a replica now, so EVENRANK_REDIS_URL has to lead to the new primary"
    elif isinstance(error, _TEMPORARY):
        remedy = "wait until it has loaded its data and all its shards are up"
    elif isinstance(error, _NO_REPLY):
        remedy = "check that it is running, and that EVENRANK_REDIS_URL is its address"
    elif isinstance(error, redis.OutOfMemoryError):
        remedy = "raise its maxmemory, or set retention_days"
    else:
        remedy = "its own log may say more"
    return Unavailable(f"Redis cannot be used: {cause}; {remedy}")
