import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from actline_trainer.config import Config
from actline_trainer.priorities import Priorities
from actline_trainer.replay import Episode, Replay
from actline_trainer.spaces import Observations
from tests.trainer.support import trained
from tests.trainer.toys import toy

CPU = torch.device("cpu")


def make_replay(space, actions=1, **settings):
    return Replay(Observations(space), actions, Config(**settings), CPU)


class Robot:
    """Plays episodes of numbered frames, and works out from whole episodes what replay may hold."""

    def __init__(self, replay, frames, episodes):
        self.writer, self.frames, self.episodes = Episode(replay), frames, episodes
        self.stack = replay.config.frame_stack
        self.begin()

    def begin(self):
        self.episode = {"frames": [next(self.frames)] * self.stack, "terminated": False}
        self.episodes.append(self.episode)
        self.writer.begin(np.float32(self.episode["frames"]))

    def step(self, ending):
        frames = self.episode["frames"]
        frames.append(frame := next(self.frames))
        self.episode["terminated"] = ending == "terminated"
        obs = np.float32(frames[-self.stack :])
        self.writer.step(np.array([-frame]), frame, obs, self.episode["terminated"])
        if ending:
            self.begin()


def true_transitions(episodes, stack, n_step, gamma):
    for episode in episodes:
        frames = episode["frames"]
        for start in range(stack, len(frames)):
            end = min(start + n_step, len(frames))
            reward = sum(gamma**age * frame for age, frame in enumerate(frames[start:end]))
            terminal = episode["terminated"] and end == len(frames)
            discount = 0 if terminal else gamma ** (end - start)
            obs, next_obs = frames[start - stack : start], frames[end - stack : end]
            yield (*obs, -frames[start], reward, discount, *next_obs)


@given(
    stack=st.integers(1, 3),
    n_step=st.integers(1, 4),
    robots=st.integers(1, 3),
    prioritised=st.booleans(),
    flush_every=st.sampled_from([1, 7, 1000]),
    seed=st.integers(0, 1000),
)
def test_every_drawn_transition_really_happened(
    stack, n_step, robots, prioritised, flush_every, seed
):
    size = 4 * robots * (n_step + stack)
    settings = {"frame_stack": stack, "n_step": n_step, "gamma": 0.5, "prioritised": prioritised}
    replay = make_replay(spaces.Box(0, 1, (stack,)), buffer_size=size, **settings)
    frames, episodes, random = iter(range(1, 10_000)), [], np.random.default_rng(seed)
    fleet = [Robot(replay, frames, episodes) for _ in range(robots)]
    for step in range(random.integers(20, 100)):
        for robot in fleet:
            robot.step(random.choice(["", "terminated", "truncated"], p=[0.8, 0.1, 0.1]))
        if step % flush_every == 0:
            replay.flush()
    replay.flush()

    torch.manual_seed(seed)
    batch = replay.gather(replay.draw(2000))
    drawn = set(map(tuple, torch.column_stack(batch[:5]).tolist()))
    assert drawn <= set(true_transitions(episodes, stack, n_step, 0.5))
    assert len(drawn) == len(replay) >= robots


def test_a_vector_environments_reset_is_never_a_next_observation():
    learner, _ = trained(toy("Counter"), 90, envs=3, warmup_steps=90)
    batch = learner.replay.newest(1000)
    assert len(batch.obs) == 90
    assert (batch.discount == 0).sum() > 10
    assert torch.equal(batch.next_obs, batch.obs + torch.tensor([0, 1]))


def test_warm_up_and_policy_actions_are_stored_in_the_same_units():
    learner, source = trained(toy("Counter"), 200, warmup_steps=100, noise=0.5)
    taken = np.array(source.envs.envs[0].unwrapped.taken)
    stored = learner.replay.newest(200).action.numpy()
    np.testing.assert_allclose(taken, [0.5, 7.5] + stored * [0.5, 12.5], atol=1e-5)
    assert (stored[:100].min(0) < -0.9).all()
    assert (stored[:100].max(0) > 0.9).all()


def test_rewards_are_clipped_on_request():
    learner, _ = trained(toy("Constant"), 5, env_kwargs={"reward": -7}, reward_clip=1)
    assert learner.replay.newest(5).reward.tolist() == [-1] * 5


def reserved_bytes(replay):
    return replay.frames.rows.nbytes + replay.transitions.rows.nbytes + replay._needed_until.nbytes


def test_stacked_frames_are_stored_once():
    image = spaces.Box(0, 255, (16, 64, 64), np.uint8)
    assert reserved_bytes(make_replay(image, 4, frame_stack=4, buffer_size=102_000)) < 1.7e9


def test_vectors_take_less_than_a_fifth_more_than_their_raw_bytes():
    replay = make_replay(spaces.Box(0, 1, (17,)), 6, buffer_size=1000)
    assert reserved_bytes(replay) < 1.2 * 1000 * (4 * (17 + 6 + 1) + 2)


def test_rows_are_drawn_in_proportion_to_their_priority():
    torch.manual_seed(0)
    priorities = Priorities(10_000, CPU)
    rows = torch.tensor([0, 63, 64, 5000, 9999])
    priorities.set(rows, torch.tensor([1.0, 2, 9, 3, 4]))
    priorities.set(rows[2:3], torch.zeros(1))
    shares = priorities.draw(20_000).bincount(minlength=10_000) / 20_000
    assert shares[rows].tolist() == pytest.approx([0.1, 0.2, 0, 0.3, 0.4], abs=0.01)
    assert shares.count_nonzero() == 4
