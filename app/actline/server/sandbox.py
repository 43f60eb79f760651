"""Checks pushes in a child process, so that a model that hangs or crashes harms only that."""

import asyncio
import os
import signal
import subprocess
import sys
from multiprocessing import Pipe

import msgspec

from actline.errors import ActlineError
from actline.server import checks
from actline.server.checks import Check, Checked, Refused
from actline.wire import msgpack

# The child takes half a second to start and 90 MB to keep, so it stays only while pushes come.
_IDLE_SECONDS = 30
# With small pages, faulting them in takes half the time of a large model's check.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class Sandbox:
    """One check at a time. Only the event loop calls it."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self._turn = asyncio.Lock()
        self._idle_timer: asyncio.TimerHandle | None = None

    async def check(self, check: Check) -> Checked:
        async with self._turn:
            if self._idle_timer:
                self._idle_timer.cancel()
            try:
                outcome = await asyncio.to_thread(self._ask, check)
            finally:
                self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.close)
        if isinstance(outcome, Refused):
            raise ActlineError(outcome.message, outcome.code, outcome.status)
        return outcome

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def _ask(self, check: Check) -> Checked | Refused:
        if self._child is None or self._child.process.poll() is not None:
            self.close()
            self._child = _Child()
        return self._child.ask(check)


class _Child:
    def __init__(self) -> None:
        no_secrets = {k: v for k, v in os.environ.items() if not k.startswith("ACTLINE_")}
        self._pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", checks.__name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=_HUGE_PAGES | no_secrets,
                stdin=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is the server's to handle.
            )

    def ask(self, check: Check) -> Checked | Refused:
        try:
            self._pipe.send_bytes(msgpack.pack(check))
            outcome: Checked | Refused = msgspec.convert(
                msgpack.unpack(self._pipe.recv_bytes()), Checked | Refused
            )
        except (EOFError, OSError):
            status = self.process.wait()
            if status == -signal.SIGALRM:
                message = f"The model took more than {check.seconds} s to load and try"
                return Refused(message, "check_timeout", 422)
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return Refused(
                f"The model crashed the process that tried it: {cause}", "check_crash", 422
            )
        return outcome

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._pipe.close()
