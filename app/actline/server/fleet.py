"""This worker among the others that share its store: follows it, and knows who has caught up."""

import asyncio
import logging
import math
import os
import socket
import threading
from contextlib import suppress
from time import monotonic
from typing import Any

import msgspec

from actline.arrays import Arrays
from actline.errors import ActlineError
from actline.server.catalog import Catalog
from actline.server.logs import log
from actline.server.machine import is_running
from actline.server.settings import Settings
from actline.server.traffic import ShadowReport
from actline.store.replicas import Replica, ReplicaStore, Sighting
from actline.wire import msgpack

_POLL_SECONDS = 0.025
_ROLL_CALL_SECONDS = 0.5
_CHECK_IN_SECONDS = 1
_LEASE_SECONDS = 5
_SILENCE_SECONDS = 5
_WAIT_FOR_REPLICAS = 2
_WAIT_FOR_WORKERS = 30


class Report(msgspec.Struct):
    """What a replica has seen of one policy's traffic."""

    recent: list[dict[str, Any]]
    shadow: ShadowReport | None
    latencies: list[float]
    """Requests a second in each bucket of the latency histogram."""


class Fleet:
    def __init__(self, store: ReplicaStore, catalog: Catalog, settings: Settings) -> None:
        self.me = Replica(socket.gethostname(), os.getpid(), settings.advertise_url or "")
        self.is_left_behind = False
        """Cut off from a store that others can reach, so its weights may be out of date."""
        self._store = store
        self._catalog = catalog
        self._max_staleness = settings.max_staleness_seconds
        self._others: dict[Replica, Sighting] = {}
        self._failure: str | None = None
        self._unanswered_since = math.inf
        self._in_touch_since = self._synced = monotonic()
        self._roll_called = self._checked_in = 0.0
        self._announced = 0
        self._stopping = threading.Event()
        self._follower = threading.Thread(target=self._follow, name="follower", daemon=True)

    def join(self) -> None:
        """Register before loading: a push then either waits for this worker or is seen by it."""
        self._check_in_if_possible()
        self._poll()
        self._follower.start()

    def leave(self) -> None:
        self._stopping.set()
        self._follower.join(timeout=1)
        if self.is_in_touch:
            with suppress(ActlineError):
                self._store.remove(self.me)

    @property
    def staleness(self) -> float:
        return monotonic() - self._synced

    @property
    def is_in_touch(self) -> bool:
        """Not by staleness: a process that was suspended has not lost the store."""
        return self._failure is None and monotonic() - self._unanswered_since < _SILENCE_SECONDS

    def describe_store(self) -> dict[str, Any]:
        in_touch = self.is_in_touch
        return {
            "reachable": in_touch,
            "reachable_seconds": round(monotonic() - self._in_touch_since, 3) if in_touch else 0,
            "staleness_seconds": round(self.staleness, 3),
        }

    def require_store(self) -> None:
        if not self.is_in_touch:
            message = f"The store has been out of reach for {self.staleness:.1f} s; try again later"
            raise ActlineError(message, "store_unavailable", 503)

    def left_behind_error(self) -> ActlineError:
        return ActlineError(
            f"This replica lost the store {self.staleness:.0f} s ago while others did not, "
            "so its weights may be out of date; ask another replica",
            "replica_stale",
            503,
        )

    async def confirm(self, revision: int) -> dict[str, list[str]]:
        """Wait until this server's workers all serve `revision`, and briefly for other servers."""
        await asyncio.to_thread(self._catalog.sync)
        started = monotonic()
        while True:
            others = await asyncio.to_thread(self._roll_call)
            late = [replica for replica, seen in others.items() if seen.revision < revision]
            waited = monotonic() - started
            if not any(self._is_worth_waiting(r, others[r], waited) for r in late):
                confirmed = [self.me, *(replica for replica in others if replica not in late)]
                return {"confirmed": [*map(str, confirmed)], "unconfirmed": [*map(str, late)]}
            if waited > _WAIT_FOR_WORKERS:
                message = f"The change is stored, but {late[0]} does not serve it yet"
                raise ActlineError(message, "unconfirmed", 503)
            await asyncio.sleep(min(0.005 + waited / 10, 0.1))

    def reports(self, policy: str) -> list[Report]:
        """This worker's report on a policy, then those of the others. Blocks."""
        packed = self._store.reports(self.me, _LEASE_SECONDS) if self._others else []
        theirs = [msgspec.convert(msgpack.unpack(each), dict[str, Report]) for each in packed]
        return [each[policy] for each in (self._report(), *theirs) if policy in each]

    def recent_observations(self, policy: str) -> list[Arrays]:
        return [rows for report in self.reports(policy)[:8] for rows in report.recent]

    async def watch_staleness(self) -> None:
        """Tell an outage of the store from being cut off alone, by asking the other replicas."""
        while True:
            await asyncio.sleep(min(1, self._max_staleness / 4))
            is_stale = self.staleness > self._max_staleness
            if is_stale and not self.is_left_behind and await self._others_are_in_touch():
                self.is_left_behind = self.staleness > self._max_staleness
                log("cut off from the store; refusing to act", logging.ERROR)

    async def _others_are_in_touch(self) -> bool:
        import httpx  # Only a replica in trouble needs it, and start-up is quicker without.

        async def is_in_touch(url: str) -> bool:
            with suppress(httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError):
                store = (await client.get(f"{url}/readyz")).json()["store"]
                return bool(store["reachable_seconds"] >= self._max_staleness)
            return False

        urls = {replica.url for replica in self._others}
        async with await asyncio.to_thread(httpx.AsyncClient, timeout=1) as client:
            return any(await asyncio.gather(*map(is_in_touch, urls)))

    def _follow(self) -> None:
        while not self._stopping.wait(
            _POLL_SECONDS if self._others and not self._failure else _ROLL_CALL_SECONDS
        ):
            self._unanswered_since = monotonic()
            try:
                self._poll()
            except Exception as error:
                if self._failure is None:
                    log("lost the store; serving what is loaded", logging.ERROR, cause=str(error))
                self._failure = str(error)
            self._unanswered_since = math.inf

    def _poll(self) -> None:
        # An answer that a broken network held back is only as fresh as the question.
        asked = monotonic()
        self._catalog.sync()
        now, was_in_touch = monotonic(), self.is_in_touch
        self._synced, self._failure = asked, None
        self.is_left_behind &= self.staleness > self._max_staleness
        if not was_in_touch:
            self._in_touch_since = now
            log("in touch with the store again")
        if now - self._roll_called >= _ROLL_CALL_SECONDS:
            self._roll_call()
        # A server that is alone has nobody to tell, and leaves its disk in peace.
        is_due = self._others and now - self._checked_in >= _CHECK_IN_SECONDS
        if is_due or self._catalog.revision != self._announced or not self._checked_in:
            self._check_in_if_possible()

    def _check_in_if_possible(self) -> None:
        revision = self._catalog.revision
        report = msgpack.pack(self._report()) if self._others else None
        # A full disk refuses the write, and that is no reason to stop serving or following.
        with suppress(ActlineError):
            self._store.check_in(self.me, revision, report)
            self._announced, self._checked_in = revision, monotonic()

    def _roll_call(self) -> dict[Replica, Sighting]:
        others = self._store.everyone()
        if others.pop(self.me, None) is None:
            self._checked_in = 0.0
        self._others = {
            replica: seen
            for replica, seen in others.items()
            if replica.host != self.me.host or is_running(replica.pid)
        }
        self._roll_called = monotonic()
        return self._others

    def _is_worth_waiting(self, replica: Replica, seen: Sighting, waited: float) -> bool:
        is_sibling = (replica.host, replica.url) == (self.me.host, self.me.url)
        return is_sibling or (seen.seconds_ago <= _LEASE_SECONDS and waited < _WAIT_FOR_REPLICAS)

    def _report(self) -> dict[str, Report]:
        return {
            name: Report(
                each.traffic.recent(), each.traffic.shadow_report, each.traffic.latencies.read()
            )
            for name, each in self._catalog.deployments.items()
        }
