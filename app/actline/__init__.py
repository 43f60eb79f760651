"""A policy server for robots and simulators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from actline.extras import needing

if TYPE_CHECKING:
    from actline.client.asynchronous import AsyncClient
    from actline.client.blocking import Client
    from actline.client.errors import DeadlineExceeded, Unreachable
    from actline.client.local import LocalPolicy as LocalPolicy
    from actline.convert.torch_module import export_module as export_module
    from actline.convert.torch_module import push_module as push_module
    from actline.errors import ActlineError
    from actline.experience.exploration import Explorer
    from actline.experience.recorder import Recorder
    from actline.experience.wrapper import RecordExperience as RecordExperience

# What the base install has, so that `import *` needs no extra.
__all__ = [
    "ActlineError",
    "AsyncClient",
    "Client",
    "DeadlineExceeded",
    "Explorer",
    "Recorder",
    "Unreachable",
]

# name: (module, the extra that it needs). Each is loaded on first use.
_NAMES = {
    "ActlineError": ("actline.errors", None),
    "AsyncClient": ("actline.client.asynchronous", None),
    "Client": ("actline.client.blocking", None),
    "DeadlineExceeded": ("actline.client.errors", None),
    "Explorer": ("actline.experience.exploration", None),
    "LocalPolicy": ("actline.client.local", "local"),
    "RecordExperience": ("actline.experience.wrapper", "gym"),
    "Recorder": ("actline.experience.recorder", None),
    "Unreachable": ("actline.client.errors", None),
    "export_module": ("actline.convert.torch_module", "train"),
    "push_module": ("actline.convert.torch_module", "train"),
}


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module 'actline' has no attribute {name!r}")
    module, extra = _NAMES[name]
    with needing(extra):
        return getattr(import_module(module), name)
