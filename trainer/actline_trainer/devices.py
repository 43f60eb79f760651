"""Choosing a device, and setting it up for small networks."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from actline.errors import ActlineError
from actline_trainer.config import Config


def prepare_device(config: Config) -> torch.device:
    # Thread pools spin while they wait, so NumPy's must not compete with torch's.
    threadpool_limits(1, user_api="blas")
    torch.set_num_threads(config.threads)

    if is_on_cpu(config):
        return torch.device("cpu")
    index = int(config.device.partition(":")[2] or 0)
    if index >= (found := torch.cuda.device_count()):
        raise ActlineError(
            f"no device {config.device}: torch sees {found} CUDA devices. Try --device auto",
            "device",
        )
    torch.cuda.set_device(index)
    torch.backends.cudnn.deterministic = True
    torch.backends.cuda.matmul.allow_tf32 = True
    return torch.device("cuda", index)


def is_on_cpu(config: Config) -> bool:
    return config.device == "cpu" or (config.device == "auto" and not torch.cuda.is_available())


def uses_bfloat16(config: Config) -> bool:
    if config.precision == "auto":
        return is_on_cpu(config) and torch.cpu._is_avx512_bf16_supported()
    return config.precision == "bfloat16"


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Adam's moments for idle units decay to subnormal numbers, on which many CPUs crawl."""
    torch.set_flush_denormal(True)
    try:
        with np.errstate(all="ignore"):  # the learner reports a NaN itself
            yield
    finally:
        torch.set_flush_denormal(False)
