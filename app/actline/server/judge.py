"""Promotes or withdraws canaries by their returns, where a policy has a rule for it."""

import asyncio
import logging
from functools import partial

import numpy as np

from actline.server.catalog import Catalog
from actline.server.changes import Changes
from actline.server.logs import log
from actline.server.verdict import Verdict, judge
from actline.store.episodes import EpisodeStore
from actline.store.rollout import Rollout

_PAUSE_SECONDS = 0.25


class Judge:
    def __init__(self, store: EpisodeStore, catalog: Catalog, changes: Changes) -> None:
        self._store = store
        self._catalog = catalog
        self._changes = changes
        self._due: set[str] = set()
        self._is_due = asyncio.Event()

    def verdict(self, policy: str, rollout: Rollout) -> Verdict | None:
        """None unless a canary runs under a rule. Blocks."""
        if not (rollout.canary and rollout.canary_rule and rollout.active):
            return None
        versions = [rollout.canary.version, rollout.active]
        episodes = np.array(self._store.since(policy, rollout.canary_since, versions)).reshape(
            -1, 2
        )
        return judge(rollout.canary_rule, episodes[:, 0] == versions[0], episodes[:, 1])

    def look_again(self, policy: str) -> None:
        self._due.add(policy)
        self._is_due.set()

    async def run(self) -> None:
        while await self._is_due.wait():
            self._is_due.clear()
            due, self._due = self._due, set()
            started = asyncio.get_running_loop().time()
            for policy in due:
                try:
                    await self._decide(policy)
                except Exception as error:
                    log(
                        "could not judge a canary", logging.WARNING, policy=policy, cause=str(error)
                    )
            # However many episodes there are to read, judging takes a tenth of the time at most.
            await asyncio.sleep(_PAUSE_SECONDS + 9 * (asyncio.get_running_loop().time() - started))

    async def _decide(self, policy: str) -> None:
        judged = self._catalog[policy].rollout
        verdict = await asyncio.to_thread(self.verdict, policy, judged)
        if not (verdict and judged.canary and judged.canary_rule) or verdict.outcome == "waiting":
            return
        promote = verdict.outcome == "better" or (
            verdict.outcome == "undecided" and judged.canary_rule.undecided == "promote"
        )
        action = (
            f"{'promote' if promote else 'withdraw'} canary {judged.canary.version}: "
            f"{verdict.outcome}, mean return {verdict.difference:+.4g}, p = {verdict.p_value:.2g}"
        )
        transition = partial(Rollout.settled, judged=judged, promote=promote)
        await self._changes.apply(policy, action, "canary rule", transition)
