"""Runs a compiled policy. The server and the robot both use this, so they agree to the bit."""

import json
import os
from math import prod
from typing import Any

import numpy as np
from pydantic import ValidationError

from actline.arrays import Array, Arrays
from actline.errors import ActlineError, explain
from actline.policy.interface import MANIFEST_KEY, NO_ACTION, Manifest

# onnxruntime reports to its makers unless it finds this as it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

# A large batch runs in slices that stay in cache. onnxruntime also keeps the most memory that any
# run has needed, which slices bound.
_SLICE_ROWS = 1024
_SLICE_VALUES = 2**17


class Policy:
    """An immutable, loaded artifact. Any number of threads may run it at once."""

    def __init__(self, onnx: bytes) -> None:
        self._session = open_session(onnx)
        metadata = self._session.get_modelmeta().custom_metadata_map
        if MANIFEST_KEY not in metadata:
            raise ActlineError("this ONNX file has not been compiled by actline", "not_compiled")
        self.manifest = read_manifest(metadata[MANIFEST_KEY])
        self.interface = self.manifest.interface
        values = sum(prod(each.shape) for each in self.interface.inputs)
        fitting = min(_SLICE_ROWS, max(1, _SLICE_VALUES // values))
        self._most_rows = fitting if self.manifest.batchable else 1
        self._outputs = [action.name for action in self.interface.actions]
        self._outputs += [state.output for state in self.interface.state]
        # The Python wrapper around this call only repeats checks, and costs 2 µs a run.
        self._run = self._session._sess.run

    def run(self, feeds: Arrays) -> Arrays:
        """Map validated inputs and state, batch axis first, to actions and the next state."""
        try:
            if (rows := len(next(iter(feeds.values())))) <= self._most_rows:
                outputs = self._run(self._outputs, feeds, None)
            else:
                outputs = self._run_in_slices(feeds, rows)
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise ActlineError(f"the policy failed: {error}", "policy_failed") from None
        return dict(zip(self._outputs, outputs))  # noqa: B905

    def _run_in_slices(self, feeds: Arrays, rows: int) -> list[Array]:
        results = []
        for start in range(0, rows, size := self._most_rows):
            part = {name: values[start : start + size] for name, values in feeds.items()}
            results.append(self._run(self._outputs, part, None))
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    @staticmethod
    def faulty_rows(outputs: Arrays) -> Array | None:
        """Which rows hold a non-finite result, or None if all are sound."""
        faulty = None
        for values in outputs.values():
            sound = values != NO_ACTION if values.dtype.kind == "i" else np.isfinite(values)
            if 0 in sound.tobytes():  # Several times faster than `.all()` on a small array.
                rows = np.asarray(~sound.reshape(len(sound), -1).all(axis=1))
                faulty = rows if faulty is None else faulty | rows
        return faulty


def open_session(onnx: bytes) -> Any:
    """One thread: the server spreads requests over cores, and the bits never depend on a split."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Failures are raised; they need not be printed as well.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        return onnxruntime.InferenceSession(
            onnx, options, ["CPUExecutionProvider"], enable_fallback=0, read_config_from_model=0
        )
    except Exception as error:
        raise ActlineError(f"onnxruntime cannot load the model: {error}", "bad_model") from None


def read_manifest(text: str) -> Manifest:
    try:
        return Manifest.model_validate_json(text)
    except ValidationError as error:
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            raise ActlineError(
                f"the policy file has format {json.loads(text)['format']!r}, and this actline "
                "reads format 1: upgrade actline",
                "newer_format",
            ) from None
        raise ActlineError(f"the manifest is damaged: {explain(error)}", "bad_manifest") from None
