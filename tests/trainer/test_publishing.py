import threading
from contextlib import closing

import pytest

from actline import Client
from actline.errors import ActlineError
from actline.policy.compile import compile_policy
from actline.policy.upload import read_upload
from actline_trainer.evaluation import Evaluator
from actline_trainer.publisher import Publisher
from actline_trainer.training import train
from tests.support.server import TOKENS
from tests.trainer.support import SMALL
from tests.trainer.toys import toy

SHORT = SMALL | {"steps": 60}


@pytest.fixture
def url(server, tmp_path):
    return f"{server.url}/policies/{tmp_path.name}"


@pytest.fixture(scope="module")
def guarded(serve_module):
    return serve_module(env=TOKENS)


@pytest.fixture
def admin(monkeypatch):
    monkeypatch.setenv("ACTLINE_ADMIN_TOKEN", TOKENS["ACTLINE_ADMIN_TOKEN"])


def serves(url, out):
    with Client(url) as client:
        return client.download() == compile_policy(read_upload(out / "policy.onnx")).onnx


def script_returns(monkeypatch, returns):
    """Evaluations give these returns in turn. Gives the list of the weights then offered."""
    offered, offer, returns = [], Publisher.offer, iter(returns)
    monkeypatch.setattr(Evaluator, "mean_return", lambda *_: next(returns))
    monkeypatch.setattr(Publisher, "offer", lambda *args: offered.append(args[1]) or offer(*args))
    return offered


def test_a_fresh_run_does_not_displace_a_better_policy(url, tmp_path):
    settings = SMALL | {"eval_episodes": 30, "critic_lr": 3e-3}
    train(toy("Copy"), settings | {"steps": 600}, tmp_path / "good", push=url)
    train(toy("Copy"), settings | {"steps": 60}, tmp_path / "fresh", push=url)
    assert serves(url, tmp_path / "good")
    train(toy("Copy"), SHORT | {"push_when": "always"}, tmp_path / "forced", push=url)
    assert serves(url, tmp_path / "forced")


def test_a_collapse_is_not_pushed(url, tmp_path, monkeypatch):
    offered = script_returns(monkeypatch, [1, 3, 2, -5])
    summary = train(toy("Copy"), SMALL | {"steps": 240, "eval_every": 60}, tmp_path, push=url)
    assert len(set(offered)) == 2
    assert summary.best_step == 120
    assert serves(url, tmp_path)


def test_a_resumed_run_delivers_its_best_and_goes_on_pushing(url, tmp_path, monkeypatch):
    script_returns(monkeypatch, [1, 1, 2])
    train(toy("Copy"), SHORT, tmp_path)
    train(toy("Copy"), {}, tmp_path, push=url, resume=True)
    assert serves(url, tmp_path)
    assert train(toy("Copy"), {"steps": 80}, tmp_path, push=url, resume=True).best_step == 80
    assert serves(url, tmp_path)


def test_another_interface_is_refused_before_training(url, tmp_path):
    train(toy("Copy"), SHORT, tmp_path / "first", push=url)
    with pytest.raises(ActlineError, match=r"served policy.s: inputs\[0\].shape was \[\d+\] and"):
        train(toy("Constant"), SHORT, tmp_path / "second", push=url)
    assert not list((tmp_path / "second").glob("[!.]*"))


@pytest.mark.parametrize("token", ["wrong", TOKENS["ACTLINE_ROBOT_TOKEN"]])
def test_a_token_that_may_not_push_is_refused_before_training(
    token, guarded, tmp_path, monkeypatch
):
    monkeypatch.setenv("ACTLINE_ADMIN_TOKEN", token)
    with pytest.raises(ActlineError) as refusal:
        train(toy("Copy"), SHORT, tmp_path, push=guarded.url)
    assert refusal.value.status in (401, 403)
    assert not list(tmp_path.glob("[!.]*"))


@pytest.mark.usefixtures("admin")
def test_training_goes_on_while_the_server_is_down(guarded, tmp_path, monkeypatch):
    restart = threading.Thread(target=guarded.start)

    def returns():
        guarded.kill()
        yield from (1, 2, 3)
        restart.start()
        yield 4

    script_returns(monkeypatch, returns())
    train(toy("Copy"), SMALL | {"steps": 240, "eval_every": 60}, tmp_path, push=guarded.url)
    restart.join()
    assert serves(guarded.url, tmp_path)
    assert guarded.http.get("/policy").json()["version"] <= 2  # the older ones were superseded


def test_final_weights_that_cannot_be_delivered_are_an_error(serve, tmp_path, monkeypatch):
    server = serve()
    script_returns(monkeypatch, (server.kill() or 1 for _ in range(1)))
    with pytest.raises(ActlineError, match="final weights were not delivered: cannot reach"):
        train(toy("Copy"), SHORT | {"push_timeout": 0.3}, tmp_path, push=server.url)
    assert (tmp_path / "policy.onnx").exists()

    with pytest.raises(ActlineError, match=r"^cannot reach"):
        train(toy("Copy"), {}, tmp_path, push=server.url, resume=True)


def test_final_weights_that_the_server_refuses_are_an_error(url):
    with closing(Publisher(url, timeout=30)) as publisher:
        publisher.offer(b"not a policy")
        with pytest.raises(ActlineError, match="final weights were not delivered"):
            publisher.finish()
