"""Turns what a caller sends into rows that a policy may run on, and its outputs into actions."""

import struct
from collections.abc import Mapping
from itertools import chain, starmap
from math import prod
from typing import Any

import msgspec
import numpy as np

from actline.errors import ActlineError
from actline.policy.interface import MASK, Array, Arrays, Interface, Tensor


class RawRows(msgspec.Struct, gc=False):
    """Little-endian rows with no shape or type of their own: the policy supplies both."""

    data: bytes
    count: int


class Rows(msgspec.Struct, gc=False):
    """Validated feeds, each with a batch axis. `single`: the caller sent one row without it."""

    feeds: Arrays
    count: int
    single: bool


class RowReader:
    """Checks requests against one interface. Immutable, so any thread may use it."""

    def __init__(self, interface: Interface, max_rows: int | None = None) -> None:
        self._max_rows = max_rows
        self._inputs = {each.name: _TensorReader(each, "obs") for each in interface.inputs}
        self._state = {each.name: _TensorReader(each, "state") for each in interface.state}
        self._next_state = {each.name: each.output for each in interface.state}
        self._action_names = [action.name for action in interface.actions]
        self._required = [each.name for each in interface.inputs if each.default is None]
        bare = self._required or list(self._inputs)
        self._bare = self._inputs[bare[0]] if len(bare) == 1 else None
        self._defaults = {
            each.name: np.full((1, *each.shape), each.default, each.dtype)
            for each in interface.inputs
            if each.default is not None
        } | {each.name: np.zeros((1, *each.shape), each.dtype) for each in interface.state}
        self._mask = None
        if interface.maskable:
            choices = next(action.choices for action in interface.actions if action.choices)
            self._mask = _TensorReader(Tensor(name=MASK, dtype="bool", shape=(choices,)), "mask")
            self._defaults[MASK] = np.ones((1, choices), bool)

    def read(self, obs: Any, mask: Any = None, state: Mapping[str, Any] | None = None) -> Rows:
        """Validate one row or many. What is left out is filled in; no state means zeros."""
        if isinstance(obs, dict):
            rows = self._read_named(obs)
        elif self._bare is None:
            message = f"This policy takes named inputs: send obs as an object of {self._required}"
            raise ActlineError(message, "obs_names")
        else:
            rows = self._bare.read(obs)
        if self._max_rows is not None and rows.count > self._max_rows:
            message = f"The request has {rows.count} rows; the limit is {self._max_rows}"
            raise ActlineError(message, "too_many_rows", 413)
        if mask is not None:
            self._add_mask(rows, mask)
        if state is not None:
            self._add_state(rows, state)
        for name, default in self._defaults.items():
            if name not in rows.feeds:
                rows.feeds[name] = default.repeat(rows.count, axis=0)
        return rows

    def actions(self, outputs: Arrays, index: int | slice) -> Array | Arrays:
        """The actions of one row or a run of rows: an array, or several by name."""
        if len(self._action_names) == 1:
            action: Array = outputs[self._action_names[0]][index]
            return action
        return {name: outputs[name][index] for name in self._action_names}

    def next_state(self, outputs: Arrays, index: int | slice) -> Arrays:
        """The state to send with the next observation, as `read` takes it."""
        return {name: outputs[output][index] for name, output in self._next_state.items()}

    def _read_named(self, obs: dict[str, Any]) -> Rows:
        if not obs or obs.keys() - self._inputs.keys() or self._required - obs.keys():
            raise ActlineError(
                f"obs has the inputs {_few(obs)}; this policy takes {list(self._inputs)}, "
                f"of which {self._required} are required",
                "obs_names",
            )
        (first, value), *others = obs.items()
        rows = self._inputs[first].read(value)
        for name, value in others:
            self._inputs[name].add_to(rows, value)
        return rows

    def _add_mask(self, rows: Rows, mask: Any) -> None:
        if self._mask is None:
            raise ActlineError("This policy has no discrete action to mask", "mask_unsupported")
        self._mask.add_to(rows, mask)
        if not rows.feeds[MASK].any(axis=1).all():
            raise ActlineError("mask must allow at least one action in each row", "mask_value")

    def _add_state(self, rows: Rows, state: Mapping[str, Any]) -> None:
        if state.keys() != self._state.keys():
            message = f"state has the values {_few(state)}; this policy keeps {list(self._state)}"
            raise ActlineError(message, "state_names")
        for name, value in state.items():
            self._state[name].add_to(rows, value)


