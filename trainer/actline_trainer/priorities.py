"""Drawing rows in proportion to their priority, in whole-batch operations on any device."""

import torch
from torch import Tensor

FAN_OUT = 64


class Priorities:
    """A wide sum tree: each node is the sum of FAN_OUT below it, so a million rows are 4 levels."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.levels: list[Tensor] = []
        """From the leaves up, each as [parents, FAN_OUT]."""
        while not self.levels or capacity > 1:
            capacity = -(-capacity // FAN_OUT)
            self.levels.append(torch.zeros(capacity, FAN_OUT, device=device))
        self.leaves = self.levels[0].view(-1)
        self.highest = torch.ones((), device=device)
        """The highest priority ever given. New rows get it, so that they are soon replayed."""

    def set(self, rows: Tensor, priorities: Tensor) -> None:
        # A row that was drawn twice takes the higher, whichever the device writes last.
        self.leaves.scatter_reduce_(0, rows, priorities, "amax", include_self=False)
        torch.maximum(self.highest, priorities.max(), out=self.highest)
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            rows = rows // FAN_OUT
            parents.view(-1)[rows] = children.index_select(0, rows).sum(1)

    def draw(self, count: int) -> Tensor:
        device = self.leaves.device
        rows = torch.zeros(count, dtype=torch.int64, device=device)
        # Points lie in (0, 1], so that a child of priority zero is never the first to reach one.
        points = 1 - torch.rand(len(self.levels), count, 1, device=device)
        for level, point in zip(reversed(self.levels), points, strict=True):
            sums = level.index_select(0, rows).cumsum(1)
            rows = rows * FAN_OUT + torch.searchsorted(sums, point * sums[:, -1:]).squeeze(1)
        return rows
