"""Record a function's tensor operations once, then replay them without Python or autograd.

An update is hundreds of small operations, and deciding on them costs more than most of them do. So
the algorithms are plain PyTorch, and their speed comes from here: a CUDA graph on a GPU, and its
like on a CPU. Either way the function must do the same thing on every call and read only tensors
that stay in place, and each result is overwritten by the next.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Result = TypeVar("Result")
Kernel = Callable[[], object]
aten = torch.ops.aten

TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
# NumPy starts these in a quarter of torch's time, and IEEE 754 leaves them no room to differ.
UFUNCS = {
    aten.add.Tensor: np.add,
    aten.add_.Tensor: np.add,
    aten.sub.Tensor: np.subtract,
    aten.mul.Tensor: np.multiply,
    aten.div.Tensor: np.divide,
    aten.div.Scalar: np.divide,
    aten.reciprocal.default: np.reciprocal,
    aten.remainder.Tensor: np.remainder,
    aten.remainder.Scalar: np.remainder,
}


def recorded(function: Callable[[], Result], device: torch.device) -> Callable[[], Result]:
    return CudaGraph(function) if device.type == "cuda" else CpuGraph(function)


class CudaGraph(Generic[Result]):
    WARM_UP_CALLS = 3

    def __init__(self, function: Callable[[], Result]) -> None:
        self.function = function
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self) -> Result:
        self.calls += 1
        if self.calls <= self.WARM_UP_CALLS:
            return self.function()
        if self.calls == self.WARM_UP_CALLS + 1:
            with torch.cuda.graph(self.graph):
                self.result = self.function()
        self.graph.replay()
        return self.result


class CpuGraph(Generic[Result]):
    def __init__(self, function: Callable[[], Result]) -> None:
        self.function = function
        self.kernels: list[Kernel] | None = None

    def __call__(self) -> Result:
        if self.kernels is None:
            with Recorder() as recorder:
                self.result = self.function()
            self.kernels = recorder.kernels
        else:
            with torch.inference_mode():
                for kernel in self.kernels:
                    kernel()
        return self.result


class Recorder(TorchDispatchMode):
    """Runs each operation, backward passes included, and keeps a way to redo it in the same memory.

    As nothing moves, every view stays true and needs no kernel.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kernels: list[Kernel] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch spends seconds importing its compiler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.is_view or op is aten._unsafe_view.default or torch.Tag.inplace_view in op.tags:
            return result
        args, kwargs, out = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))
        if op is aten.bmm.default:
            self.kernels.append(product(out, *args))
            self.kernels[-1]()  # so that this call has the bits of later ones
        elif op in UFUNCS and not kwargs and is_small_and_uniform(out, args):
            arrays = tree_map_only(Tensor, Tensor.numpy, (*args, out))
            self.kernels.append(partial(UFUNCS[op], *arrays))
        elif op._schema.is_mutable:
            self.kernels.append(partial(op._op, *args, **kwargs))
        else:
            self.kernels.append(writing_to(out, op, args, kwargs))
        return result


def is_small_and_uniform(out: Tensor, args: Any) -> bool:
    return out.numel() <= 2048 and all(x.dtype == out.dtype for x in args if isinstance(x, Tensor))


def product(out: Tensor, a: Tensor, b: Tensor) -> Kernel:
    if a.shape[-1] == 1:
        return partial(torch.mul, a, b, out=out)
    if torch.get_num_threads() > 1 and min(*a.shape[1:], b.shape[2]) >= 16:
        return partial(torch.bmm, a, b, out=out)
    # On one thread NumPy's BLAS matches torch's, and is several times faster on narrow matrices.
    return partial(np.matmul, a.numpy(), b.numpy(), out.numpy())


def writing_to(out: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> Kernel:
    """The form of `op` that takes its output as an argument, or else `op` and a copy."""
    for name in op.overloadpacket.overloads():
        variant = getattr(op.overloadpacket, name)
        outputs = [argument.name for argument in variant._schema.arguments if argument.is_out]
        if len(outputs) == 1 and inputs_of(variant) == inputs_of(op):
            accepted = {argument.name for argument in variant._schema.arguments}
            options = {key: value for key, value in kwargs.items() if key in accepted}
            return partial(variant._op, *args, **options, **{outputs[0]: out})

    targets = tree_leaves(out)

    def compute_and_copy() -> None:
        results = op(*args, **kwargs)
        for target, result in zip(targets, tree_leaves(results), strict=True):
            if target is not None:
                target.copy_(result)

    return compute_and_copy


def inputs_of(op: Any) -> list[tuple[str, str]]:
    return [
        (argument.name, str(argument.type))
        for argument in op._schema.arguments
        if not argument.is_out and argument.name not in TENSOR_OPTIONS
    ]
