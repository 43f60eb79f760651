"""The training loop of a learner with no simulator: only the robots can say what is better."""

import logging
import threading
from statistics import fmean

import onnx

from actline.errors import ActlineError
from actline.policy.interface import SPEC_KEY, Interface
from actline.policy.runtime import Policy
from actline_trainer.checkpoint import load_checkpoint
from actline_trainer.directory import RunDirectory, Summary
from actline_trainer.export import Export, as_json
from actline_trainer.fleet.feed import Feed
from actline_trainer.fleet.served import ServedActor
from actline_trainer.fleet.standing import Standing
from actline_trainer.fleet.waiting import is_temporary, patiently
from actline_trainer.loop import Loop
from actline_trainer.publisher import Publisher

log = logging.getLogger(__name__)

SILENCE_SECONDS = 30


class FleetLoop(Loop):
    def __init__(
        self,
        feed: Feed,
        directory: RunDirectory,
        summary: Summary,
        publisher: Publisher,
        served: Interface | None,
        canary_share: float,
        critic_warmup: int,
    ) -> None:
        super().__init__(feed.learner, feed, directory, summary)
        self.feed, self.publisher, self.served = feed, publisher, served
        self.canary_share, self.critic_warmup = canary_share, critic_warmup
        self._last_episode = 0.0

    def prepare(self, resume: bool, actor: ServedActor | None) -> None:
        """Nothing is written or pushed until all that could be refused has been checked."""
        if actor:
            actor.load_into(self.learner)
        ours = Policy(self._export().onnx())
        self.feed.interface = ours.interface
        if resume:
            state = load_checkpoint(self.directory.checkpoint)
            self.feed.restore(state["source"])
            self.learner.restore(state["learner"])
        is_served = self.publisher.served_policy(ours.interface) is not None
        if actor:
            actor.check(self.learner, ours)
        if is_served and (earlier := self._standing().episodes):
            self._last_episode = earlier[-1]["finished"]
        self.directory.write_summary(self.summary)
        self.directory.write_config(self.config)
        if not resume:
            self._save()
        if not is_served:
            # As a canary, it goes live only if the server is still empty when it arrives.
            self.publisher.offer(self._export().onnx(), self.canary_share)

    def finish(self, stop: threading.Event) -> None:
        """Publish the final weights, or the run's best if the latest have fallen behind those."""
        self.publisher.wait()  # Or a canary still on its way would be displaced by the next.
        standing = patiently(self._standing, stop, self.config.push_timeout)
        best = standing.past_best()
        if best and standing.next_push(self.learner.updates) == "live":
            log.info("Ending on the weights of version %d, with which robots did best", best)
            self._offer(self._as_final(self.feed.client.download(best)), None)
        elif not self._publish(standing) and standing.lacks(self.learner.updates):
            self.directory.write("policy.onnx", self._export().onnx())
            log.info("The final weights are not pushed, but they are in %s", self.directory.policy)
        self._write_summary()
        self.publisher.finish()

    def _evaluate(self) -> float | None:
        """Publish, and return the mean of the episodes that have ended since the last time."""
        self.learner.require_finite_weights()
        is_sending = self.publisher.pending  # Asked first, or the standing might not show the push.
        try:
            standing = self._standing()
        except ActlineError as error:
            if not is_temporary(error):
                raise
            return None
        if not is_sending and self.learner.steps < self.config.steps:
            self._publish(standing)
        ended = [each for each in standing.episodes if each["finished"] > self._last_episode]
        if not ended:
            return None
        self._last_episode = ended[-1]["finished"]
        return fmean(each["return"] for each in ended)

    def _publish(self, standing: Standing) -> bool:
        """Returns whether the weights were pushed."""
        self.summary.best_return = max(standing.means.values(), default=None)
        push = standing.next_push(self.learner.updates)
        if push == "live":
            self._offer(self._export().onnx(), None)
        elif push == "canary" and self.learner.updates > self.critic_warmup:
            self._offer(self._export().onnx(), self.canary_share)
            if not standing.is_judged:
                log.info(
                    "The canary will wait for `actline activate` or `actline canary --stop`. "
                    "`actline canary-rule` lets the robots' returns decide"
                )
        else:
            return False
        return True

    def _offer(self, file: bytes, canary_share: float | None) -> None:
        self.directory.write("policy.onnx", file)
        self.publisher.offer(file, canary_share)

    def _standing(self) -> Standing:
        weights, returns = (
            self.feed.client.request("GET", path, timeout=SILENCE_SECONDS).json()
            for path in ("/weights", "/returns?limit=100")
        )
        return Standing(self.summary.run, weights, returns)

    def _export(self) -> Export:
        export = super()._export()
        if self.served:  # The names of joints are a part of the interface.
            obs, action = self.served.inputs[0], self.served.actions[0]
            export.spec |= {"obs_names": obs.names, "action_names": action.names}
        return export

    def _as_final(self, file: bytes) -> bytes:
        """An earlier version's file, marked as this run's latest."""
        model, summary = onnx.load_from_string(file), self.summary
        provenance = {"run": summary.run, "attempt": summary.attempt, "step": self.learner.updates}
        model.metadata_props.add(key=SPEC_KEY, value=as_json(provenance).decode())
        return bytes(model.SerializeToString())
