"""The quick reader of long JSON gives what the ordinary one gives, or stands aside."""

import json
import random

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from actline.errors import ActlineError
from actline.wire import json as wire
from actline.wire.json_arrays import LONG_BODY, loads_with_arrays

ROW = [0.5] * 64


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays(float, array_shapes(max_dims=3, max_side=9), elements=st.floats(-1e15, 1e15)),
    st.sampled_from([None, 1]),
)
def test_regular_lists_become_arrays_with_the_same_bits(array, indent):
    body = json.dumps({"obs": {"a": array.tolist()}, "mask": [[True]]}, indent=indent)
    fields = loads_with_arrays(body.encode())
    assert isinstance(fields["obs"]["a"], np.ndarray) == (array.size >= 64)
    assert np.array(fields["obs"]["a"]).tobytes() == array.tobytes()
    assert fields["mask"] == [[True]]


@pytest.mark.parametrize(
    "obs",
    [
        [ROW, ROW[1:], [*ROW, 1]],
        [ROW, [*ROW[1:], [1]]],
        [ROW, [*ROW[2:], [], [1, 2]]],
        [[ROW], ROW],
        [*ROW, True],
        [*ROW, None],
        [*ROW, "1"],
        [*ROW, 2**53 + 1],
    ],
)
def test_it_stands_aside_for_what_an_array_would_hide(obs):
    assert loads_with_arrays(json.dumps({"obs": obs}).encode()) is None


def test_damaged_bodies_are_never_read_differently():
    chance, read = random.Random(0), 0
    whole = orjson.dumps({"obs": np.arange(96).reshape(2, 3, 16).tolist(), "robot": "a"})
    for _ in range(5000):
        body = bytearray(whole)
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(body))
            body[at : at + chance.randint(0, 3)] = chance.choice([b"", b"[", b"]", b",", b"[1]"])
        if (fields := loads_with_arrays(bytes(body))) is not None:
            assert plain(fields) == orjson.loads(body)
            read += 1
    assert read > 100


def test_a_long_request_keeps_its_other_fields_and_its_refusals():
    rows = [ROW] * (LONG_BODY // 64)
    request = wire.decode(orjson.dumps({"obs": rows, "robot": "arm", "deadline_ms": 5}))
    assert (request.obs.tolist(), request.robot, request.deadline_ms) == (rows, "arm", 5)
    for fields in {"obs": [*rows, [True] * 64]}, {"obs": rows, "robbot": 1}:
        with pytest.raises(ActlineError, match=r"bool|robbot"):
            wire.decode(orjson.dumps(fields))
