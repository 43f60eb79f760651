"""Finds a foreign graph's true shapes and its batch axis by running it: declarations often lie."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from actline.arrays import Array, Arrays
from actline.errors import ActlineError
from actline.policy.checks import random_rows
from actline.policy.graph import constants
from actline.policy.loading import bad_model
from actline.policy.network import Port
from actline.policy.runtime import open_session
from actline.policy.spec import Spec

INPUT_TYPES = {
    *(TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16),
    *(TensorProto.UINT8, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL),
}
OPEN = -1  # A size that the file does not give.
MAX_ROW_VALUES = 2**24


@dataclass(frozen=True)
class Layout:
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    batch: int | None


def measure(model: ModelProto, spec: Spec, defaults: dict[str, float]) -> Layout:
    """Clears the declared shapes in `model`, which would only hold onnxruntime to them."""
    graph = model.graph
    declared = {value.name: _declared_shape(value, spec) for value in graph.input}
    batch = _batch_size(list(declared.values()))
    ports = [_input_port(value, declared[value.name], batch, spec) for value in graph.input]
    ports = [replace(port, default=defaults.get(port.name)) for port in ports]
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    trial = _Trial(model)
    ports = _close_shapes(trial, ports, batch or 1)
    if batch and batch > 1 and not trial.rows_are_separate(ports, batch):
        # Not a batch after all, but something like the frames of one observation.
        ports = [replace(port, shape=port.batch_shape(batch), axis=None) for port in ports]
        batch = 1
    results = trial.run(_feeds(ports, batch or 1))
    batched = any(port.axis is not None for port in ports)
    outputs = {name: _output_port(name, x, batch or 1, batched) for name, x in results.items()}
    return Layout({port.name: port for port in ports}, outputs, batch)


class _Trial:
    def __init__(self, model: ModelProto) -> None:
        self._session = open_session(model.SerializeToString())
        self._outputs = [output.name for output in model.graph.output]
        self.sizes = {size for tensor in constants(model.graph).values() for size in tensor.dims}

    def run(self, feeds: Arrays) -> Arrays:
        try:
            results: list[Any] = self._session.run(self._outputs, feeds)
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise bad_model(f"onnxruntime cannot run the model: {error}") from None
        named = zip(self._outputs, results, strict=True)
        return {
            name: x for name, x in named if isinstance(x, np.ndarray) and x.dtype.kind in "biuf"
        }

    def runs(self, ports: list[Port], rows: int) -> bool:
        with suppress(ActlineError):
            self.run(_feeds(ports, rows))
            return True
        return False

    def rows_are_separate(self, ports: list[Port], rows: int) -> bool:
        """Whether the first row's results stay the same when all the other rows change."""
        first, second = _feeds(ports, rows), _feeds(ports, rows, seed=1)
        for port in ports:
            kept = (slice(None),) * port.axis + (0,) if port.axis is not None else ...
            second[port.name][kept] = first[port.name][kept]
        for one, other in zip(self.run(first).values(), self.run(second).values(), strict=True):
            axis = _batch_axis(one.shape, rows)
            if axis is not None:
                one, other = one.take(0, axis), other.take(0, axis)
            if not np.array_equal(one, other, equal_nan=True):
                return False
        return True


def _feeds(ports: list[Port], rows: int, seed: int = 0) -> Arrays:
    rng, feeds = np.random.default_rng(seed), {}
    for port in ports:
        shape = port.batch_shape(rows)
        if np.prod(shape, dtype=float) > MAX_ROW_VALUES:
            raise bad_model(f"the input {port.name!r} has more than {MAX_ROW_VALUES:,} values")
        feeds[port.name] = np.asarray(random_rows(port.dtype, shape, rng))
        if port.default is not None:
            feeds[port.name][...] = port.default
    return feeds


def _declared_shape(value: ValueInfoProto, spec: Spec) -> tuple[int, ...]:
    tensor = value.type.tensor_type
    if tensor.elem_type not in INPUT_TYPES:
        raise bad_model(
            f"the input {value.name!r} is not a float, uint8, int32, int64 or bool tensor"
        )
    if tensor.HasField("shape"):
        return tuple(dim.dim_value if dim.dim_value > 0 else OPEN for dim in tensor.shape.dim)
    row = _given_shape(value.name, spec)
    return (OPEN, OPEN) if row is None else (OPEN, *row)


def _given_shape(name: str, spec: Spec) -> tuple[int, ...] | None:
    return spec.inputs[name].shape if name in spec.inputs else None


def _batch_size(shapes: list[tuple[int, ...]]) -> int | None:
    if any(_batch_axis(shape, OPEN) is not None for shape in shapes):
        return None
    # Recurrent state often has its batch axis second, so matrices are the better witnesses.
    leading = [shape[0] for shape in shapes if len(shape) == 2]
    leading += [shape[0] for shape in shapes if len(shape) > 2]
    shared = leading and all(_batch_axis(shape, leading[0]) is not None for shape in shapes)
    return leading[0] if shared else 1


def _batch_axis(shape: tuple[int, ...], rows: int) -> int | None:
    """First, or else second of three, as in an LSTM's [layers, batch, size]."""
    if shape[:1] == (rows,):
        return 0
    return 1 if len(shape) == 3 and shape[1] == rows else None


def _input_port(
    value: ValueInfoProto, shape: tuple[int, ...], batch: int | None, spec: Spec
) -> Port:
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
    axis = None if shape == (1,) else _batch_axis(shape, batch or OPEN)
    given = _given_shape(value.name, spec)
    if given is not None:
        return Port(value.name, dtype, given, None if len(given) == len(shape) else axis or 0)
    return Port(value.name, dtype, _without(shape, axis), axis)


def _output_port(name: str, result: Array, rows: int, batched: bool) -> Port:
    axis = _batch_axis(result.shape, rows) if batched or result.ndim > 1 else None
    return Port(name, result.dtype.name, _without(result.shape, axis), axis)


def _without(shape: tuple[int, ...], axis: int | None) -> tuple[int, ...]:
    return tuple(size for index, size in enumerate(shape) if index != axis)


def _close_shapes(trial: _Trial, ports: list[Port], rows: int) -> list[Port]:
    """Settle a size that the file leaves open, if the weights allow only one."""

    def closed(size: int) -> list[Port]:
        return [replace(p, shape=tuple(size if n == OPEN else n for n in p.shape)) for p in ports]

    unknown = sum(port.shape.count(OPEN) for port in ports)
    if not unknown:
        return ports
    sizes = sorted(trial.sizes - {0} | {1, 2, 3}) if unknown == 1 else []
    # 1 and 2 both run if the size is free; 1 alone may merely be broadcast.
    fitting = [size for size in sizes if trial.runs(closed(size), rows)]
    if len(fitting) == 1 or (len(fitting) == 2 and fitting[0] == 1 and fitting[1] > 2):
        return closed(fitting[-1])
    shapes = {
        port.name: {"shape": ["SIZE" if size == OPEN else size for size in port.shape]}
        for port in ports
        if OPEN in port.shape
    }
    raise ActlineError(
        "the file does not give the size of every input; fill in the shape of one row in the "
        f"spec {json.dumps({'inputs': shapes})}",
        "needs_spec",
    )
