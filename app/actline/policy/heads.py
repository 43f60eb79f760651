"""The nodes before and after a network: normalisation, squashing, bounds and argmax."""

import math
from collections.abc import Sized
from itertools import accumulate, pairwise
from typing import Any, cast, get_args

import numpy as np

from actline.arrays import Array
from actline.policy.graph import Builder
from actline.policy.interface import NO_ACTION, Action, DType
from actline.policy.network import Port
from actline.policy.spec import Head, Spec, bad_spec


def normalise(build: Builder, x: str, port: Port, spec: Spec) -> str:
    """(x - mean) / std, clipped. Folding this into the weights would lose digits near 1000 ± 1."""
    for field in ("obs_mean", "obs_std", "obs_names"):
        _expect_length(field, getattr(spec, field), math.prod(port.shape), "observation")
    if (spec.obs_mean or spec.obs_std or spec.obs_clip) and not port.dtype.startswith("float"):
        raise bad_spec(f"only a float input can be normalised, and {port.name!r} is {port.dtype}")
    dtype = "float64" if port.dtype == "float64" else "float32"
    if spec.obs_mean:
        x = build.op("Sub", x, np.array(spec.obs_mean, dtype).reshape(port.shape))
    if spec.obs_std:
        x = build.op("Div", x, np.array(spec.obs_std, dtype).reshape(port.shape))
    if spec.obs_clip:
        limit = np.array([spec.obs_clip], dtype)
        x = _clip(build, x, -limit, limit)
    return x


def add_head(
    build: Builder, x: str, port: Port, head: Head, name: str, mask: str | None
) -> tuple[str, Action]:
    """Turn the output `x` into the action `name`. Returns its tensor and its description."""
    if head.output is None:
        _expect_length("action_names", head.action_names, math.prod(port.shape), "action")
        dtype = served_dtype(port.dtype) if port.kind != "discrete" else "int64"
        action = Action(
            name=name, dtype=dtype, shape=port.shape, kind=port.kind, names=head.action_names
        )
        return build.cast(x, dtype) if dtype != port.dtype else x, action
    if not port.dtype.startswith("float"):
        raise bad_spec(f'"output": "{head.output}" needs floats, and {port.name!r} is {port.dtype}')
    if port.dtype != "float32":
        x = build.cast(x, "float32")
    if head.output == "argmax":
        return _discrete(build, x, port, head, name, mask)
    return _continuous(build, x, port, head, name)


def _continuous(build: Builder, x: str, port: Port, head: Head, name: str) -> tuple[str, Action]:
    shape = port.shape
    if head.output in ("mean", "tanh_mean"):
        if len(shape) != 1 or shape[0] % 2:
            raise bad_spec(
                f"{port.name!r} has shape {list(shape)}: not means, then as many log-stds"
            )
        shape = (shape[0] // 2,)
        x = build.slice(x, 1, 0, shape[0])
    size = math.prod(shape)
    _expect_length("action_low", head.action_low, size, "action")
    _expect_length("action_names", head.action_names, size, "action")
    squashed = head.output in ("tanh", "tanh_mean", "rescale")
    bounds: dict[str, Any] = {}
    if squashed or head.action_low:
        low = np.array(head.action_low or [-1] * size, np.float32).reshape(shape)
        high = np.array(head.action_high or [1] * size, np.float32).reshape(shape)
        y = build.op("Tanh", x) if head.output in ("tanh", "tanh_mean") else x
        y = _clip(build, _stretch(build, y, low, high) if squashed else y, low, high)
        # x - x is zero unless x is infinite or NaN, which tanh and the clip would have hidden.
        x = build.op("Add", y, build.op("Sub", x, x))
        bounds = {"low": low.ravel().tolist(), "high": high.ravel().tolist()}
    return x, Action(
        name=name,
        dtype="float32",
        shape=shape,
        kind="continuous",
        names=head.action_names,
        **bounds,
    )


def _stretch(build: Builder, x: str, low: Array, high: Array) -> str:
    """Map [-1, 1] onto [low, high]."""
    if max(abs(low).max(), abs(high).max()) > 1e30:
        raise bad_spec("cannot rescale to action bounds that stand for infinity; give real ones")
    radius, centre = (high - low) / 2, (high + low) / 2
    if (radius != 1).any():
        x = build.op("Mul", x, _compact(radius))
    return build.op("Add", x, _compact(centre)) if centre.any() else x


def _clip(build: Builder, x: str, low: Array, high: Array) -> str:
    low, high = _compact(low), _compact(high)
    if low.ndim == high.ndim == 0 and build.opset >= 12:
        return build.op("Clip", x, low, high)
    return build.op("Min", build.op("Max", x, low), high)


def _compact(values: Array) -> Array:
    """One scalar where all are equal: onnxruntime broadcasts a vector a row at a time."""
    return np.asarray(values.flat[0] if (values == values.flat[0]).all() else values)


def _discrete(
    build: Builder, x: str, port: Port, head: Head, name: str, mask: str | None
) -> tuple[str, Action]:
    if len(port.shape) != 1:
        raise bad_spec(f"argmax needs one list of scores, and {port.name!r} is {list(port.shape)}")
    branches, start = head.action_branches, head.action_start
    if mask:
        x = build.op("Where", mask, x, np.array(-np.inf, np.float32))
    if branches is None:
        _expect_length("action_names", head.action_names, port.shape[0], "choice")
        x = checked_argmax(build, x, axis=1, keepdims=0, start=start)
        fields: dict[str, Any] = {"shape": (), "choices": port.shape[0]}
    else:
        if sum(branches) != port.shape[0]:
            raise bad_spec(f"action_branches must add up to the {port.shape[0]} scores")
        _expect_length("action_names", head.action_names, len(branches), "branch")
        parts = [build.slice(x, 1, *span) for span in pairwise(accumulate(branches, initial=0))]
        picks = [checked_argmax(build, part, axis=1, keepdims=1, start=start) for part in parts]
        x = build.op("Concat", *picks, axis=1)
        fields = {
            "shape": (len(branches),),
            "low": [start] * len(branches),
            "high": [start + choices - 1 for choices in branches],
        }
    return x, Action(
        name=name, dtype="int64", kind="discrete", names=head.action_names, start=start, **fields
    )


def checked_argmax(
    build: Builder, x: str, axis: int, keepdims: int, start: int = 0, **attributes: int
) -> str:
    """The best choice, or NO_ACTION if a score is NaN or the best is infinite.

    A score of -inf is sound while another is finite: it is how a choice is ruled out.
    """
    best = build.op("ArgMax", x, axis=axis, keepdims=keepdims, **attributes)
    if start:
        best = build.op("Add", best, np.array(start, np.int64))
    gaps = build.op("Sub", x, build.op("ReduceMax", x, axes=[axis]))
    broken = build.op("IsNaN", build.op("ReduceSum", gaps, axes=[axis], keepdims=keepdims))
    return build.op("Where", broken, np.array(NO_ACTION, np.int64), best)


def served_dtype(dtype: str) -> DType:
    """The type that callers see for one of the graph's: the nearest that holds every value."""
    if dtype in get_args(DType):
        return cast(DType, dtype)
    return "float32" if dtype == "float16" else "int64"


def _expect_length(field: str, values: Sized | None, length: int, each: str) -> None:
    if values is not None and len(values) != length:
        raise bad_spec(f"{field}: expected {length} items, one for each {each}, got {len(values)}")
