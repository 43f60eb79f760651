"""What a robot carries from one step to the next, whether its policy is remote or local."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from actline.arrays import Array, Arrays
from actline.errors import ActlineError

Observation = ArrayLike | Mapping[str, ArrayLike]
Actions = Any
"""An array; a NumPy integer for one discrete action; a dict of those for a hybrid policy."""


class Episode:
    version: int | None = None
    """The version that computed the last action."""

    _state: dict[str, Any] | None = None

    def reset(self, done: ArrayLike | None = None) -> None:
        """Start a new episode: forget recurrent state, or only that of the rows flagged `done`."""
        flags = np.asarray(True if done is None else done, dtype=bool)
        if self._state is None or flags.all():
            self._state = None
        elif flags.any():
            values = {name: _cleared(rows, flags) for name, rows in self._state["values"].items()}
            self._state = {**self._state, "values": values}


def _cleared(rows: Array, done: Array) -> Array:
    if done.shape != rows.shape[:1]:
        message = f"done has shape {done.shape}; expected one flag for each row of the last call"
        raise ActlineError(message, "done_shape")
    rows = rows.copy()
    rows[done] = 0
    return rows


def as_arrays(value: Observation) -> Array | Arrays:
    """Accept lists, and tensors of other libraries, wherever an array is expected."""
    if type(value) is np.ndarray:
        return value
    try:
        if isinstance(value, Mapping):
            return {name: np.asarray(rows) for name, rows in value.items()}
        return np.asarray(value)
    except ValueError as error:
        raise ActlineError(f"expected rows of equal length: {error}", "obs_shape") from None


def as_actions(value: Any) -> Actions:
    """Give the caller arrays of its own to write to, and a lone number as a NumPy scalar."""
    if isinstance(value, dict):
        return {name: as_actions(part) for name, part in value.items()}
    return np.array(value)[()]
