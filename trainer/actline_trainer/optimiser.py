"""Adam and target networks, each as one fused call."""

import copy
from collections.abc import Iterable
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from actline_trainer.config import Config

Network = TypeVar("Network", bound=nn.Module)


class Adam(nn.Module):
    """torch's fused kernel without torch.optim, which costs as much again and seconds to import.

    It is a module so that its moments are in the state dict. The parameters must not move later.
    """

    count: Tensor

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, config: Config, weight_decay: float = 0
    ) -> None:
        super().__init__()
        self.trained = list(parameters)
        self.lr, self.weight_decay, self.config = lr, weight_decay, config
        self.register_buffer("count", torch.zeros((), device=self.trained[0].device))
        self.means: list[Tensor] = []
        self.squares: list[Tensor] = []
        for index, parameter in enumerate(self.trained):
            for name, moments in ("mean", self.means), ("square", self.squares):
                moments.append(torch.zeros_like(parameter))
                self.register_buffer(f"{name}{index}", moments[-1])

    def minimise(self, loss: Tensor, measure: bool = False) -> Tensor | None:
        """Take one step down `loss`. Returns the gradient's norm if it is clipped or `measure`d."""
        grads = [grad.contiguous() for grad in torch.autograd.grad(loss, self.trained)]
        norm = None
        if measure or self.config.max_grad_norm:
            norm = torch.stack(torch._foreach_norm(grads)).square().sum().sqrt()
            if self.config.max_grad_norm:
                torch._foreach_mul_(grads, (self.config.max_grad_norm / norm).clamp(max=1))
        step = torch._fused_adamw_ if self.config.optimiser == "adamw" else torch._fused_adam_
        beta1, beta2 = self.config.adam_betas
        with torch.no_grad():
            counts = [self.count.add_(1)] * len(grads)
            step(
                self.trained,
                grads,
                self.means,
                self.squares,
                [],
                counts,
                lr=self.lr,
                beta1=beta1,
                beta2=beta2,
                weight_decay=self.weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        return norm


class Target(nn.Module, Generic[Network]):
    """A copy of a network that trails behind it."""

    def __init__(self, online: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False)
        self._leading: list[Tensor] = list(online.parameters())
        self._trailing: list[Tensor] = list(self.network.parameters())

    def follow(self, tau: float) -> None:
        with torch.no_grad():
            torch._foreach_lerp_(self._trailing, self._leading, tau)
