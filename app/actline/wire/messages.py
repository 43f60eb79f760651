"""An act request and its answer, whatever carried them."""

from typing import Annotated, Any

import msgspec

from actline.arrays import Array, Arrays

Version = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]


class Memory(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Recurrent state, with the version that made it: no other version may read it."""

    version: Version
    values: dict[str, Any]


class ActRequest(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    obs: Any
    mask: Any = None
    state: Memory | None = None
    version: Version | Name | None = None
    """Pins a version by its number or by a label."""
    robot: Name | int | None = None
    deadline_ms: Annotated[float, msgspec.Meta(ge=0)] | None = None


class Answer(msgspec.Struct, gc=False):
    actions: Array | Arrays
    version: int
    is_single: bool = False
    """`actions` has no batch axis."""
    state: Memory | None = None

    def as_dict(self) -> dict[str, Any]:
        reply: dict[str, Any] = {"actions": self.actions, "version": self.version}
        if self.state is not None:
            reply["state"] = msgspec.structs.asdict(self.state)
        return reply
