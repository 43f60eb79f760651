"""What enters the learner's replay, which actor it starts from, and what it may push."""

import threading
import uuid

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from actline import ActlineError, Client, export_module
from actline.policy.runtime import Policy
from actline.wire import msgpack
from actline_trainer.checkpoint import load_checkpoint
from actline_trainer.export import Export
from actline_trainer.fleet.collecting import Plan, collect
from actline_trainer.fleet.learning import learn
from actline_trainer.fleet.options import Lesson
from actline_trainer.fleet.standing import Standing
from actline_trainer.training import make_learner
from tests.fleet.support import column, replayed_observations, stored, url_of
from tests.support.http import Routes
from tests.support.policies import accumulator, mlp
from tests.trainer.toys import toy

BOUNDS = {"action_low": [0, -5], "action_high": [1, 20]}
QUICK = {"device": "cpu", "batch_size": 8, "buffer_size": 2000, "warmup_steps": 0}


@pytest.fixture
def routes(server):
    return Routes(server).serving(mlp([2, 8, 2], **BOUNDS))


@pytest.fixture
def run(tmp_path):
    def start(routes, steps, lesson=(), **settings):
        lesson = Lesson(tmp_path / "run", **dict(lesson))
        return learn(url_of(routes), lesson, QUICK | {"steps": steps} | settings, threading.Event())

    return start


def send(routes, obs, next_obs, **fields):
    rows = len(obs)
    chunk = {
        "chunk_id": uuid.uuid4().hex,
        "robot": "arm",
        "episode": "a",
        "version": 1,
        "obs": obs,
        "next_obs": next_obs,
        "action": [[1, -5]] * rows,
        "reward": [1] * rows,
        "terminated": [False] * rows,
        "truncated": [False] * rows,
    }
    headers = {"content-type": msgpack.CONTENT_TYPE}
    reply = routes("POST", "/experience", content=msgpack.pack(chunk | fields), headers=headers)
    assert reply.status_code == 201, reply.text


def send_steps(routes, steps, **fields):
    send(routes, [[n, n + 1] for n in steps], [[n + 1, n + 2] for n in steps], **fields)


def replay(folder, stack=1):
    """Each transition as (obs[0], next_obs[0], reward, discount, *action)."""
    state = load_checkpoint(folder / "run/checkpoint.safetensors")["learner"]["replay"]
    frames, rows = state["frames"]["rows"], state["transitions"]["rows"]
    ends = frames[rows[:, [0, stack]].long(), 0]
    return torch.cat([ends, rows[:, 2 * stack :].view(torch.float32)], 1).tolist()


def test_n_step_returns_never_run_across_a_break(routes, run, tmp_path):
    send_steps(routes, [0, 1, 2, 10, 11])  # The robot left out some steps.
    send_steps(routes, [12], robot="another")
    send_steps(routes, [13, 14, 15], episode=["b", "c", "c"], terminated=[False, False, True])
    run(routes, 9, n_step=2, gamma=0.5)
    assert [row[:4] for row in replay(tmp_path)] == [
        *([0, 2, 1.5, 0.25], [1, 3, 1.5, 0.25], [2, 3, 1, 0.5]),
        *([10, 12, 1.5, 0.25], [11, 12, 1, 0.5], [12, 13, 1, 0.5], [13, 14, 1, 0.5]),
        *([14, 16, 1.5, 0], [15, 16, 1, 0]),
    ]
    assert {tuple(row[4:]) for row in replay(tmp_path)} == {(1, -1)}


def test_a_restart_goes_on_from_the_middle_of_a_chunk(routes, run, tmp_path):
    send_steps(routes, range(25))
    send_steps(routes, range(25, 40))
    assert run(routes, 13, n_step=3)["steps"] == 13
    send_steps(routes, range(40, 50))
    assert run(routes, 50)["attempt"] == 1
    assert [row[0] for row in replay(tmp_path)] == [*range(50)]
    assert [row[1] for row in replay(tmp_path)[:23]] == [*range(3, 26)]
    routes.push(mlp([3, 8, 2], **BOUNDS), force=True)
    with pytest.raises(ActlineError, match="interface has changed"):
        run(routes, 60)


