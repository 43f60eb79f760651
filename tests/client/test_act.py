"""What Client, AsyncClient and LocalPolicy have in common."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from actline import ActlineError
from tests.client import policies


@pytest.fixture(params=["Client", "AsyncClient", "LocalPolicy"])
def kind(request):
    return request.param


@pytest.mark.parametrize(
    "obs",
    [
        [1, 2],
        (1.0, 2.0),
        [np.float32(1), np.float32(2)],
        np.array([1, 2], np.float64),
        np.array([1, 2], ">f4"),
        np.array([1, 0, 2, 0], np.float32)[::2],
        {"obs": [1, 2]},
    ],
    ids=repr,
)
def test_one_row_however_it_is_held(doubler, connect, obs):
    action = connect().act(obs)
    assert_array_equal(action, np.float32([2, 4]), strict=True)
    assert action.flags.writeable


def test_many_rows_keep_their_axis(doubler, connect):
    policy = connect()
    for rows in 1, 50_000:
        obs = np.asfortranarray(np.arange(2 * rows, dtype=np.float32).reshape(rows, 2))
        assert_array_equal(policy.act(obs), 2 * obs, strict=True)
    assert policy.version == 1


@pytest.mark.parametrize(
    ("obs", "code"),
    [
        (np.zeros(4), "obs_shape"),
        (np.zeros((2, 1)), "obs_shape"),
        (np.zeros((0, 2)), "obs_shape"),
        ([[1, 2], [3]], "obs_shape"),
        ([1, np.nan], "obs_value"),
        ([1, 1e39], "obs_value"),
        (["1", "2"], "obs_value"),
        ([1, None], "obs_value"),
        ({"joints": [1, 2]}, "obs_names"),
        ([3e38, 0], "action_not_finite"),
    ],
    ids=repr,
)
def test_bad_input_raises_and_the_next_call_works(doubler, connect, obs, code):
    policy = connect()
    with pytest.raises(ActlineError) as refusal:
        policy.act(obs)
    assert refusal.value.code == code
    assert policy.act([1, 2]).tolist() == [2, 4]


def test_a_discrete_action_is_an_integer_and_obeys_the_mask(admin, connect):
    admin.push(policies.scale(1, width=3, output="argmax"))
    policy = connect()
    assert isinstance(policy.act([1, 5, 2]), np.integer)
    assert policy.act([1, 5, 2]) == 1
    assert policy.act([1, 5, 2], mask=[True, False, True]) == 2
    assert policy.act([[1, 5, 2], [9, 0, 0]]).tolist() == [1, 0]


def test_named_inputs_and_actions(admin, connect):
    admin.push(policies.hybrid())
    actions = connect().act({"joints": [1, 2], "camera": np.uint8([0, 10, 3, 0])})
    assert actions["move"].tolist() == [11, 12]
    assert actions["grip"] == 1


def test_state_is_kept_until_reset_and_survives_a_failed_call(admin, connect):
    admin.push(policies.running_sum())
    policy = connect()
    policy.act(np.ones(2))[:] = 99
    with pytest.raises(ActlineError):
        policy.act([1, 2, 3])
    assert policy.act(np.ones(2)).tolist() == [2, 2]
    policy.reset()
    assert policy.act([1, 2]).tolist() == [1, 2]


def test_reset_clears_only_the_rows_that_are_done(admin, connect):
    admin.push(policies.running_sum())
    policy, obs = connect(), np.ones((3, 2))
    policy.act(obs)
    policy.reset(done=[False, True, False])
    assert policy.act(obs)[:, 0].tolist() == [2, 1, 2]
    with pytest.raises(ActlineError, match="one flag for each row"):
        policy.reset(done=[False, True])


def test_describe_is_the_servers(doubler, admin, connect):
    described = connect().describe()
    assert described["interface"]["inputs"][0]["shape"] == [2]
    assert described.items() <= admin.describe().items()


def test_steps_that_look_alike_get_their_own_actions(admin, connect):
    admin.push(policies.scale(1, output="argmax"))
    policy, obs = connect(), np.float32([[1, 0], [0, 1]])
    for _ in range(2):
        assert policy.act(obs).tolist() == [0, 1]
        assert policy.act(obs[::-1]).tolist() == [1, 0]
        assert policy.act(obs, mask=[[False, True]] * 2).tolist() == [1, 1]
        assert policy.act(np.int32([[-1, 0], [0, -1]])).tolist() == [1, 0]


def test_an_input_keeps_the_name_that_its_file_gave_it(admin, connect):
    admin.push(policies.chunks())
    assert connect().act({"x": [1, 2]}).tolist() == [[1, 2], [-1, -2]]
