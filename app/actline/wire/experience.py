"""Chunks of transitions: as robots send them, and as the store keeps and a learner reads them."""

from itertools import groupby
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from actline.arrays import Array, Arrays
from actline.errors import ActlineError
from actline.policy.interface import Action, Interface, Tensor
from actline.policy.rows import RowReader
from actline.policy.tensors import TensorReader
from actline.wire import msgpack

Id = Annotated[str, msgspec.Meta(min_length=1, max_length=256, pattern=r"^[^\x00]*$")] | int
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]

# float32 rounding may put an action that was clipped to its bound just outside it.
_BOUND_TOLERANCE = 1e-5


class SentChunk(msgspec.Struct, forbid_unknown_fields=True):
    """One robot's consecutive transitions. Every field from `obs` on has a row for each."""

    chunk_id: Id
    robot: Id
    episode: Id | list[Id]
    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    version: Any = 0
    """The version that chose each action, or one for all. 0: none did."""
    step: Count | None = None
    """The first row's place in its episode. With it, an episode that has a gap is not scored."""


class Stretch(msgspec.Struct, frozen=True):
    """The rows from `start` up to `stop`, which are consecutive steps of one episode."""

    episode: str
    start: int
    stop: int
    step: int | None


class Chunk(msgspec.Struct):
    """A checked chunk. Observations and actions are by name, in the interface's types."""

    robot: str
    stretches: list[Stretch]
    obs: dict[str, Any]
    action: dict[str, Any]
    reward: Any
    next_obs: dict[str, Any]
    terminated: Any
    truncated: Any
    version: Any
    format: Literal[1] = 1

    def __len__(self) -> int:
        return len(self.reward)

    def pack(self) -> bytes:
        return msgpack.pack(self)

    @staticmethod
    def unpack(data: bytes) -> "Chunk":
        fields = msgpack.unpack(data)
        if fields["format"] != 1:
            message = f"The experience has format {fields['format']}; upgrade actline to read it"
            raise ActlineError(message, "newer_format")
        return msgspec.convert(fields, Chunk)


def check_chunk(sent: SentChunk, interface: Interface, max_rows: int) -> Chunk:
    reward = _column(sent.reward, "reward", "float32")
    rows = len(reward)
    if rows > max_rows:
        message = f"The chunk has {rows} transitions; the limit is {max_rows}"
        raise ActlineError(message, "too_many_rows", 413)
    terminated = _column(sent.terminated, "terminated", "bool", rows)
    truncated = _column(sent.truncated, "truncated", "bool", rows)
    version = [sent.version] * rows if isinstance(sent.version, int) else sent.version
    return Chunk(
        robot=str(sent.robot),
        stretches=_stretches(sent, terminated | truncated),
        obs=_observations(sent.obs, "obs", interface, rows),
        action=_actions(sent.action, interface, rows),
        reward=reward,
        next_obs=_observations(sent.next_obs, "next_obs", interface, rows),
        terminated=terminated,
        truncated=truncated,
        version=_column(version, "version", "int32", rows),
    )


def _column(value: Any, field: str, dtype: Any, rows: int | None = None) -> Array:
    return _read(Tensor(name=field, dtype=dtype, shape=()), field, value, rows)


def _read(tensor: Tensor, field: str, value: Any, rows: int | None) -> Array:
    reader = TensorReader(tensor, field)
    array = reader.join([reader.read(value)])
    _check_rows(field, len(array), rows)
    return array


def _observations(value: Any, field: str, interface: Interface, rows: int) -> Arrays:
    reader = RowReader(Interface(inputs=interface.inputs, actions=interface.actions))
    try:
        read = reader.read(value)
        arrays = reader.feeds([read])
    except ActlineError as error:
        raise ActlineError(str(error).replace("obs", field, 1), error.code) from None
    _check_rows(field, read.count, rows)
    return arrays


def _actions(value: Any, interface: Interface, rows: int) -> Arrays:
    names = [action.name for action in interface.actions]
    named = value if isinstance(value, dict) else {names[0]: value}
    if named.keys() != set(names):
        raise ActlineError(f"action must be an object of {names}", "action_names")
    arrays = {}
    for action in interface.actions:
        tensor = action.model_copy(update={"name": "action"}) if len(names) == 1 else action
        arrays[action.name] = _read(tensor, "action", named[action.name], rows)
        _check_bounds(action, arrays[action.name])
    return arrays


def _check_bounds(action: Action, taken: Array) -> None:
    if action.choices:
        low, high = np.array([action.start]), np.array([action.start + action.choices - 1])
    elif action.low and action.high:
        low, high = np.array(action.low), np.array(action.high)
    else:
        return
    flat, slack = taken.reshape(len(taken), -1), _BOUND_TOLERANCE * (high - low)
    if len(outside := np.argwhere((flat < low - slack) | (flat > high + slack))):
        row, column = outside[0]
        raise ActlineError(
            f"action {flat[row, column]:g} in row {row} is outside {low[column]:g} to "
            f"{high[column]:g}; send the action that was really taken, after clipping",
            "action_value",
        )


def _stretches(sent: SentChunk, ended: Array) -> list[Stretch]:
    runs = [(sent.episode, len(ended))]
    if isinstance(sent.episode, list):
        _check_rows("episode", len(sent.episode), len(ended))
        runs = [(episode, len(list(same))) for episode, same in groupby(sent.episode)]
    stretches, start = [], 0
    for episode, length in runs:
        if ended[start : start + length - 1].any():
            message = f"Episode {episode!r} goes on after its end; give the next one another id"
            raise ActlineError(message, "episode_ended")
        step = 0 if start else sent.step
        stretches.append(Stretch(str(episode), start, start + length, step))
        start += length
    return stretches


def _check_rows(field: str, found: int, rows: int | None) -> None:
    if rows not in (None, found):
        raise ActlineError(f"{field} has {found} row(s) where reward has {rows}", "chunk_shape")
