import numpy as np

from actline.server.verdict import judge
from actline.store.rollout import CanaryRule, Rollout

RULE = CanaryRule(min_episodes=10, max_episodes=20, alpha=0.05, undecided="withdraw")


def outcomes(gain, trials):
    rng = np.random.default_rng(1)
    for _ in range(trials):
        is_candidate = rng.random(120) < 0.4
        yield judge(RULE, is_candidate, gain * is_candidate - rng.exponential(100, 120)).outcome


def test_equal_policies_are_seldom_told_apart():
    assert list(outcomes(0, 100)).count("undecided") >= 92


def test_a_real_difference_is_found_with_its_sign():
    assert set(outcomes(300, 10)) == {"better"}
    assert set(outcomes(-300, 10)) == {"worse"}


def test_identical_returns_decide_nothing():
    assert judge(RULE, np.arange(40) % 2 == 0, np.full(40, 0.1)).outcome == "undecided"


def test_one_side_alone_decides_nothing():
    assert judge(RULE, np.arange(100) < 9, np.arange(100.0)).outcome == "waiting"


def test_a_late_verdict_does_not_touch_another_trial():
    judged = Rollout().pushed().pushed(canary_share=0.5)
    replaced = judged.pushed(canary_share=0.5)
    assert replaced.settled(judged, promote=True) == replaced
    assert judged.settled(judged, promote=True).active == 2
