"""A policy server for robots and simulators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from actline.client.asynchronous import AsyncClient
    from actline.client.blocking import Client
    from actline.client.errors import DeadlineExceeded, Unreachable
    from actline.client.local import LocalPolicy
    from actline.convert.torch_module import export_module, push_module
    from actline.errors import ActlineError
    from actline.experience.exploration import Explorer
    from actline.experience.recorder import Recorder
    from actline.experience.wrapper import RecordExperience as RecordExperience

__all__ = [
    "ActlineError",
    "AsyncClient",
    "Client",
    "DeadlineExceeded",
    "Explorer",
    "LocalPolicy",
    "Recorder",
    "Unreachable",
    "export_module",
    "push_module",
]

# Loaded on first use: the server needs no client, and a client needs no onnxruntime or torch.
_MODULES = {
    "ActlineError": "actline.errors",
    "AsyncClient": "actline.client.asynchronous",
    "Client": "actline.client.blocking",
    "DeadlineExceeded": "actline.client.errors",
    "Explorer": "actline.experience.exploration",
    "LocalPolicy": "actline.client.local",
    "RecordExperience": "actline.experience.wrapper",  # It needs Gymnasium, so `*` leaves it out.
    "Recorder": "actline.experience.recorder",
    "Unreachable": "actline.client.errors",
    "export_module": "actline.convert.torch_module",
    "push_module": "actline.convert.torch_module",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'actline' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
