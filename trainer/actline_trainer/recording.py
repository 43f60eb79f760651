"""Record a function's tensor operations once, then replay them without Python or autograd.

An update is hundreds of small operations, and deciding on them costs more than most of them do. So
the algorithms are plain PyTorch, and their speed comes from here: a CUDA graph on a GPU, and its
like on a CPU. Either way the function must do the same thing on every call and read only tensors
that stay in place, and each result is overwritten by the next.
"""

import gc
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from actline_trainer.kernels import Kernel, Operation, aten, kernel_for

Result = TypeVar("Result")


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
            gc.collect()  # freeing an earlier run's graph during a capture would ruin it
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
            reuse_memory(recorder.operations, self.result)
            self.kernels = [kernel_for(operation) for operation in recorder.operations]
        else:
            with torch.inference_mode():
                for kernel in self.kernels:
                    kernel()
        return self.result


class Recorder(TorchDispatchMode):
    """Runs and notes each operation, backward passes included. A view stays true by itself."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: list[Operation] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch spends seconds importing its compiler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.is_view or op is aten._unsafe_view.default or torch.Tag.inplace_view in op.tags:
            return result
        operation = tree_map_only(Tensor, Tensor.detach, Operation(op, args, kwargs or {}, result))
        self.operations.append(operation)
        if op is aten.bmm.default:
            kernel_for(operation)()  # so that this call has the bits of later ones
        return result


def reuse_memory(operations: list[Operation], result: object) -> None:
    """Move each temporary into the memory of the last one to fall out of use: it is in cache."""
    last_use = {home(x): index for index, each in enumerate(operations) for x in tensors(each)}
    kept = {home(x) for x in tensors(result)}
    moved: dict[int, UntypedStorage] = {}
    spare: dict[int, list[UntypedStorage]] = defaultdict(list)
    for index, operation in enumerate(operations):
        for x in () if operation.op._schema.is_mutable else tensors(operation.out):
            if home(x) not in kept:
                fitting = spare[x.untyped_storage().nbytes()]
                moved[home(x)] = fitting.pop() if fitting else x.untyped_storage()
        temporaries = [(x, home(x)) for x in tensors(operation) if home(x) in moved]
        for x, old in temporaries:
            x.set_(moved[old], x.storage_offset(), x.shape, x.stride())
        for _, old in temporaries:
            if last_use[old] == index and old in moved:
                spare[moved[old].nbytes()].append(moved.pop(old))


def tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and leaf.numel()]


def home(tensor: Tensor) -> int:
    """The same for a tensor and all of its views."""
    return tensor.untyped_storage().data_ptr()
