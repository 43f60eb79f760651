"""Experience from a server's store, in commit order: a learner's source without simulators."""

import logging
import time
from collections import deque
from typing import Any

import torch

from actline import Client
from actline.errors import ActlineError
from actline.experience.reading import fits, read_page
from actline.policy.interface import Interface
from actline.policy.runtime import Policy
from actline.wire.experience import Chunk
from actline_trainer.fleet.pace import POLL_SECONDS, Heartbeat
from actline_trainer.fleet.transitions import Transitions, read_transitions
from actline_trainer.fleet.waiting import is_temporary
from actline_trainer.learner import Learner
from actline_trainer.replay import Episode

log = logging.getLogger(__name__)

PAGE_BYTES = 2**20


class Feed:
    """Its state is saved with replay, so each stored transition enters replay exactly once."""

    interface: Interface
    """That of the learner's policy. Set it before the first call."""

    def __init__(self, client: Client, learner: Learner) -> None:
        self.client, self.learner = client, learner
        self.cursor = self.missed = self.skipped = 0
        self._pending: deque[bytes] = deque()
        """Chunks read from the store, of which the first is in replay up to `_row`."""
        self._row = 0
        self._current: Transitions | None = None
        self._episode = Episode(learner.replay)
        self._heartbeat = Heartbeat(client)
        self._compatible = {0: True}
        self._warned: set[str] = set()

    def collect(self) -> list[float]:
        """Add one round's transitions to replay, or pause briefly if there are none."""
        self._heartbeat.beat(self.learner.steps + self.missed + self.skipped)
        try:
            rows = self._current = self._current or self._next_chunk()
        except ActlineError as error:
            if not is_temporary(error):
                raise
            if error.code != "no_policy":  # The first push is on its way.
                self._warn(f"Waiting: {error}")
            rows = None
        if rows is None:
            time.sleep(POLL_SECONDS)
        else:
            self._add(rows)
        return []

    def _add(self, rows: Transitions) -> None:
        learner, episode, config = self.learner, self._episode, self.learner.config
        count = min(config.update_every, config.steps - learner.steps)
        start, stop = self._row, min(self._row + count, len(rows.reward))
        for row in range(start, stop):
            if not rows.joins[row]:
                episode.begin(rows.obs[row])
            reward = float(rows.reward[row])
            episode.step(rows.action[row], reward, rows.next_obs[row], rows.terminated[row])
        learner.observe(rows.obs[start:stop], int(rows.ended[start:stop].sum()))
        self._row = stop
        if stop == len(rows.reward):
            episode.end(terminated=False)
            self._pending.popleft()
            self._current, self._row = None, 0

    def _next_chunk(self) -> Transitions | None:
        if not self._pending:
            page = read_page(self.client, self.cursor, PAGE_BYTES)
            self._pending.extend(page.chunks)
            self.cursor, self.missed = page.cursor, self.missed + page.missed
            if page.missed:
                log.warning("Missed %d transitions, which the server no longer has", page.missed)
        while self._pending:
            chunk = Chunk.unpack(self._pending[0])
            if self._is_compatible(chunk):
                return self._usable_rows(chunk)
            self._warn("Skipping experience that was gathered under another interface")
            self.skipped += len(chunk)
            self._pending.popleft()
        return None

    def _usable_rows(self, chunk: Chunk) -> Transitions:
        rows = read_transitions(chunk, self.interface, self.learner)
        if len(rows.reward) < len(chunk) and not self._row:  # Else counted before the checkpoint.
            self._warn("Skipping transitions whose observations are not frame_stack frames")
            self.skipped += len(chunk) - len(rows.reward)
        return rows

    def _is_compatible(self, chunk: Chunk) -> bool:
        """Shapes do not tell all: a forced push may have changed only bounds or joint names."""
        if not fits(chunk, self.interface):
            return False
        versions = set(chunk.version.tolist())
        for version in versions - self._compatible.keys():
            try:
                theirs = Policy(self.client.download(version)).interface
            except ActlineError as error:
                if error.code != "version_pruned":
                    raise
                theirs = self.interface
            self._compatible[version] = theirs == self.interface
        return all(self._compatible[version] for version in versions)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            log.warning("%s", message)
        self._warned.add(message)

    def state(self) -> dict[str, Any]:
        return {
            "interface": self.interface.model_dump_json(),
            "counts": [self.cursor, self._row, self.missed, self.skipped],
            "pending": [torch.frombuffer(bytearray(x), dtype=torch.uint8) for x in self._pending],
            "episode": self._episode.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        if Interface.model_validate_json(state["interface"]) != self.interface:
            message = "the served policy's interface has changed since this run; use another --out"
            raise ActlineError(message, "interface", 409)
        self.cursor, self._row, self.missed, self.skipped = state["counts"]
        self._pending = deque(each.numpy().tobytes() for each in state["pending"])
        self._episode.restore(state["episode"])
