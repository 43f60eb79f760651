"""Finds the dimensions in which live observations have left the range seen in training."""

from typing import Any

import numpy as np

from actline.arrays import Arrays
from actline.policy.interface import Manifest

# Training never sees the very extremes, and one odd row is not a drift.
_MARGIN = 0.1
_SHARE = 0.05


def drift(manifest: Manifest, samples: list[Arrays]) -> dict[str, Any]:
    found, rows = [], 0
    for each in manifest.interface.inputs:
        arrays = [sample[each.name] for sample in samples if each.name in sample]
        fitting = [array for array in arrays if array.shape[1:] == each.shape]
        if each.name not in manifest.trained_range or not fitting:
            continue
        live = np.concatenate(fitting).astype(float)
        live, rows = live.reshape(len(live), -1), len(live)
        low, high = map(np.array, manifest.trained_range[each.name])
        margin = _MARGIN * (high - low) + 1e-6 * np.maximum(abs(low), abs(high))
        outside = ((live < low - margin) | (live > high + margin)).mean(axis=0)
        found += [
            {
                "input": each.name,
                "index": int(index),
                "name": each.names[index] if each.names else None,
                "share_outside": float(outside[index]),
                "trained": [float(low[index]), float(high[index])],
                "live": [float(live[:, index].min()), float(live[:, index].max())],
            }
            for index in np.flatnonzero(outside > _SHARE)
        ]
    return {"range_known": bool(manifest.trained_range), "rows": rows, "drifting": found}
