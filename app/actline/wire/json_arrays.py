"""Long JSON read straight into arrays, without a Python object for each number."""

from itertools import chain
from math import prod
from typing import Any

import numpy as np
import simdjson

LONG_BODY = 2**13
"""From this many bytes on, this is quicker than an ordinary parser."""
_FEWEST_NUMBERS = 64
_MOST_KEYS = 64
_EXACT_INTEGERS = 2**53


def loads_with_arrays(body: bytes) -> Any:
    """The JSON, with a float64 array for each long, regular list of numbers.

    None for anything irregular or wrong: an ordinary parser must then read it, or say why not.
    """
    reader = _Reader()
    try:
        value = reader.convert(simdjson.Parser().parse(body))
    except (ValueError, TypeError, RuntimeError, MemoryError):
        return None
    # A list that hides among numbers is flattened in silence, but its bracket gives it away.
    brackets = np.count_nonzero(np.frombuffer(body, np.uint8) == ord("["))
    return value if brackets == reader.lists else None


class _Reader:
    lists = 0

    def convert(self, value: Any) -> Any:
        if isinstance(value, simdjson.Object):
            if not len(set(value)) == len(value) <= _MOST_KEYS:
                raise ValueError
            return {key: self.convert(value[key]) for key in value}
        if not isinstance(value, simdjson.Array):
            return value
        shape: list[int] = []
        first: Any = value
        while isinstance(first, simdjson.Array) and len(first):
            shape.append(len(first))
            first = first[0]
        if type(first) in (int, float) and prod(shape) >= _FEWEST_NUMBERS:
            return self._array(value, shape)
        if isinstance(first, simdjson.Object) and len(value) <= _MOST_KEYS:
            self.lists += 1
            return [self.convert(each) for each in value]
        self.lists += value.mini.count(b"[")
        return value.as_list()

    def _array(self, value: Any, shape: list[int]) -> Any:
        numbers = np.frombuffer(value.as_buffer(of_type="d")).reshape(shape)
        if max(numbers.max(), -numbers.min()) >= _EXACT_INTEGERS:
            raise ValueError
        level = [value]
        for length in shape[1:]:
            self.lists += len(level)
            level = list(chain.from_iterable(level))
            if set(map(len, level)) != {length}:
                raise ValueError
        self.lists += len(level)
        return numbers
