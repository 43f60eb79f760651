"""The quickest way to redo one tensor operation on the CPU, in memory that is already there."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Kernel = Callable[[], object]
aten = torch.ops.aten

TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
WORTH_SHARING = 2**23
"""The multiplications from which a product gains from a second thread."""
COPIES = {aten._to_copy.default, aten.clone.default}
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


class Operation(NamedTuple):
    op: Any
    args: Any
    kwargs: dict[str, Any]
    out: Any


def kernel_for(operation: Operation) -> Kernel:
    op, args, kwargs, out = operation
    if op is aten.bmm.default:
        return product(out, *args)
    if op in COPIES:
        return partial(out.copy_, args[0])
    suits_numpy = isinstance(out, Tensor) and out.dtype != torch.bfloat16 and not kwargs
    if suits_numpy and op in UFUNCS and is_small_and_uniform(out, args):
        return partial(UFUNCS[op], *tree_map_only(Tensor, Tensor.numpy, (*args, out)))
    if suits_numpy and op is aten.index_select.default and args[0].is_contiguous():
        source, axis, indices = tree_map_only(Tensor, Tensor.numpy, args)
        return partial(source.take, indices, axis, out.numpy(), "wrap")  # "raise" makes a copy
    if op._schema.is_mutable:
        return partial(op._op, *args, **kwargs)
    return writing_to(out, op, args, kwargs)


def is_small_and_uniform(out: Tensor, args: Any) -> bool:
    return out.numel() <= 8192 and all(x.dtype == out.dtype for x in args if isinstance(x, Tensor))


def product(out: Tensor, a: Tensor, b: Tensor) -> Kernel:
    if a.shape[-1] == 1:
        return partial(torch.mul, a, b, out=out)
    is_shared = torch.get_num_threads() > 1 and a.numel() * b.shape[2] >= WORTH_SHARING
    if is_shared or a.dtype == torch.bfloat16:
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
