"""Sends commands to the nodes that own their slots, all nodes at once and within a deadline.

redis-py's cluster pipeline cannot return the shards that did answer, keep one deadline over its retries,
or put WAIT on the connection that wrote. So its connections are used directly.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import redis
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

from retrieval.cluster.checks import check_servers, server_info
from retrieval.cluster.links import Address, Command, Links, replies_to, send
from retrieval.cluster.topology import Topology
from retrieval.errors import Unavailable

Call = tuple[int, Command]  # a slot, and a command whose keys are all in it
Confirm = Callable[[Address, Any, float], None]
PAUSE = 0.02  # before asking a cluster again
PATIENCE = 0.25  # the share of a search's time that one node may use up before its replica is asked
_NOT_NOW = TryAgainError, ClusterDownError, redis.BusyLoadingError
_LOST = redis.ConnectionError, redis.TimeoutError


class _Route(NamedTuple):
    address: Address
    mode: str = ""  # READONLY on a replica; ASKING on the node that a slot is moving to


class _NotSent(redis.ConnectionError):
    pass


class Nodes:
    def __init__(self, url: str, timeout: float) -> None:
        self._links, self.timeout = Links(url), timeout
        try:
            first = server_info(self._links, self._links.seed, timeout)
            self.topology = Topology(self._links, first.get("cluster_enabled") == "1")
        except redis.RedisError as error:
            raise _unavailable(error) from None
        try:
            self._awaits_disk = check_servers(self._links, self._infos(first), timeout)
        except BaseException as error:
            self.close()
            raise (_unavailable(error) if isinstance(error, redis.RedisError) else error) from None

    def _infos(self, first: dict[str, str]) -> dict[Address, dict[str, str]]:
        infos = {self._links.seed: first}
        for address in set(self.topology.addresses()) - set(infos):
            try:
                infos[address] = server_info(self._links, address, self.timeout)
            except _LOST:
                self.topology.doubt(address)
        return infos

    def read(self, calls: Sequence[Call], timeout: float = 0) -> list[Any]:
        """Every reply, from the primaries; or Unavailable."""
        return self._insist(calls, timeout or self.timeout, None, True)

    def write(self, calls: Sequence[Call], timeout: float = 0, repeatable: bool = False) -> list[Any]:
        """Returns once each write is on its primary's disk and on that primary's live replicas."""
        return self._insist(calls, timeout or self.timeout, self._confirm, repeatable)

    def _insist(
        self, calls: Sequence[Call], timeout: float, confirm: Confirm | None, repeatable: bool
    ) -> list[Any]:
        topology, deadline = self.topology, time.monotonic() + timeout
        replies: list[Any] = [None] * len(calls)
        routes = {at: _Route(topology.owners[slot].primary) for at, (slot, _) in enumerate(calls)}
        while failures := self._round(calls, routes, replies, timeout, deadline, confirm):
            for error in failures.values():
                unharmed = isinstance(error, (AskError, _NotSent, *_NOT_NOW))
                again = topology.clustered and (unharmed or (repeatable and isinstance(error, _LOST)))
                if not again or time.monotonic() + PAUSE > deadline:
                    raise _unavailable(error)
            if not all(isinstance(error, AskError) for error in failures.values()):
                time.sleep(PAUSE)
            routes = {
                at: _redirect(error, routes[at]) or _Route(topology.owners[calls[at][0]].primary)
                for at, error in failures.items()
            }
        return replies

    def ask(
        self, calls: Sequence[Call], timeout: float, deadline: float, slow: bool = False
    ) -> tuple[list[Any], bool]:
        """The replies that come in time, None for the others, and whether all came from primaries.

        A replica stands in for a silent primary. `slow` commands may take until the deadline.
        """
        replies: list[Any] = [None] * len(calls)
        answering = {slot: self._answering(slot) for slot in {slot for slot, _ in calls}}
        wanted, whole = {at: answering[slot] for at, (slot, _) in enumerate(calls)}, True
        while wanted:
            routes = {at: route for at, route in wanted.items() if route}
            whole &= all(route and route.mode != "READONLY" for route in set(wanted.values()))
            until = deadline if slow else min(deadline, time.monotonic() + timeout * PATIENCE)
            failed = self._round(calls, routes, replies, timeout * PATIENCE, until, None, blame=not slow)
            again = self.topology.clustered and time.monotonic() < deadline
            wanted = {
                at: _redirect(error, routes[at]) or self._answering(calls[at][0])
                for at, error in failed.items()
                if again and isinstance(error, (AskError, TryAgainError, *_LOST))
            }
            whole &= len(wanted) == len(failed)
        return replies, whole

    def _answering(self, slot: int) -> _Route | None:
        shard, silent = self.topology.owners[slot], self.topology.silent
        if shard.primary not in silent:
            return _Route(shard.primary)
        replica = next((one for one in shard.replicas if one not in silent), None)
        return replica and _Route(replica, "READONLY")

    def _round(
        self,
        calls: Sequence[Call],
        routes: dict[int, _Route],
        replies: list[Any],
        timeout: float,
        deadline: float,
        confirm: Confirm | None,
        blame: bool = True,
    ) -> dict[int, Exception]:
        """Fills in `replies`, and returns what went wrong with the rest."""
        batches, failures, sent = defaultdict(list), dict[int, Exception](), []
        for at, route in routes.items():
            batches[route].append(at)
        for route, batch in batches.items():
            commands, wanted = _framed([calls[at][1] for at in batch], route.mode)
            try:
                send(connection := self._links.take(route.address, timeout), commands)
                sent.append((route.address, connection, batch, len(commands), wanted))
            except _LOST as error:
                self.topology.doubt(route.address)
                # Only a refused connection is sure to have carried nothing.
                refused = isinstance(error.__cause__ or error.__context__, ConnectionRefusedError)
                failures |= dict.fromkeys(batch, _NotSent(error) if refused else error)
        for address, connection, batch, count, wanted in sent:
            try:
                answers = replies_to(connection, count, deadline)[wanted]
                if confirm and not all(isinstance(answer, Exception) for answer in answers):
                    confirm(address, connection, deadline)
                self._links.give_back(address, timeout, connection)
            except _LOST as error:
                self.topology.doubt(address if blame or isinstance(error, redis.ConnectionError) else None)
                answers = [error] * len(batch)
            for at, answer in zip(batch, answers, strict=True):
                if isinstance(answer, Exception):
                    failures[at] = answer
                else:
                    replies[at] = answer
        if failures:
            self.topology.doubt()
        return failures

    def _confirm(self, address: Address, connection: Any, deadline: float) -> None:
        def wait(*command: Any, most: float) -> Any:
            seconds = min(most, 0.9 * (deadline - time.monotonic()))
            connection.send_command(*command, max(1, int(seconds * 1000)))  # never on a new connection
            reply = replies_to(connection, 1, deadline)[0]
            if isinstance(reply, Exception):
                raise _unavailable(reply)
            return reply

        if self._awaits_disk and not wait("WAITAOF", 1, 0, most=3600)[0]:
            raise Unavailable("Redis did not get the write onto its disk in time")
        topology = self.topology
        while topology.clustered:
            shard = next((shard for shard in topology.shards if shard.primary == address), None)
            if shard is None:  # a node that has just got its first slots, or one that was just deposed
                time.sleep(PAUSE)
                topology.doubt()
            replicas = [one for one in shard.replicas if one not in topology.excused] if shard else []
            if shard and (not replicas or wait("WAIT", len(replicas), most=0.1) >= len(replicas)):
                return
            if time.monotonic() + PAUSE > deadline:
                raise Unavailable("a replica of Redis did not get the write in time; try again shortly")
            for replica in replicas:
                topology.excuse_if_out(replica)

    def close(self) -> None:
        self.topology.close()
        self._links.close()


def _framed(commands: list[Command], mode: str) -> tuple[list[Command], slice]:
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
    elif isinstance(error, _NOT_NOW):
        remedy = "wait until it has loaded its data and all its shards are up"
    elif isinstance(error, _LOST):
        remedy = "check that it is running, and that EVENRANK_REDIS_URL is its address"
    elif isinstance(error, redis.OutOfMemoryError):
        remedy = "raise its maxmemory, or set retention_days"
    else:
        remedy = "its own log may say more"
    return Unavailable(f"Redis cannot be used: {cause}; {remedy}")