class _TensorReader:
    """Reads one tensor from nested lists, an array or raw bytes, and refuses any lossy guess."""

    def __init__(self, tensor: Tensor, field: str) -> None:
        self.name = tensor.name
        self.shape = tensor.shape
        self.dtype = np.dtype(tensor.dtype)
        self.field = field
        self.label = field if tensor.name == field else f"{field} {tensor.name!r}"
        self.is_float = self.dtype.kind == "f"
        self.code = {"float32": "f", "int64": "q"}.get(tensor.dtype, "d")

    def read(self, value: Any) -> Rows:
        if isinstance(value, list | tuple):
            array = self._from_lists(value)
        elif isinstance(value, RawRows):
            array = self._from_bytes(value)
        elif isinstance(value, int | float):
            array = self._from_lists([value]).reshape(())
        else:
            array = np.asarray(value)
        if array.dtype != self.dtype:
            array = self._cast(array)
        # Searching the flags as bytes takes a quarter of the time that `.all()` takes on one row.
        if self.is_float and 0 in np.isfinite(array).tobytes():
            raise self._bad_value(f"has a value that is NaN, infinite or beyond {self.dtype}")
        if array.shape == self.shape:
            return Rows({self.name: array[None]}, 1, True)
        if array.shape[1:] == self.shape and len(array):
            return Rows({self.name: array}, len(array), False)
        raise self._bad_shape(f"has the shape {list(array.shape)}")

    def add_to(self, rows: Rows, value: Any) -> None:
        mine = self.read(value)
        if mine.count != rows.count:
            message = f"{self.label} has {mine.count} row(s) where the request has {rows.count}"
            raise ActlineError(message, f"{self.field}_shape")
        rows.feeds |= mine.feeds

    def _from_lists(self, value: Any) -> Array:
        """Packs with `struct`: twice NumPy's speed, and it takes no string or null for a number."""
        shape, lists = [len(value)], [value]
        try:
            while shape[-1] and isinstance(lists[0][0], list | tuple | np.ndarray):
                lists = list(chain.from_iterable(lists))
                shape.append(len(lists[0]))
                if set(map(len, lists)) != {shape[-1]}:
                    raise self._bad_shape("is ragged")
            pack = struct.Struct(f"<{shape[-1]}{self.code}").pack
            return np.ndarray(shape, self.code, b"".join(starmap(pack, lists)))
        except (TypeError, LookupError, ValueError):
            raise self._bad_shape("is ragged") from None
        except (struct.error, OverflowError):
            raise self._bad_value(f"must hold only numbers that fit {self.dtype}") from None

    def _from_bytes(self, raw: RawRows) -> Array:
        expected = raw.count * prod(self.shape) * self.dtype.itemsize
        if len(raw.data) != expected:
            raise ActlineError(
                f"The body has {len(raw.data)} bytes, but {raw.count} row(s) of {self.dtype} "
                f"{list(self.shape)} take {expected}; Actline-Rows gives the number of rows",
                "obs_shape",
            )
        stored = np.uint8 if self.dtype == bool else self.dtype
        return np.ndarray((raw.count, *self.shape), stored, raw.data)

    def _cast(self, array: Array) -> Array:
        if array.dtype.kind not in "biuf":
            raise self._bad_value("must hold only numbers")
        with np.errstate(all="ignore"):
            cast = array.astype(self.dtype)
        if not self.is_float and not np.array_equal(cast, array):
            raise self._bad_value(f"has a value that {self.dtype} cannot hold exactly")
        return cast

    def _bad_value(self, problem: str) -> ActlineError:
        return ActlineError(f"{self.label} {problem}", f"{self.field}_value")

    def _bad_shape(self, problem: str) -> ActlineError:
        many = ", ".join(["rows", *map(str, self.shape)])
        message = f"{self.label} {problem}; expected {list(self.shape)} or [{many}]"
        return ActlineError(message, f"{self.field}_shape")


def _few(named: Mapping[str, Any]) -> list[str]:
    return [str(name)[:64] for name in list(named)[:16]]
