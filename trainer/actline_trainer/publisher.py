"""Sends weights to a server from a thread of its own, so that training never waits for it."""

import logging
import threading
import time

from actline import Client
from actline.errors import ActlineError
from actline.policy.interface import Interface
from actline.policy.runtime import Policy
from actline.policy.upload import Upload

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5


def may_pass(error: ActlineError) -> bool:
    """Whether the server is down or busy, rather than refusing."""
    return error.status >= 500 or error.status in (408, 429)


class Publisher:
    def __init__(self, url: str, timeout: float) -> None:
        self.client = Client(url)
        self.timeout = timeout
        self._changed = threading.Condition()
        self._newest: Upload | None = None
        self._canary: float | None = None
        self._pending = False
        self._failure: ActlineError | None = None
        self._closed = False
        threading.Thread(target=self._send_until_closed, daemon=True).start()

    def served_policy(self, interface: Interface) -> Policy | None:
        """Check that the server will take pushes with this interface. Returns what it serves."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return self._served_policy(interface)
            except ActlineError as error:
                if not may_pass(error) or time.monotonic() >= deadline:
                    raise
                self._note(error)
                time.sleep(RETRY_SECONDS)

    @property
    def pending(self) -> bool:
        return self._pending

    def offer(self, onnx: bytes, canary: float | None = None) -> None:
        """Send these weights in place of any that still wait: to all robots, or to a share."""
        with self._changed:
            self._newest, self._canary, self._pending = Upload(onnx, "onnx"), canary, True
            self._changed.notify_all()

    def wait(self) -> None:
        """Until no weights are on their way, or the timeout has passed."""
        with self._changed:
            self._changed.wait_for(lambda: not self._pending, self.timeout)

    def finish(self) -> None:
        """Wait until the server has the newest weights, or raise the reason why it has not."""
        if self._newest is None:
            return
        # Once more, in case the server has since lost its store.
        self.offer(self._newest.model, self._canary)
        self.wait()
        if self._pending or self._failure:
            reason = self._failure or f"no answer in {self.timeout:g} s"
            raise ActlineError(f"the final weights were not delivered: {reason}", "undelivered")

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self.client.close()

    def _served_policy(self, interface: Interface) -> Policy | None:
        # Only a token that may push can list the versions.
        self.client.request("GET", "/weights", timeout=max(self.timeout, 1))
        try:
            version = self.client.describe()["version"]
        except ActlineError as error:
            if error.code == "no_policy":
                return None
            raise
        served = Policy(self.client.download(version))
        if change := served.interface.change_to(interface):
            raise ActlineError(
                f"this run's interface differs from the served policy's: {change}. Push to another "
                "name (URL/policies/NAME), or replace the policy with `actline push --force`",
                "interface",
                409,
            )
        self._note(None)
        return served

    def _send_until_closed(self) -> None:
        delivered = None
        while offer := self._next_offer():
            upload, canary = offer
            failure = None
            try:
                reply = self.client.push(upload, canary=canary)
                if reply["version"] != delivered:
                    is_canary = canary and not reply["held"]
                    aside = " as a canary" if is_canary else ", stored but not live"
                    held = "" if reply["live"] else aside
                    log.info("Pushed version %d%s", delivered := reply["version"], held)
            except ActlineError as error:
                failure = error
            with self._changed:
                self._note(failure)
                if failure and may_pass(failure):
                    self._changed.wait(RETRY_SECONDS)
                elif upload is self._newest:
                    self._pending = False
                    self._changed.notify_all()

    def _next_offer(self) -> tuple[Upload, float | None] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._closed)
            return (self._newest, self._canary) if self._newest and not self._closed else None

    def _note(self, failure: ActlineError | None) -> None:
        if failure and not self._closed and str(failure) != str(self._failure):
            log.warning("%s: %s", "Will retry" if may_pass(failure) else "Push refused", failure)
        self._failure = failure
