"""What a run shows of itself: a progress bar, TensorBoard events, a CSV and a learning curve."""

import csv
import logging
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from actline_trainer.learner import Learner

log = logging.getLogger(__name__)

LOG_EVERY = 1000
COLUMNS = ["step", "updates", "mean_return"]


class Logs:
    def __init__(self, directory: Path, title: str, learner: Learner) -> None:
        """Whatever an earlier attempt logged after its last checkpoint is dropped."""
        self.directory, self.title, self.learner = directory, title, learner
        steps = self._logged = learner.steps
        self.table = directory / "evaluations.csv"
        rows = list(csv.reader(self.table.read_text().splitlines())) if self.table.exists() else []
        self.evaluations = [
            (int(step), int(updates), float(mean))
            for step, updates, mean in rows[1:]
            if int(step) <= steps
        ]
        self.board = SummaryWriter(directory / "tensorboard", purge_step=steps + 1)
        self.bar = tqdm(total=learner.config.steps, initial=steps, unit="step", disable=None)

    def step(self, episode_returns: list[float]) -> None:
        steps = self.learner.steps
        self.bar.update(steps - self.bar.n)
        for episode_return in episode_returns:
            self.board.add_scalar("return/exploring", episode_return, steps)
        if steps // LOG_EVERY > self._logged // LOG_EVERY and self.learner.report:
            self._logged = steps
            self._log_learning()

    def evaluation(self, mean_return: float) -> None:
        steps = self.learner.steps
        self.evaluations.append((steps, self.learner.updates, mean_return))
        with self.table.open("w", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *self.evaluations])
        self.board.add_scalar("return/evaluated", mean_return, steps)
        log.info("Step %d: mean return %.1f", steps, mean_return)

    def close(self) -> None:
        self.bar.close()
        self.board.close()
        if self.evaluations:
            self._draw_curve()

    def _log_learning(self) -> None:
        learner, report = self.learner, self.learner.report
        scalars = {"q/mean": report["q"].mean(), "q/max": report["q"].max()}
        for index, loss in enumerate(report["critic_loss"].view(-1), 1):
            scalars[f"critic/loss{index}"] = loss
        for name in {"critic_grad_norm", "actor_grad_norm", "actor_loss"} & report.keys():
            scalars[name.replace("_", "/", 1)] = report[name]
        figures = {name: value.item() for name, value in scalars.items()}
        figures["critic/learning_rate"] = learner.config.critic_lr
        if "actor_loss" in report:
            figures["actor/learning_rate"] = learner.config.actor_lr
        for name, figure in figures.items():
            self.board.add_scalar(name, figure, learner.steps)
        recent = learner.replay.newest(256).action
        self.board.add_histogram("actions", recent, learner.steps, bins="auto")

    def _draw_curve(self) -> None:
        from matplotlib.figure import Figure  # slow to import, and not needed until the end

        steps, _, returns = zip(*self.evaluations, strict=True)
        figure = Figure(figsize=(7, 4), layout="tight")
        axes = figure.subplots()
        axes.plot(steps, returns, marker=".")
        axes.set(xlabel="environment steps", ylabel="evaluated return")
        axes.set_title(self.title, parse_math=False)
        axes.grid(alpha=0.3)
        figure.savefig(self.directory / "curve.png", dpi=120)
