"""Turns what a caller sends into rows that a policy may run on, and its outputs into actions."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from actline.arrays import Array, Arrays
from actline.errors import ActlineError
from actline.policy.interface import MASK, Interface, Tensor
from actline.policy.tensors import Rows, TensorReader


class RowReader:
    """Checks requests against one interface. Immutable, so any thread may use it."""

    def __init__(
        self,
        interface: Interface,
        max_rows: int = sys.maxsize,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """`aliases` maps the names that a pushed file gave its inputs to the interface's."""
        self._max_rows = max_rows
        self._inputs = {each.name: TensorReader(each, "obs") for each in interface.inputs}
        self._state = {each.name: TensorReader(each, "state") for each in interface.state}
        self._readers = [*self._inputs.values(), *self._state.values()]
        self._next_state = {each.name: each.output for each in interface.state}
        self._action_names = [action.name for action in interface.actions]
        self._required = [each.name for each in interface.inputs if each.default is None]
        bare = self._required or list(self._inputs)
        self._bare = self._inputs[bare[0]] if len(bare) == 1 else None
        self._defaults = [_filled(i, i.default) for i in interface.inputs if i.default is not None]
        self._defaults += [_filled(each, 0) for each in interface.state]
        self._aliases = {k: v for k, v in (aliases or {}).items() if k not in self._inputs}
        self._mask = None
        if interface.maskable:
            choices = next(action.choices for action in interface.actions if action.choices)
            mask = Tensor(name=MASK, dtype="bool", shape=(choices,))
            self._mask = TensorReader(mask, "mask")
            self._readers.append(self._mask)
            self._defaults.append(_filled(mask, 1))

    def read(self, obs: Any, mask: Any = None, state: Mapping[str, Any] | None = None) -> Rows:
        """Validate one row or many. What is left out is filled in; no state means zeros."""
        if isinstance(obs, dict):
            rows = self._read_named(obs)
        elif self._bare:
            rows = self._bare.read(obs)
        else:
            message = f"This policy takes named inputs: send obs as an object of {self._required}"
            raise ActlineError(message, "obs_names")
        if rows.count > self._max_rows:
            message = f"The request has {rows.count} rows; the limit is {self._max_rows}"
            raise ActlineError(message, "too_many_rows", 413)
        if mask is not None:
            self._add_mask(rows, mask)
        if state is not None:
            self._add_state(rows, state)
        if self._defaults:
            rows.data = {name: row * rows.count for name, row in self._defaults} | rows.data
        return rows

    def feeds(self, batch: list[Rows]) -> Arrays:
        """What the policy runs on. A value that is not finite is refused here."""
        return {reader.name: reader.join(batch) for reader in self._readers}

    def actions(self, outputs: Arrays) -> "Array | _NamedActions":
        """Index it by a row or a slice, for an array of actions or several by name."""
        if len(self._action_names) == 1:
            return outputs[self._action_names[0]]
        return _NamedActions({name: outputs[name] for name in self._action_names})

    def next_state(self, outputs: Arrays, index: int | slice) -> Arrays:
        """The state to send with the next observation, as `read` takes it."""
        return {name: outputs[output][index] for name, output in self._next_state.items()}

    def _read_named(self, obs: dict[str, Any]) -> Rows:
        if len(renamed := {self._aliases.get(k, k): v for k, v in obs.items()}) == len(obs):
            obs = renamed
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
        if not self._mask.join([rows]).any(axis=1).all():
            raise ActlineError("mask must allow at least one action in each row", "mask_value")

    def _add_state(self, rows: Rows, state: Mapping[str, Any]) -> None:
        if state.keys() != self._state.keys():
            message = f"state has the values {_few(state)}; this policy keeps {list(self._state)}"
            raise ActlineError(message, "state_names")
        for name, value in state.items():
            self._state[name].add_to(rows, value)


class _NamedActions:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def __getitem__(self, index: int | slice) -> Arrays:
        return {name: array[index] for name, array in self._arrays.items()}


def _filled(tensor: Tensor, value: float) -> tuple[str, bytes]:
    return tensor.name, np.full(tensor.shape, value, tensor.dtype).tobytes()


def _few(named: Mapping[str, Any]) -> list[str]:
    return [str(name)[:64] for name in list(named)[:16]]
