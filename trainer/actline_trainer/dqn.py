"""DQN (Mnih et al., 2015), with the double target of van Hasselt, Guez and Silver (2016)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from actline_trainer.config import Config
from actline_trainer.networks import Actor
from actline_trainer.optimiser import Adam, Target
from actline_trainer.replay import Batch
from actline_trainer.spaces import Observations


class DQN(nn.Module):
    def __init__(
        self, observations: Observations, actions: int, config: Config, device: torch.device
    ) -> None:
        super().__init__()
        self.config = config
        self.delay = config.target_every
        self.actor = Actor(observations, actions, config).to(device)
        self.target = Target(self.actor)
        self.optimiser = Adam(
            self.actor.parameters(), config.critic_lr, config, config.critic_weight_decay
        )

    @torch.no_grad()
    def target_value(self, batch: Batch) -> Tensor:
        values: Tensor = self.target.network(batch.next_obs)
        chooser = self.actor(batch.next_obs) if self.config.double else values
        best = chooser.argmax(1, keepdim=True)
        return batch.reward + batch.discount * values.gather(1, best).squeeze(1)

    def update(self, batch: Batch, delayed: bool, measure: bool) -> dict[str, Tensor | None]:
        """Update the network and, if this is a `delayed` update, the target."""
        q = self.actor(batch.obs).gather(1, batch.action.long()).squeeze(1)
        y = self.target_value(batch)
        loss = (batch.weight * functional.huber_loss(q, y, reduction="none")).mean()
        norm = self.optimiser.minimise(loss, measure)
        if delayed:
            self.target.follow(self.config.tau)
        return {"q": q, "y": y, "critic_loss": loss, "critic_grad_norm": norm}
