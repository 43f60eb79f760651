"""What turns observations into features, and features into actions."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from actline.arrays import Array
from actline.errors import ActlineError
from actline_trainer.config import Config
from actline_trainer.devices import uses_bfloat16
from actline_trainer.recording import recorded
from actline_trainer.spaces import Observations

SMALLEST_IMAGE = {"nature": 36, "vgg": 16}
WORTH_CONVERTING = 2**23
"""The multiplications from which a product gains more from bfloat16 than converting costs."""


class Normaliser(nn.Module):
    """Standardises vectors by the running mean and deviation of all that it has observed."""

    CLIP = 10.0
    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))
        self._moments = np.zeros((3, size))  # count, mean, summed squared deviations

    def observe(self, rows: Array) -> None:
        count, mean, squares = self._moments
        for row in rows:  # Welford's method, which keeps its precision at 500 ± 1
            count += 1
            deviation = row - mean
            mean += deviation / count
            squares += deviation * (row - mean)

    def refresh(self) -> None:
        """Put what has been observed into force."""
        count, mean, squares = self._moments
        std = np.sqrt(squares / count)
        self.mean.copy_(torch.from_numpy(mean))
        self.std.copy_(torch.from_numpy(np.where(std > 1e-8, std, 1)))

    def forward(self, obs: Tensor) -> Tensor:
        return ((obs - self.mean) / self.std).clamp_(-self.CLIP, self.CLIP)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._moments)

    def set_extra_state(self, state: Tensor) -> None:
        self._moments[:] = state.numpy()


class PixelScaler(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.float().div_(255)


def random_shift(images: Tensor, reach: int) -> Tensor:
    """Move each image by up to `reach` pixels each way, repeating its edge (DrQ's augmentation)."""
    count, channels, height, width = images.shape
    device = images.device
    left, right = (edge.expand(-1, -1, -1, reach) for edge in (images[..., :1], images[..., -1:]))
    widened = torch.cat([left, images, right], 3)
    # Each row of the result is one run of bytes there, and copying runs beats indexing pixels.
    down, across = torch.randint(2 * reach + 1, (2, count, 1, 1), device=device)
    rows = (torch.arange(-reach, height - reach, device=device) + down).clamp_(0, height - 1)
    planes = torch.arange(count * channels, device=device).view(count, channels, 1)
    starts = (planes * height + rows) * widened.shape[3] + across
    return widened.flatten().unfold(0, width, 1).index_select(0, starts.flatten()).view_as(images)


def convolutions(name: str, channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    if name == "nature":
        for width, kernel, stride in (32, 8, 4), (64, 4, 2), (64, 3, 1):
            layers += nn.Conv2d(channels, width, kernel, stride), nn.ReLU(inplace=True)
            channels = width
    else:
        for width in 32, 64, 128, 256:
            layers += nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)
            layers += nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)
            channels = width
    return layers


class Encoder(nn.Sequential):
    """Images become `config.features` numbers in [-1, 1]. Vectors are their own features."""

    def __init__(self, observations: Observations, config: Config) -> None:
        super().__init__()
        self.reduced = uses_bfloat16(config)
        # Reordering the images costs what it saves on the few convolutions of `nature`.
        self.layout = torch.channels_last if config.encoder == "vgg" else torch.contiguous_format
        if observations.pixels:
            self._build(observations.shape, config)

    def forward(self, x: Tensor) -> Tensor:
        if not len(self):
            return x
        is_reduced = self.reduced and self.training
        with torch.autocast(x.device.type, torch.bfloat16, is_reduced, cache_enabled=False):
            x = x.contiguous(memory_format=self.layout)
            for layer in self:
                x = layer(x)
        return x.float()

    def _build(self, shape: tuple[int, ...], config: Config) -> None:
        channels, height, width = shape
        if min(height, width) < (smallest := SMALLEST_IMAGE[config.encoder]):
            raise ActlineError(
                f"the {config.encoder} encoder needs images of at least {smallest}×{smallest} "
                f"pixels, not {height}×{width}",
                "observation_space",
            )
        self.extend([*convolutions(config.encoder, channels), nn.Flatten()])
        size = self(torch.zeros(1, *shape)).shape[1]
        self.extend([nn.Linear(size, config.features), nn.LayerNorm(config.features), nn.Tanh()])
        for layer in self:
            if config.orthogonal_init and isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, nn.init.calculate_gain("relu"))
                assert layer.bias is not None
                nn.init.zeros_(layer.bias)


class MLP(nn.Module):
    """`members` independent ReLU networks of one shape, computed together."""

    def __init__(
        self, sizes: Sequence[int], config: Config, members: int = 1, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.layer_norm = layer_norm
        # Inputs and outputs keep their precision: bfloat16 would round a Q of 1,000 by up to 2.
        self.reduced_layers = range(1, len(sizes) - 2) if uses_bfloat16(config) else ()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(sizes):
            bound = inputs**-0.5
            weight = torch.empty(members, inputs, outputs).uniform_(-bound, bound)
            bias = torch.empty(members, 1, outputs).uniform_(-bound, bound)
            if config.orthogonal_init:
                bias.zero_()
                for member in weight:
                    nn.init.orthogonal_(member)
            self.weights.append(weight)
            self.biases.append(bias)

    def forward(self, x: Tensor, members: int | None = None) -> Tensor:
        """[1 or members, rows, inputs] to [members, rows, outputs]; by default, all members."""
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if members:
                weight, bias = weight[:members], bias[:members]
            if layer:
                x = (functional.layer_norm(x, x.shape[2:]) if self.layer_norm else x).relu_()
            is_large = x[0].numel() * weight.shape[2] >= WORTH_CONVERTING
            if self.training and layer in self.reduced_layers and is_large:
                x, weight = x.bfloat16(), weight.bfloat16()
            x = x.expand(len(weight), -1, -1).bmm(weight).float().add_(bias)
        return x


class Actor(nn.Module):
    """The network that is served. Its outputs come before TD3's tanh, or are DQN's Q values."""

    def __init__(self, observations: Observations, outputs: int, config: Config) -> None:
        super().__init__()
        self.scaler: nn.Module = nn.Identity()
        if observations.pixels:
            self.scaler = PixelScaler()
        elif config.normalise:
            self.scaler = Normaliser(observations.shape[0])
        self.encoder = Encoder(observations, config)
        self.features = config.features if observations.pixels else observations.shape[0]
        sizes = (self.features, *config.hidden, outputs)
        self.head = MLP(sizes, config)

    def forward(self, scaled_obs: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.encoder(scaled_obs)[None]).squeeze(0)
        return outputs


class Predictor:
    """An actor's outputs for a fixed number of encoded observations, from NumPy to NumPy."""

    def __init__(self, actor: Actor, example: Array) -> None:
        self.actor = actor
        device = actor.head.weights[0].device
        self._obs = torch.tensor(example, device=device)
        self._run = recorded(self._forward, device)

    def __call__(self, obs: Array) -> Array:
        """The result is overwritten by the next call."""
        self._obs.copy_(torch.from_numpy(obs))
        return self._run().cpu().numpy()

    @torch.no_grad()
    def _forward(self) -> Tensor:
        return self.actor.forward(self.actor.scaler(self._obs))
