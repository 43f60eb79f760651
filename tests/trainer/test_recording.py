"""The speed below the algorithms changes nothing that plain PyTorch would compute."""

import gc
from functools import partial

import pytest
import torch

from actline_trainer import kernels
from actline_trainer import learner as learner_module
from actline_trainer.config import Config
from actline_trainer.export import Export
from actline_trainer.networks import random_shift
from actline_trainer.optimiser import Adam
from actline_trainer.recording import CpuGraph, CudaGraph
from tests.trainer.support import REACH, trained
from tests.trainer.toys import toy

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (toy("Copy"), {}),
        (toy("Counter"), {"layer_norm": True, "prioritised": True, "max_grad_norm": 0.1}),
        (toy("Copy"), {"hidden": (256, 256), "batch_size": 128, "precision": "bfloat16"}),
        (toy("Choose"), {"algo": "dqn", "prioritised": True, "target_every": 3}),
        (REACH, {"batch_size": 2}),
        (toy("ChooseColour"), {"algo": "dqn", "encoder": "vgg", "batch_size": 2}),
    ],
    ids=["td3", "td3 with options", "bfloat16", "dqn", "nature", "vgg"],
)
def test_replayed_updates_equal_eager_ones(env_id, settings, device, monkeypatch):
    settings |= {"device": device, "updates_per_step": 0.5, "critic_lr": 1e-5, "actor_lr": 1e-5}
    # NumPy rounds products its own way, which can tip a ReLU; the next test covers those.
    monkeypatch.setattr(kernels, "product", lambda out, a, b: partial(torch.bmm, a, b, out=out))
    replayed = trained(env_id, 80, **settings)[0].algorithm.state_dict()
    monkeypatch.setattr(learner_module, "recorded", lambda function, device: function)
    eager = trained(env_id, 80, **settings)[0].algorithm.state_dict()
    # Adam's moments are among these, so every gradient is compared with autograd's.
    for name, tensor in eager.items():
        assert (replayed[name] - tensor).norm() <= 1e-3 * tensor.norm(), name


@pytest.mark.parametrize("inner", [1, 7, 256])
@pytest.mark.parametrize("transposed", [False, True])
def test_each_way_to_multiply_gives_the_product(inner, transposed):
    torch.manual_seed(0)
    a = torch.randn(1, inner, 64).mT if transposed else torch.randn(1, 64, inner)
    a, b, out = a.expand(2, -1, -1), torch.randn(2, inner, 5), torch.empty(2, 64, 5)
    kernels.product(out, a, b)()
    torch.testing.assert_close(out, a.bmm(b), atol=1e-4, rtol=1e-5)


def test_temporaries_share_memory_but_results_and_inputs_keep_theirs():
    x = torch.zeros(100)

    def function():
        first = x + 1
        half = (first * 2)[:50]  # outlives its tensor, as a view
        return first, ((first * 3 + 1) * 5)[50:] + half

    graph = CpuGraph(function)
    graph()
    x.fill_(1)
    first, second = graph()
    assert (x.unique(), first.unique(), second.unique()) == (1, 2, 39)
    outputs = {kernel.args[-1].ctypes.data for kernel in graph.kernels}
    assert len(outputs) < len(graph.kernels)


def test_weights_trained_in_bfloat16_export_with_a_float32_probe():
    learner, _ = trained(REACH, 40, precision="bfloat16", batch_size=2)
    frames = learner.actor.scaler(learner.replay.newest(2).obs)
    export = Export(learner, "run", 0)
    assert not torch.allclose(export.actor(frames), learner.actor(frames), atol=1e-5)
    assert export.onnx()  # refused unless onnxruntime reproduces the probe


@needs_gpu
def test_an_earlier_runs_graphs_are_not_freed_during_a_capture():
    earlier = trained(toy("Copy"), 80, device="cuda")
    calls = torch.zeros((), device="cuda")

    def count():
        if torch.cuda.is_current_stream_capturing():
            gc.collect()  # as Python may, at any allocation
        calls.add_(1)

    graph = CudaGraph(count)
    del earlier
    for _ in range(10):
        graph()
    assert calls == 10


@pytest.mark.parametrize(
    ("name", "reference"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)]
)
def test_adam_matches_torch_optim(name, reference):
    ours = [torch.randn(5, 3, requires_grad=True), torch.randn(3, requires_grad=True)]
    theirs = [tensor.detach().clone().requires_grad_() for tensor in ours]
    adam = Adam(ours, 0.1, Config(optimiser=name, adam_betas=(0.8, 0.9), max_grad_norm=2), 0.5)
    optimiser = reference(theirs, 0.1, (0.8, 0.9), weight_decay=0.5)
    for _ in range(10):
        adam.minimise((ours[0] + ours[1]).square().sum())
        optimiser.zero_grad()
        (theirs[0] + theirs[1]).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs, 2)
        optimiser.step()
    torch.testing.assert_close(ours, theirs)


def test_a_random_shift_is_a_crop_of_the_padded_image():
    torch.manual_seed(0)
    image = torch.randint(256, (1, 3, 6, 9), dtype=torch.uint8)
    padded = torch.nn.functional.pad(image, [1] * 4, "replicate")[0]
    crops = {padded[:, y : y + 6, x : x + 9].numpy().tobytes() for y in range(3) for x in range(3)}
    shifted = random_shift(image.repeat(100, 1, 1, 1), 1)
    assert {one.numpy().tobytes() for one in shifted} == crops
