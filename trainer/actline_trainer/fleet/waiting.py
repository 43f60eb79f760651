"""Server, learner and collectors start in any order, and each outlasts the others' restarts."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from actline.errors import ActlineError
from actline_trainer.publisher import RETRY_SECONDS, may_pass

log = logging.getLogger(__name__)

Result = TypeVar("Result")


class Stopped(Exception):
    """The user ended a wait."""


def is_temporary(error: ActlineError) -> bool:
    return error.code == "no_policy" or may_pass(error)


def patiently(
    call: Callable[[], Result], stop: threading.Event, seconds: float = math.inf
) -> Result:
    """Repeat `call` while the server is down, busy or without a policy."""
    deadline, told = time.monotonic() + seconds, ""
    while True:
        try:
            return call()
        except ActlineError as error:
            if not is_temporary(error) or time.monotonic() >= deadline:
                raise
            if error.code != told:
                log.info("Waiting: %s", error)
            told = error.code
        if stop.wait(RETRY_SECONDS):
            raise Stopped
