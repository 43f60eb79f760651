"""The speed below the algorithms changes nothing that plain PyTorch would compute."""

import pytest
import torch

from actline_trainer import learner as learner_module
from actline_trainer.config import Config
from actline_trainer.networks import random_shift
from actline_trainer.optimiser import Adam
from tests.trainer.support import REACH, trained
from tests.trainer.toys import toy

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (toy("Copy"), {}),
        (toy("Counter"), {"layer_norm": True, "prioritised": True, "max_grad_norm": 0.1}),
        (toy("Choose"), {"algo": "dqn", "prioritised": True, "target_every": 3}),
        (REACH, {"batch_size": 2}),
        (toy("ChooseColour"), {"algo": "dqn", "encoder": "vgg", "batch_size": 2}),
    ],
    ids=["td3", "td3 with options", "dqn", "nature", "vgg"],
)
def test_replayed_updates_equal_eager_ones(env_id, settings, device, monkeypatch):
    settings |= {"device": device, "updates_per_step": 0.5, "critic_lr": 1e-5, "actor_lr": 1e-5}
    replayed = trained(env_id, 80, **settings)[0].algorithm.state_dict()
    monkeypatch.setattr(learner_module, "recorded", lambda function, device: function)
    eager = trained(env_id, 80, **settings)[0].algorithm.state_dict()
    # Adam's moments are among these, so every gradient is compared with autograd's.
    for name, tensor in eager.items():
        assert (replayed[name] - tensor).norm() <= 1e-3 * tensor.norm(), name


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
