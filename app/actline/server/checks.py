"""Compiles a push and tries it on live observations. Run as a module, it serves `Sandbox`."""

import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec

from actline.arrays import Arrays
from actline.errors import ActlineError
from actline.policy.interface import Interface
from actline.policy.runtime import Policy
from actline.policy.upload import Artifact, Upload
from actline.wire import msgpack


class Check(msgspec.Struct):
    upload: Upload
    seconds: int
    memory_bytes: int
    interface: str = ""
    """The JSON of the interface that `feeds` fit."""
    feeds: dict[str, Any] = {}


class Checked(msgspec.Struct, tag=True):
    artifact: Artifact
    manifest: str
    outputs: dict[str, Any]
    """What the new weights made of the feeds. Empty if they take other inputs."""


class Refused(msgspec.Struct, tag=True):
    message: str
    code: str
    status: int


def run_check(check: Check) -> Checked:
    from actline.policy.compile import compile_policy  # A serving process is spared `onnx`.

    artifact = compile_policy(check.upload)
    policy = Policy(artifact.onnx)
    outputs: Arrays = {}
    if check.feeds and policy.interface == Interface.model_validate_json(check.interface):
        outputs = policy.run(check.feeds)
    return Checked(artifact, policy.manifest.model_dump_json(), outputs)


def _capped(check: Check) -> Checked | Refused:
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    allowed = (
        check.memory_bytes if most == resource.RLIM_INFINITY else min(check.memory_bytes, most)
    )
    resource.setrlimit(resource.RLIMIT_DATA, (allowed, most))
    signal.alarm(check.seconds)  # Unhandled, it ends the process even inside native code.
    try:
        return run_check(check)
    except ActlineError as error:
        return Refused(str(error), error.code, error.status)
    except MemoryError:
        message = f"The model needs more than the {allowed // 2**20} MiB allowed for its check"
        return Refused(message, "check_memory", 422)
    finally:
        signal.alarm(0)
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def _serve(parent: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # Under a container's memory limit, end this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    with suppress(EOFError, ConnectionError):
        while True:
            check = msgspec.convert(msgpack.unpack(parent.recv_bytes()), Check)
            parent.send_bytes(msgpack.pack(_capped(check)))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
