"""Whether a canary's returns are better or worse than the active version's. Pure.

The returns are looked at when both versions have `min_episodes`, then at each doubling, up to
`max_episodes`. Each look is a two-sided permutation test of the difference in means, and `alpha`
is split evenly between the looks. So, whatever the distribution of returns, two equal policies
are told apart with a probability of at most `alpha`.
"""

from typing import Literal

import msgspec
import numpy as np

from actline.arrays import Array
from actline.store.rollout import CanaryRule

_PERMUTATIONS = 4999
_LOPSIDED = 4


class Verdict(msgspec.Struct, frozen=True):
    outcome: Literal["waiting", "better", "worse", "undecided"]
    candidate_episodes: int
    active_episodes: int
    difference: float | None = None
    """The candidate's mean return less the active version's, at the latest look."""
    p_value: float | None = None


def judge(rule: CanaryRule, is_candidate: Array, returns: Array) -> Verdict:
    """Both arrays have an entry for each episode, in the order that the episodes ended."""
    looks = [rule.min_episodes]
    while looks[-1] < rule.max_episodes:
        looks.append(min(2 * looks[-1], rule.max_episodes))
    fewer = np.minimum(np.cumsum(is_candidate), np.cumsum(~is_candidate))
    counts = int(is_candidate.sum()), int((~is_candidate).sum())
    verdict = Verdict("waiting", *counts)
    for needed in looks:
        if min(counts) < needed:
            return verdict
        # The same span of time for both: short episodes end first.
        seen = slice(int(np.searchsorted(fewer, needed)) + 1)
        sides = (returns[seen][is_candidate[seen] == side] for side in (True, False))
        difference, p_value = _permutation_test(*(_thinned(each, needed) for each in sides))
        if p_value <= rule.alpha / len(looks):
            return Verdict("better" if difference > 0 else "worse", *counts, difference, p_value)
        verdict = Verdict("waiting", *counts, difference, p_value)
    return msgspec.structs.replace(verdict, outcome="undecided")


def _thinned(returns: Array, needed: int) -> Array:
    """Evenly spaced episodes. Far more on one side than on the other add time, not power."""
    return returns[:: max(1, len(returns) // (_LOPSIDED * needed))]


def _permutation_test(candidate: Array, active: Array) -> tuple[float, float]:
    pooled = np.concatenate([candidate, active])
    pooled -= pooled.mean()
    observed = abs(pooled[: len(candidate)].sum()) - 1e-9 * np.abs(pooled).sum()  # Ties count.
    rng = np.random.default_rng(0)  # Every replica must reach the same verdict.
    as_extreme = 0
    for block in np.array_split(np.arange(_PERMUTATIONS), 10):
        shuffled = rng.permuted(np.tile(pooled, (len(block), 1)), axis=1)
        as_extreme += int((np.abs(shuffled[:, : len(candidate)].sum(axis=1)) >= observed).sum())
    return float(candidate.mean() - active.mean()), (as_extreme + 1) / (_PERMUTATIONS + 1)
