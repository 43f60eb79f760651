import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from actline.wire.msgpack import pack
from actline.wire.stencil import Stencil


def message(array, **fields):
    return pack({"version": 1, "actions": array, **fields})


@given(st.data(), st.sampled_from(["<f4", ">f8", "u1", "<i8"]), array_shapes(min_dims=0))
def test_agrees_with_the_full_encoding(data, dtype, shape):
    first, second = data.draw(arrays(dtype, shape)), data.draw(arrays(dtype, shape))
    stencil = Stencil.cut(message(first), first)
    assert stencil.fill(second) == message(second)
    assert_array_equal(stencil.read(message(second)), second, strict=True)


def test_reads_only_a_message_that_differs_in_its_numbers():
    array = np.zeros(3, np.float32)
    original = message(array)
    stencil = Stencil.cut(original, array)
    changed = [original[:i] + b"\xff" + original[i + 1 :] for i in range(len(original))]
    assert sum(stencil.read(each) is not None for each in changed) == array.nbytes
    assert stencil.read(original * 2) is None


@pytest.mark.parametrize("other", [np.zeros((2, 2), "f4"), np.zeros(4, "i4"), np.zeros(2), [0] * 4])
def test_takes_no_other_array_of_the_same_size(other):
    array = np.zeros(4, np.float32)
    assert Stencil.cut(message(array), array).fill(other) is None


def test_is_not_cut_where_the_arrays_place_is_in_doubt():
    array = np.zeros(1, np.float32)
    assert Stencil.cut(message(array, mask=array), array) is None
    assert Stencil.cut(message(array, robot={b"data": array.tobytes()}), array) is None
    assert Stencil.cut(message([0.0], mask=np.ones(1, np.float32)), array) is None
