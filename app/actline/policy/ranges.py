"""The range of observations that a policy was trained on, which drift reports compare with."""

import math

import numpy as np

from actline.policy.interface import Interface, Range
from actline.policy.spec import Spec, bad_spec

DEVIATIONS = 5


def trained_range(spec: Spec, interface: Interface, aliases: dict[str, str]) -> dict[str, Range]:
    """The spec's `obs_min` and `obs_max`, or else the bulk of what it normalises by."""
    lowest, highest = spec.obs_min, spec.obs_max
    if not (lowest or highest) and spec.obs_mean and spec.obs_std:
        mean, reach = np.array(spec.obs_mean), DEVIATIONS * np.array(spec.obs_std)
        lowest, highest = (mean - reach).tolist(), (mean + reach).tolist()
    lows, highs = (_by_input(ends, interface, aliases) for ends in (lowest, highest))
    if lows.keys() != highs.keys():
        raise bad_spec("obs_min and obs_max must come together, for the same inputs")
    sizes = {x.name: math.prod(x.shape) for x in interface.inputs}
    for name, low in lows.items():
        if not len(low) == len(highs[name]) == sizes.get(name):
            raise bad_spec(f"obs_min and obs_max do not fit {name!r}; the inputs' sizes: {sizes}")
        if np.greater(low, highs[name]).any():
            raise bad_spec("obs_min must not be above obs_max")
    return {name: (tuple(lows[name]), tuple(highs[name])) for name in sorted(lows)}


def _by_input(
    ends: list[float] | dict[str, list[float]] | None, interface: Interface, aliases: dict[str, str]
) -> dict[str, list[float]]:
    if not isinstance(ends, list):
        return {aliases.get(name, name): values for name, values in (ends or {}).items()}
    required = [x.name for x in interface.inputs if x.default is None]
    if len(required) > 1:
        raise bad_spec(f"give obs_min and obs_max by the name of each input: {', '.join(required)}")
    return {required[0]: ends}