def test_observations_that_are_not_stacked_frames_are_left_out(routes, run, tmp_path):
    send(routes, [[0, 1], [1, 2], [7, 8]], [[1, 2], [7, 8], [8, 9]])
    assert run(routes, 2, frame_stack=2, n_step=2)["skipped"] == 1
    assert [row[:3] for row in replay(tmp_path, 2)] == [[0, 1, 1], [7, 8, 1]]


def test_experience_of_an_earlier_interface_is_skipped(server, run, tmp_path):
    routes = Routes(server).serving(mlp([3, 8, 2], **BOUNDS))
    send(routes, [[0, 0, 0]], [[0, 0, 0]], version=0)
    routes.push(mlp([2, 8, 2], action_low=[-9, -9], action_high=[9, 9]), force=True)
    send_steps(routes, [1, 2], version=2)
    routes.push(mlp([2, 8, 2], **BOUNDS), force=True)
    send_steps(routes, [3, 4], version=3)
    assert run(routes, 2)["skipped"] == 3
    assert [row[0] for row in replay(tmp_path)] == [3, 4]


def test_what_retention_took_is_counted(serve, run, tmp_path):
    routes = Routes(serve("--keep-experience-bytes", 1)).serving(mlp([2, 8, 2], **BOUNDS))
    send_steps(routes, range(7))
    send_steps(routes, range(7, 10))
    assert run(routes, 3)["missed"] == 7
    assert [row[0] for row in replay(tmp_path)] == [7, 8, 9]


def actions(routes, version, obs):
    with Client(url_of(routes)) as client:
        return Policy(client.download(version)).run({"obs": obs})["actions"]


def test_a_served_actor_is_held_still_and_then_offered_only_as_a_canary(server, run):
    names = {"obs_names": ["x", "y"], "action_names": ["grip", "lift"]}
    scaling = {"obs_mean": [500, 500], "obs_std": [0.5, 2], "obs_clip": 10}
    routes = Routes(server).serving(mlp([2, 8, 6, 2], **BOUNDS, **names, **scaling))
    collect(toy("Copy"), {}, url_of(routes), Plan(steps=200, seed=0), threading.Event())
    obs = column(stored(url_of(routes)), "obs")

    def learn_until(steps):
        run(routes, steps, {"critic_warmup": 60}, eval_every=20, update_every=1)
        weights = routes("GET", "/weights").json()
        return weights["active"], weights["canary"], len(weights["versions"])

    assert learn_until(60) == (1, None, 1)
    # The 61st update is the critics' alone, so this candidate is the actor as warm-up left it.
    assert learn_until(61) == (1, {"version": 2, "share": 0.25}, 2)
    assert actions(routes, 2, obs) == pytest.approx(actions(routes, 1, obs), abs=1e-4)
    assert learn_until(120) == (1, {"version": 2, "share": 0.25}, 2)
    routes("DELETE", "/canary")
    assert learn_until(200) == (1, {"version": 3, "share": 0.25}, 3)
    assert abs(actions(routes, 3, obs) - actions(routes, 1, obs)).max() > 0.1


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("NamedCopy", {}),
        ("Choose", {"algo": "dqn", "normalise": False}),
        ("ChooseColour", {"algo": "dqn", "frame_stack": 2, "features": 8}),
    ],
)
def test_it_takes_spaces_and_weights_from_what_train_exports(server, run, tmp_path, task, settings):
    trained = make_learner(toy(task), QUICK | {"hidden": (8, 8), "seed": 5} | settings)
    routes = Routes(server).serving(Export(trained, "another run", 0).onnx())
    collect(toy(task), {}, url_of(routes), Plan(steps=6, seed=0), threading.Event())
    stack = settings.get("frame_stack", 1)
    assert run(routes, 6, frame_stack=stack, first_update=6)["skipped"] == 0
    saved = load_checkpoint(tmp_path / "run/checkpoint.safetensors")["learner"]["algorithm"]
    for name, weights in trained.actor.named_parameters():
        copies = [tensor for key, tensor in saved.items() if key.endswith(name)]
        assert len(copies) == 2  # The actor and its target.
        assert all(torch.equal(each, weights) for each in copies)
    assert len(replayed_observations(tmp_path / "run")) == 6


