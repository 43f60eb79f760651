"""TD3 (Fujimoto, van Hoof and Meger, 2018). DDPG is the case of one critic, no delay, no noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from actline_trainer.config import Config
from actline_trainer.networks import MLP, Actor, Encoder
from actline_trainer.optimiser import Adam, Target
from actline_trainer.replay import Batch
from actline_trainer.spaces import Observations


class ActorCritic(nn.Module):
    def __init__(self, observations: Observations, actions: int, config: Config) -> None:
        super().__init__()
        self.actor = Actor(observations, actions, config)
        self.shared = config.shared_encoder or not observations.pixels
        self.critic_encoders = nn.ModuleList(
            Encoder(observations, config) for _ in range(0 if self.shared else config.critics)
        )
        sizes = (self.actor.features + actions, *config.hidden, 1)
        self.critics = MLP(sizes, config, config.critics, config.layer_norm)

    def actor_parameters(self) -> list[nn.Parameter]:
        return list((self.actor.head if self.shared else self.actor).parameters())

    def critic_parameters(self) -> list[nn.Parameter]:
        encoders = self.actor.encoder if self.shared else self.critic_encoders
        return [*encoders.parameters(), *self.critics.parameters()]

    def state(self, obs: Tensor) -> Tensor:
        """What the critics see: [1, rows, features] if they all see the same, else one each."""
        if self.shared:
            features: Tensor = self.actor.encoder(obs)
            return features[None]
        return torch.stack([encoder(obs) for encoder in self.critic_encoders])

    def action(self, obs: Tensor, state: Tensor) -> Tensor:
        return torch.tanh(self.actor.head(state).squeeze(0) if self.shared else self.actor(obs))

    def q(self, state: Tensor, action: Tensor) -> Tensor:
        """Every critic's value: [critics, rows]."""
        values: Tensor = self.critics(torch.cat([state, action.expand(len(state), -1, -1)], 2))
        return values.squeeze(2)

    def q1(self, state: Tensor, action: Tensor) -> Tensor:
        return self.critics.forward(torch.cat([state[:1], action[None]], 2), members=1)


class TD3(nn.Module):
    def __init__(
        self, observations: Observations, actions: int, config: Config, device: torch.device
    ) -> None:
        super().__init__()
        self.config = config
        self.delay = config.policy_delay
        self.online = ActorCritic(observations, actions, config).to(device)
        self.target = Target(self.online)
        self.actor_optimiser = Adam(self.online.actor_parameters(), config.actor_lr, config)
        self.critic_optimiser = Adam(
            self.online.critic_parameters(), config.critic_lr, config, config.critic_weight_decay
        )

    @property
    def actor(self) -> Actor:
        return self.online.actor

    @torch.no_grad()
    def target_value(self, batch: Batch) -> Tensor:
        target, clip = self.target.network, self.config.target_noise_clip
        state = target.state(batch.next_obs)
        noise = (torch.randn_like(batch.action) * self.config.target_noise).clamp(-clip, clip)
        action = (target.action(batch.next_obs, state) + noise).clamp(-1, 1)
        return batch.reward + batch.discount * target.q(state, action).amin(0)

    def update(self, batch: Batch, delayed: bool, measure: bool) -> dict[str, Tensor | None]:
        """Update the critics and, if this is a `delayed` update, the actor and the targets."""
        online = self.online
        state = online.state(batch.obs)
        q = online.q(state, batch.action)
        y = self.target_value(batch).expand_as(q)
        # LAP (Fujimoto, Meger and Precup, 2020) pairs its priorities with the Huber loss.
        loss = functional.huber_loss if self.config.prioritised else functional.mse_loss
        critic_losses = loss(q, y, reduction="none").mean(1)
        critic_norm = self.critic_optimiser.minimise(critic_losses.sum(), measure)
        report = {"q": q, "y": y, "critic_loss": critic_losses, "critic_grad_norm": critic_norm}

        if delayed:
            state = state.detach()
            actor_loss = -online.q1(state, online.action(batch.obs, state)).mean()
            actor_norm = self.actor_optimiser.minimise(actor_loss, measure)
            self.target.follow(self.config.tau)
            report |= {"actor_loss": actor_loss, "actor_grad_norm": actor_norm}
        return report
