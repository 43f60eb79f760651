"""What a policy must show before it is served: sound actions, the same bits, and its probe."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from actline.arrays import Array, Arrays
from actline.errors import ActlineError
from actline.policy.interface import Action, Input, Interface, Tensor
from actline.policy.runtime import Policy
from actline.policy.spec import Probe, Spec

# A row's bits can depend on the size of its batch and on its place there. These sizes leave
# every kind of remainder in kernels that take 2 to 16 rows at once.
BATCH_SIZES = (2, 3, 5, 13, 71)
SCALES = (1, 1, 1, 1, 0.01, 0.1, 0.3, 3, 10, 1000) * 6


def random_rows(dtype: str, shape: Sequence[int], rng: np.random.Generator) -> Array:
    if dtype.startswith("float"):
        return rng.standard_normal(shape, np.float32).astype(dtype)
    # Other integers may index a table, and every table has two rows.
    return rng.integers(256 if dtype == "uint8" else 2, size=shape).astype(dtype)


def sample_feeds(interface: Interface, spec: Spec | None = None) -> Arrays:
    """Fixed rows from tiny to large, about the observations' mean where the spec gives it."""
    rng = np.random.default_rng(0)
    feeds = _filled_in(interface, len(SCALES))
    required = [tensor for tensor in interface.inputs if tensor.default is None]
    for tensor in (*required, *interface.state):
        rows = random_rows(tensor.dtype, (len(SCALES), *tensor.shape), rng)
        if rows.dtype.kind == "f":
            rows[0] = abs(rows[0])  # For a graph that takes a root or a logarithm.
            rows.T[...] *= SCALES
        feeds[tensor.name] = rows
    if spec and (spec.obs_mean or spec.obs_std):
        flat = feeds[required[0].name].reshape(len(SCALES), -1)
        with np.errstate(over="ignore"):
            flat[:] = flat * (spec.obs_std or 1) + (spec.obs_mean or 0)
    return feeds


def _filled_in(interface: Interface, rows: int) -> Arrays:
    """What a request that gives only the required inputs gets for the rest."""
    defaults: list[tuple[Tensor, float | None]] = [(x, x.default) for x in interface.inputs]
    defaults += [(state, 0) for state in interface.state]
    return {
        tensor.name: np.full((rows, *tensor.shape), default, tensor.dtype)
        for tensor, default in defaults
        if default is not None
    }


def run_alone(policy: Policy, feeds: Arrays) -> Arrays:
    """Each row's result in a batch of its own."""
    results = [policy.run(_take(feeds, [row])) for row in range(len(SCALES))]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def same_bits(policy: Policy, feeds: Arrays, expected: Arrays) -> bool:
    """Whether every row gets its `expected` result, in batches of any size and mix."""
    rng = np.random.default_rng(0)
    for size in BATCH_SIZES:
        rows = rng.permutation(max(size, len(SCALES)))[:size] % len(SCALES)
        try:
            results = policy.run(_take(feeds, rows))
        except ActlineError:
            return False
        if not identical(results, _take(expected, rows)):
            return False
    return True


def identical(first: Arrays, second: Arrays) -> bool:
    def bits(values: Array) -> tuple[tuple[int, ...], bytes]:
        return values.shape, np.where(
            values != values, np.nan, values
        ).tobytes()  # Any NaN will do.

    return all(bits(first[name]) == bits(second[name]) for name in first)


def _take(arrays: Arrays, rows: Any) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def check_finite(policy: Policy, feeds: Arrays) -> None:
    faulty = policy.faulty_rows(policy.run(feeds))
    if faulty is not None and faulty.all():
        raise ActlineError(
            "the policy's result is not finite for any observation tried", "not_finite"
        )


def check_probe(policy: Policy, probe: Probe) -> None:
    interface = policy.interface
    given = _arrays(probe.obs, interface.inputs, policy, "probe.obs")
    expected = _arrays(probe.actions, interface.actions, policy, "probe.actions")
    counts = {len(rows) for rows in (*given.values(), *expected.values())}
    if len(counts) > 1:
        raise _bad_probe(f"the probe's parts differ in their number of rows: {sorted(counts)}")
    results = policy.run(_filled_in(interface, counts.pop()) | given)
    for action in interface.actions:
        got, wanted = results[action.name], expected[action.name]
        wrong = ~(abs(got.astype(float) - wanted) <= _tolerance(action, wanted))
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            raise ActlineError(
                f"the policy does not reproduce its probe: {action.name}{list(map(int, place))} is "
                f"{got[place]:.6g}, expected {wanted[place]:.6g}; check the layout, the "
                "activation, the output and the normalisation",
                "probe_mismatch",
            )


def _tolerance(action: Action, expected: Array) -> Array | float:
    """Room for another library's float32 rounding, in proportion to the actions' size."""
    if expected.dtype.kind != "f":
        return 0
    span = np.ones(action.shape)
    if action.low and action.high:
        span = np.subtract(action.high, action.low).reshape(action.shape)
    return np.asarray(1e-3 * abs(expected).max(axis=0) + 1e-4 * np.minimum(span, 10))


def _arrays(given: Any, tensors: Sequence[Tensor], policy: Policy, where: str) -> Arrays:
    known = {tensor.name: tensor for tensor in tensors}
    required = [x.name for x in tensors if not isinstance(x, Input) or x.default is None]
    named = given if isinstance(given, dict) else {required[0]: given}
    named = {policy.manifest.aliases.get(name, name): rows for name, rows in named.items()}
    if not set(required) <= set(named) <= set(known):
        raise _bad_probe(f"{where} must be an object with the keys {', '.join(required)}")
    return {name: _rows(rows, known[name], where) for name, rows in named.items()}


def _rows(given: Any, tensor: Tensor, where: str) -> Array:
    problem = _bad_probe(
        f"{where} must be rows of finite {tensor.dtype}, each {list(tensor.shape)}"
    )
    try:
        values = np.array(given)
    except ValueError:
        raise problem from None
    if math.prod(tensor.shape) == 1 and values.size == (len(values) if values.ndim else 1):
        values = values.reshape(-1, *tensor.shape)  # [1, 0] or [[1], [0]]: both are plain enough.
    values = values[None] if values.shape == tensor.shape else values
    if values.dtype.kind not in "biuf" or values.shape[1:] != tensor.shape or not values.size:
        raise problem
    with np.errstate(all="ignore"):
        rows = values.astype(tensor.dtype)
    if not (np.isfinite(rows) if rows.dtype.kind == "f" else rows == values).all():
        raise problem
    return rows


def _bad_probe(message: str) -> ActlineError:
    return ActlineError(message, "bad_probe")
