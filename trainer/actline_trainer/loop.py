"""The one training loop: collect, learn, and now and then evaluate, publish and save."""

import logging
import math
import threading
from abc import ABC, abstractmethod
from typing import Any, Protocol

from actline.policy.runtime import Policy
from actline_trainer.checkpoint import load_checkpoint, save_checkpoint
from actline_trainer.directory import RunDirectory, Summary
from actline_trainer.evaluation import Evaluator
from actline_trainer.export import Export
from actline_trainer.learner import Learner
from actline_trainer.logs import Logs
from actline_trainer.publisher import Publisher
from actline_trainer.simulators import Simulators

log = logging.getLogger(__name__)


class Source(Protocol):
    """Where transitions come from."""

    def collect(self) -> list[float]:
        """Give the learner some transitions. Returns the returns of the episodes that ended."""

    def state(self) -> dict[str, Any]: ...


class Loop(ABC):
    def __init__(
        self, learner: Learner, source: Source, directory: RunDirectory, summary: Summary
    ) -> None:
        self.learner, self.source, self.config = learner, source, learner.config
        self.directory, self.summary = directory, summary

    def run(self, stop: threading.Event) -> None:
        """Train until `steps` or until `stop` is set, and leave a checkpoint."""
        learner, config = self.learner, self.config
        logs = Logs(self.directory.path, f"{config.algo} on {self.summary.env}", learner)
        try:
            while learner.steps < config.steps and not stop.is_set():
                before = learner.steps
                episode_returns = self.source.collect()
                learner.learn()
                logs.step(episode_returns)
                last = learner.steps >= config.steps
                is_due = last or passed(config.eval_every, before, learner.steps)
                if is_due and (mean_return := self._evaluate()) is not None:
                    logs.evaluation(mean_return)
                if not last and passed(config.checkpoint_every, before, learner.steps):
                    self._save()
            self._save()
        finally:
            logs.close()

    @abstractmethod
    def _evaluate(self) -> float | None:
        """Publish the weights if they deserve it. Returns a mean return to log, if one is known."""

    def _export(self) -> Export:
        return Export(self.learner, self.summary.run, self.summary.attempt)

    def _save(self) -> None:
        self.learner.require_finite_weights()
        self._write_summary()
        state = {"learner": self.learner.state(), "source": self.source.state()}
        save_checkpoint(self.directory.checkpoint, state)

    def _write_summary(self) -> None:
        self.summary.steps, self.summary.updates = self.learner.steps, self.learner.updates
        self.directory.write_summary(self.summary)


class SimulatedLoop(Loop):
    """Judges its weights in a simulator, and pushes those that do as well as any before."""

    source: Simulators

    def __init__(
        self,
        learner: Learner,
        source: Simulators,
        evaluator: Evaluator,
        directory: RunDirectory,
        summary: Summary,
        publisher: Publisher | None,
    ) -> None:
        super().__init__(learner, source, directory, summary)
        self.evaluator, self.publisher = evaluator, publisher
        self.bar = -math.inf
        """The return that weights must reach to be pushed: that of the policy being served."""

    def prepare(self, resume: bool) -> None:
        """Nothing is written until all that could be refused has been checked."""
        if resume:
            state = load_checkpoint(self.directory.checkpoint)
            self.learner.restore(state["learner"])
            self.source.restore(state["source"])
        else:
            self.source.start()
        interface = Policy(self._export().onnx()).interface
        served = self.publisher and self.publisher.served_policy(interface)
        if served and self.config.push_when == "better":
            self.bar = self.evaluator.mean_return(served)
            log.info("The served policy returns %.1f; nothing worse will be pushed", self.bar)
        self.directory.write_summary(self.summary)
        self.directory.write_config(self.config)
        if not resume:
            self._save()
        if self.summary.best_return is not None and self.config.push_when == "better":
            self._offer(self.directory.policy.read_bytes(), self.summary.best_return)

    def _evaluate(self) -> float:
        """Score the exported file rather than the torch actor: that is what robots will run."""
        self.learner.require_finite_weights()
        export = self._export()
        onnx = export.onnx()
        mean_return = self.evaluator.mean_return(Policy(onnx))
        if self.summary.best_return is None or mean_return >= self.summary.best_return:
            self.directory.write("policy.onnx", onnx)
            if layer_specs := export.layer_specs():
                self.directory.write("policy.json", layer_specs)
            self.summary.best_return, self.summary.best_step = mean_return, self.learner.steps
            self._write_summary()
        self._offer(onnx, mean_return)
        return mean_return

    def _offer(self, onnx: bytes, mean_return: float) -> None:
        if self.publisher and (mean_return >= self.bar or self.config.push_when == "always"):
            self.bar = mean_return
            self.publisher.offer(onnx)


def passed(interval: int, before: int, now: int) -> bool:
    return interval > 0 and now // interval > before // interval
