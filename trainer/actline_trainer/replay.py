"""Replay: a ring of frames, each stored once, and a ring of transitions that point into it."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from actline.arrays import Array
from actline.errors import ActlineError
from actline_trainer.config import Config
from actline_trainer.priorities import Priorities
from actline_trainer.spaces import Observations


class Batch(NamedTuple):
    obs: Tensor
    action: Tensor
    reward: Tensor
    """The discounted sum of the n rewards between `obs` and `next_obs`."""
    discount: Tensor
    """γⁿ, or 0 if `next_obs` is terminal."""
    next_obs: Tensor
    weight: Tensor | float = 1.0
    """The importance weight of each row."""


class Ring:
    """Rows on a device, of which the newest overwrite the oldest. Writes wait for `flush`."""

    def __init__(self, capacity: int, width: int, dtype: torch.dtype, device: torch.device) -> None:
        try:
            self.rows = torch.empty(capacity, width, dtype=dtype, device=device)
        except RuntimeError as error:
            size = capacity * width * dtype.itemsize / 1e9
            message = f"no room for {size:,.1f} GB of replay on {device}: lower buffer_size"
            raise ActlineError(message, "config") from error
        self.capacity = capacity
        self.count = 0
        """Rows ever appended."""
        self.waiting: list[Array] = []

    def append(self, row: Array) -> None:
        self.waiting.append(row)
        self.count += 1
        if len(self.waiting) == 256 or self.count % self.capacity == 0:
            self.flush()

    def flush(self) -> None:
        if self.waiting:
            start = (self.count - len(self.waiting)) % self.capacity
            self.rows[start : start + len(self.waiting)] = torch.from_numpy(np.array(self.waiting))
            self.waiting.clear()

    def state(self) -> dict[str, Any]:
        self.flush()
        return {"count": self.count, "rows": self.rows[: self.count]}

    def restore(self, state: dict[str, Any]) -> None:
        self.count, self.waiting = state["count"], []
        self.rows[: self.count] = state["rows"]


class Replay:
    """Transitions from any number of interleaved episodes. Write to it through `Episode`."""

    def __init__(
        self, observations: Observations, action_columns: int, config: Config, device: torch.device
    ) -> None:
        self.config = config
        self.shape = observations.shape
        self.capacity = config.buffer_size
        frame_size = math.prod(self.shape) // config.frame_stack
        frame_type = torch.uint8 if observations.pixels else torch.float32
        self.frames = Ring(self.capacity, frame_size, frame_type, device)
        # A transition is the frame slots of obs and next_obs, then reward, discount and action as
        # float32 bits: one row, so that a batch is one gather.
        width = 2 * config.frame_stack + 2 + action_columns
        self.transitions = Ring(self.capacity, width, torch.int32, device)
        self.priorities = Priorities(self.capacity, device) if config.prioritised else None
        self._needed_until = np.zeros(self.capacity, np.int64)
        """For each frame, the count of transitions when it was last pointed to."""
        self._dropped = 0
        self._flushed = (0, 0)
        self._window = torch.zeros(2, dtype=torch.int64, device=device)
        """`_dropped` and the length, where a captured CUDA graph can read them."""

    def __len__(self) -> int:
        return self.transitions.count - self._dropped

    def add_frame(self, frame: Array) -> int:
        slot = self.frames.count % self.capacity
        self._dropped = max(self._dropped, int(self._needed_until[slot]))
        self.frames.append(frame.copy())
        return slot

    def add_transition(self, slots: list[int], values: Sequence[float]) -> None:
        bits = np.array(values, np.float32).view(np.int32)
        self.transitions.append(np.concatenate([slots, bits], dtype=np.int32))
        self._needed_until[slots] = self.transitions.count

    def flush(self) -> None:
        """Make all that has been added available to `draw`."""
        self._write()
        self._window.copy_(torch.from_numpy(np.array([self._dropped, len(self)])))
        dropped, count = self._flushed
        self._flushed = self._dropped, self.transitions.count
        if self.priorities is not None:
            gone = self._span(dropped, min(self._dropped, count))
            new = self._span(max(count, self._dropped), self.transitions.count)
            for rows, factor in (gone, 0), (new, 1):
                if len(rows):
                    self.priorities.set(rows, (factor * self.priorities.highest).expand(len(rows)))

    def draw(self, count: int) -> Tensor:
        if self.priorities is not None:
            return self.priorities.draw(count)
        offsets = torch.randint(2**62, (count,), device=self._window.device) % self._window[1]
        return (self._window[0] + offsets) % self.capacity

    def newest(self, count: int) -> Batch:
        self._write()
        end = self.transitions.count
        return self.gather(self._span(max(end - count, self._dropped), end))

    def gather(self, rows: Tensor) -> Batch:
        stack = self.config.frame_stack
        records = self.transitions.rows.index_select(0, rows)
        obs, next_obs = (
            self.frames.rows.index_select(0, slots.flatten()).view(-1, *self.shape)
            for slots in (records[:, :stack], records[:, stack : 2 * stack])
        )
        values = records[:, 2 * stack :].view(torch.float32)
        return Batch(obs, values[:, 2:], values[:, 0], values[:, 1], next_obs)

    def _write(self) -> None:
        self.frames.flush()
        self.transitions.flush()

    def _span(self, start: int, end: int) -> Tensor:
        return torch.arange(start, end, device=self._window.device) % self.capacity

    def state(self) -> dict[str, Any]:
        return {
            "frames": self.frames.state(),
            "transitions": self.transitions.state(),
            "needed_until": torch.from_numpy(self._needed_until[: self.frames.count]),
            "dropped": self._dropped,
            "flushed": self._flushed,
            "priorities": self._priority_tensors(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.frames.restore(state["frames"])
        self.transitions.restore(state["transitions"])
        self._needed_until[: self.frames.count] = state["needed_until"].numpy()
        self._dropped = state["dropped"]
        self._flushed = tuple(state["flushed"])
        for tensor, saved in zip(self._priority_tensors(), state["priorities"], strict=True):
            tensor.copy_(saved)

    def _priority_tensors(self) -> list[Tensor]:
        return [*self.priorities.levels, self.priorities.highest] if self.priorities else []


class Episode:
    """Writes consecutive steps of one environment or robot to replay, as n-step transitions."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.config = replay.config
        self.stack: list[int] = []
        """The frame slots of the current observation."""
        self.unfinished: deque[tuple[list[int], list[float], float]] = deque()
        """The frame slots, action and reward of each step that still waits for later rewards."""

    def begin(self, obs: Array) -> None:
        """Start at `obs`. Whatever came before is treated as cut off by a time limit."""
        self.end(terminated=False)
        frames = obs.reshape(self.config.frame_stack, -1)
        self.stack = []
        for index, frame in enumerate(frames):
            repeated = index and np.array_equal(frame, frames[index - 1])
            self.stack.append(self.stack[-1] if repeated else self.replay.add_frame(frame))

    def step(self, action: Array, reward: float, next_obs: Array, terminated: bool) -> None:
        if clip := self.config.reward_clip:
            reward = min(max(reward, -clip), clip)
        self.unfinished.append((self.stack, action.tolist(), reward))
        newest_frame = next_obs.reshape(self.config.frame_stack, -1)[-1]
        self.stack = [*self.stack[1:], self.replay.add_frame(newest_frame)]
        if terminated:
            self.end(terminated=True)
        elif len(self.unfinished) == self.config.n_step:
            self._finish_oldest(terminated=False)

    def end(self, terminated: bool) -> None:
        while self.unfinished:
            self._finish_oldest(terminated)

    def _finish_oldest(self, terminated: bool) -> None:
        gamma = self.config.gamma
        reward = sum(gamma**age * reward for age, (_, _, reward) in enumerate(self.unfinished))
        discount = 0 if terminated else gamma ** len(self.unfinished)
        stack, action, _ = self.unfinished.popleft()
        self.replay.add_transition(stack + self.stack, [reward, discount, *action])

    def state(self) -> dict[str, Any]:
        return {"stack": self.stack, "unfinished": list(self.unfinished)}

    def restore(self, state: dict[str, Any]) -> None:
        self.stack = state["stack"]
        self.unfinished = deque(map(tuple, state["unfinished"]))
