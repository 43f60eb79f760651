"""Reads one tensor from nested lists, an array or raw bytes, and refuses any lossy guess."""

import struct
from collections.abc import Callable
from itertools import chain, starmap
from math import prod
from typing import Any

import msgspec
import numpy as np

from actline.arrays import Array
from actline.errors import ActlineError
from actline.policy.interface import Tensor


class RawRows(msgspec.Struct, gc=False):
    """Little-endian rows with no shape or type of their own: the policy supplies both."""

    data: bytes
    count: int


class Rows(msgspec.Struct, gc=False):
    """A request's tensors as bytes, which cost far less than arrays to make and to join."""

    data: dict[str, bytes]
    count: int
    single: bool
    """The caller sent one row with no batch axis, and gets its answer likewise."""


class TensorReader:
    def __init__(self, tensor: Tensor, field: str) -> None:
        self.name = tensor.name
        self._shape = tensor.shape
        self._dtype = np.dtype(tensor.dtype)
        self._field = field
        self._label = field if tensor.name == field else f"{field} {tensor.name!r}"
        self._is_float = self._dtype.kind == "f"
        self._row_bytes = prod(tensor.shape) * self._dtype.itemsize
        self._code = {"float32": "f", "int64": "q"}.get(tensor.dtype, "d")
        is_vector = self._is_float and len(tensor.shape) == 1
        self._pack_vector = _packer(tensor.shape[0], self._code) if is_vector else None

    def read(self, value: Any) -> Rows:
        if self._pack_vector and type(value) is list:
            try:  # The usual request. Anything else fails here at once, and takes the long way.
                return Rows({self.name: self._pack_vector(*value)}, 1, True)
            except (struct.error, OverflowError, TypeError):
                pass
        if type(value) is RawRows and self._dtype.kind != "b":
            return Rows({self.name: self._sized(value)}, value.count, False)
        array = self._as_array(value)
        if array.dtype != self._dtype:
            array = self._cast(array)
        if array.shape == self._shape:
            return Rows({self.name: array.tobytes()}, 1, True)
        if array.shape[1:] == self._shape and len(array):
            return Rows({self.name: array.tobytes()}, len(array), False)
        raise self._bad_shape(f"has the shape {list(array.shape)}")

    def add_to(self, rows: Rows, value: Any) -> None:
        mine = self.read(value)
        if mine.count != rows.count:
            message = f"{self._label} has {mine.count} row(s) where the request has {rows.count}"
            raise ActlineError(message, f"{self._field}_shape")
        rows.data |= mine.data

    def join(self, batch: list[Rows]) -> Array:
        """This tensor for several requests. It is checked to be finite here, once for them all."""
        name = self.name
        data = b"".join([rows.data[name] for rows in batch])
        array = np.ndarray((len(data) // self._row_bytes, *self._shape), self._dtype, data)
        # Searching the flags as bytes takes a quarter of the time of `.all()` on one row.
        if self._is_float and 0 in np.isfinite(array).tobytes():
            raise self._bad_value(f"has a value that is NaN, infinite or beyond {self._dtype}")
        return array

    def _as_array(self, value: Any) -> Array:
        if type(value) is np.ndarray:
            return value
        if type(value) is RawRows:
            # As a byte, a bool that is neither 0 nor 1 gets refused by the cast.
            return np.ndarray((value.count, *self._shape), np.uint8, self._sized(value))
        if isinstance(value, list | tuple):
            return self._from_lists(value)
        if isinstance(value, int | float):
            return self._from_lists([value]).reshape(())
        return np.asarray(value)

    def _from_lists(self, value: Any) -> Array:
        shape, lists = [len(value)], [value]
        try:
            while shape[-1] and isinstance(lists[0][0], list | tuple | np.ndarray):
                lists = list(chain.from_iterable(lists))
                shape.append(len(lists[0]))
                if set(map(len, lists)) != {shape[-1]}:
                    raise self._bad_shape("is ragged")
            data = b"".join(starmap(_packer(shape[-1], self._code), lists))
            return np.ndarray(shape, self._code, data)
        except (TypeError, LookupError, ValueError):
            raise self._bad_shape("is ragged") from None
        except (struct.error, OverflowError):
            raise self._bad_value(f"must hold only numbers that fit {self._dtype}") from None

    def _sized(self, raw: RawRows) -> bytes:
        expected = raw.count * self._row_bytes
        if len(raw.data) != expected:
            raise ActlineError(
                f"The body has {len(raw.data)} bytes, but {raw.count} row(s) of {self._dtype} "
                f"{list(self._shape)} take {expected}; Actline-Rows gives the number of rows",
                "obs_shape",
            )
        return raw.data

    def _cast(self, array: Array) -> Array:
        if array.dtype.kind not in "biuf":
            raise self._bad_value("must hold only numbers")
        with np.errstate(all="ignore"):
            cast = array.astype(self._dtype)
        if not self._is_float and not np.array_equal(cast, array):
            raise self._bad_value(f"has a value that {self._dtype} cannot hold exactly")
        return cast

    def _bad_value(self, problem: str) -> ActlineError:
        return ActlineError(f"{self._label} {problem}", f"{self._field}_value")

    def _bad_shape(self, problem: str) -> ActlineError:
        many = ", ".join(["rows", *map(str, self._shape)])
        message = f"{self._label} {problem}; expected {list(self._shape)} or [{many}]"
        return ActlineError(message, f"{self._field}_shape")


def _packer(length: int, code: str) -> Callable[..., bytes]:
    """`struct` is twice as quick as NumPy here, and takes no string or null for a number."""
    return struct.Struct(f"<{length}{code}").pack
