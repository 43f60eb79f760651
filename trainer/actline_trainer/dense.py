"""Dense layers, where training on a CPU spends nearly all its time.

A whole stack of layers is one node to autograd, with its gradient written by hand. That saves the
bookkeeping of a dozen nodes, and lets the matrix products go to the faster library.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

aten = torch.ops.aten


def product(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] == 1:
        return a * b
    if a.is_cuda:
        return a @ b
    # NumPy's BLAS is several times faster than torch's on narrow matrices, and as fast on others.
    return torch.from_numpy(a.numpy() @ b.numpy())


def run_layers(x: Tensor, parameters: Sequence[Tensor], layer_norm: bool) -> list[Any]:
    """The input of each layer with what normalised it, then the output."""
    trace: list[Any] = [(x, None)]
    for weight, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x, norm = product(x, weight).add_(bias), None
        if layer_norm:
            normalised, mean, scale = torch.native_layer_norm(x, x.shape[-1:], None, None, 1e-5)
            x, norm = normalised, (x, x.shape[-1:], mean, scale)
        trace.append((x.relu_(), norm))
    return [*trace, product(x, parameters[-2]).add_(parameters[-1])]


class Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer_norm: bool, *parameters: Tensor) -> Any:
        *ctx.trace, output = run_layers(x, parameters, layer_norm)
        ctx.weights = parameters[::2]
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wants_input, _, wants_parameters, *_ = ctx.needs_input_grad
        grads: list[Tensor | None] = [None] * 2 * len(ctx.weights)
        for layer, (x, norm) in reversed(list(enumerate(ctx.trace))):
            if wants_parameters:
                grads[2 * layer : 2 * layer + 2] = product(x.mT, grad), grad.sum(1, keepdim=True)
            if layer or wants_input:
                grad = product(grad, ctx.weights[layer].mT)
            if layer:
                aten.threshold_backward.grad_input(grad, x, 0, grad_input=grad)  # ReLU, in place
            if norm:
                only_input = [True, False, False]
                grad = aten.native_layer_norm_backward(grad, *norm, None, None, only_input)[0]
        return grad if wants_input else None, None, *grads


class MLP(nn.Module):
    """`members` independent ReLU networks of one shape, computed together.

    Takes [rows, inputs], or [members, rows, inputs], and gives [members, rows, outputs].
    """

    def __init__(
        self,
        sizes: Sequence[int],
        members: int = 1,
        layer_norm: bool = False,
        orthogonal: bool = False,
    ) -> None:
        super().__init__()
        self.layer_norm = layer_norm
        self.tensors: list[Tensor] = []
        """Each layer's weight [members, inputs, outputs], then its bias [members, 1, outputs]."""
        for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
            bound = inputs**-0.5
            weight = torch.empty(members, inputs, outputs).uniform_(-bound, bound)
            bias = torch.empty(members, 1, outputs).uniform_(-bound, bound)
            if orthogonal:
                bias.zero_()
                for member in weight:
                    nn.init.orthogonal_(member)
            for name, values in ("weight", weight), ("bias", bias):
                self.tensors.append(parameter := nn.Parameter(values))
                self.register_parameter(f"{name}{layer}", parameter)

    def forward(self, x: Tensor) -> Tensor:
        return self._run(x, self.tensors)

    def first_frozen(self, x: Tensor) -> Tensor:
        """The first member's output, with a gradient for `x` alone."""
        return self._run(x, [tensor.detach()[:1] for tensor in self.tensors])

    def _run(self, x: Tensor, parameters: list[Tensor]) -> Tensor:
        output: Tensor
        if torch.is_grad_enabled():
            output = Layers.apply(x, self.layer_norm, *parameters)  # type: ignore[no-untyped-call]
        else:
            output = run_layers(x, parameters, self.layer_norm)[-1]
        return output