@pytest.mark.filterwarnings("ignore")
def test_it_starts_from_a_torch_export(server, run):
    layers = torch.nn.Linear(2, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)
    space = Box(*map(np.float32, BOUNDS.values()))
    upload = export_module(torch.nn.Sequential(*layers), np.zeros(2, "f"), space, output="tanh")
    routes = Routes(server).serving(upload.model)
    send_steps(routes, [0])
    assert run(routes, 1)["steps"] == 1


@pytest.mark.parametrize(
    ("policy", "settings", "complaint"),
    [
        (mlp([2, 8, 2], activation="tanh"), {}, "Tanh between layers"),
        (mlp([2, 2]), {}, "no hidden layer"),
        (mlp([2, 8, 2], output="linear", **BOUNDS), {}, "gives other actions"),
        (mlp([2, 8, 2], obs_clip=1), {}, "gives other actions"),
        (mlp([2, 8, 2], output="linear"), {}, "neither bounded"),
        (mlp([2, 8, 2]), {"hidden": (4,)}, r"has hidden \(8,\)"),
        (accumulator(1), {}, "recurrent"),
    ],
    ids=range(7),
)
def test_an_actor_that_it_cannot_represent_is_refused(server, run, policy, settings, complaint):
    routes = Routes(server).serving(policy)
    with pytest.raises(ActlineError, match=complaint):
        run(routes, 1, **settings)
    assert len(routes("GET", "/weights").json()["versions"]) == 1


def test_a_fresh_actor_never_displaces_the_served_one(server, run):
    routes = Routes(server).serving(mlp([2, 8, 2], activation="tanh", **BOUNDS))
    send_steps(routes, range(30))
    run(routes, 30, {"fresh_actor": True, "critic_warmup": 10}, eval_every=10, hidden=(8,))
    weights = routes("GET", "/weights").json()
    assert (weights["active"], weights["canary"]["version"], len(weights["versions"])) == (1, 2, 2)


def test_an_empty_server_needs_an_environment(server, run):
    with pytest.raises(ActlineError, match="pass --env"):
        run(Routes(server), 1)


def test_a_run_that_got_worse_ends_on_its_best_weights(server, run):
    routes, lesson = Routes(server), {"env": toy("Copy")}
    settings = {"hidden": (8,), "eval_every": 0, "update_every": 1}
    learner = threading.Thread(target=run, args=[routes, 10, lesson], kwargs=settings)
    learner.start()
    collect(toy("Copy"), {}, url_of(routes), Plan(steps=10, seed=0), threading.Event())
    learner.join()
    send_steps(routes, [0, 1], version=2, episode=[1, 2], terminated=[True] * 2, reward=[-9, -9])
    run(routes, 12, lesson)
    weights = routes("GET", "/weights").json()
    first, second, last = (each["sha256"] for each in weights["versions"])
    assert (weights["active"], weights["held"]) == (3, False)
    assert first == last != second


def standing(runs="aaa", means=(), **state):
    versions = [{"version": n, "run": run, "step": 100 * n} for n, run in enumerate(runs, 1)]
    weights = {"versions": versions, "held": False, "canary": None, "canary_rule": None} | state
    rated = [{"version": n, "episodes": 5, "mean_return": x} for n, x in enumerate(means, 1)]
    return Standing("a", weights, {"versions": rated, "episodes": []})


def test_only_a_run_that_has_the_server_to_itself_pushes_live():
    assert standing().next_push(301) == "live"
    assert standing("aba").next_push(301) == standing(canary_rule={}).next_push(301) == "canary"
    assert standing().next_push(300) is None  # Back at a checkpoint, it must first catch up.
    assert standing(held=True).next_push(301) is None
    assert standing(canary={"version": 3}).next_push(301) is None


def test_the_best_version_is_preferred_only_on_recent_evidence():
    assert standing("aaaaa", [1, 9, 9, 2]).past_best() == 3
    assert standing("aaaaaa", [1, 9, 5, 8, 8, 8]).past_best() == 5  # 2 was lucky.
    assert standing("aaaaa", [1, 2, 3, 4]).past_best() is None
    assert standing("aaaaa", [2, 1]).past_best() is None
