"""Choosing a device, and running an update on it as fast as it allows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from actline.errors import ActlineError
from actline_trainer.config import Config

Result = TypeVar("Result")


def prepare_device(config: Config, pixels: bool) -> torch.device:
    # Dense layers run on NumPy's threads and convolutions on torch's. Each pool spins while it
    # waits, so only the one with the most work gets more than one thread.
    threadpool_limits(1 if pixels else config.threads, user_api="blas")
    torch.set_num_threads(config.threads if pixels else 1)

    if config.device == "cpu" or (config.device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(config.device.partition(":")[2] or 0)
    if index >= (found := torch.cuda.device_count()):
        raise ActlineError(f"no device {config.device}: torch sees {found} CUDA devices", "device")
    torch.cuda.set_device(index)
    torch.backends.cudnn.deterministic = True
    torch.backends.cuda.matmul.allow_tf32 = True
    return torch.device("cuda", index)


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Adam's moments for idle units decay to subnormal numbers, on which many CPUs crawl."""
    torch.set_flush_denormal(True)
    try:
        with np.errstate(all="ignore"):  # the learner reports a NaN itself
            yield
    finally:
        torch.set_flush_denormal(False)


class CudaGraph(Generic[Result]):
    """Calls `function`, by replaying its kernels from a CUDA graph once it is warm.

    The function must do the same thing every time, and read only tensors that stay in place.
    Each result is overwritten by the next.
    """

    WARM_UP_CALLS = 3

    def __init__(self, function: Callable[[], Result]) -> None:
        self.function = function
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self) -> Result:
        self.calls += 1
        if self.calls <= self.WARM_UP_CALLS:
            return self.function()
        if self.calls == self.WARM_UP_CALLS + 1:
            with torch.cuda.graph(self.graph):
                self.result = self.function()
        self.graph.replay()
        return self.result
