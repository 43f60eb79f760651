"""Which version answers, scenario by scenario."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actline.errors import ActlineError
from actline.store.rollout import Rollout, Trial


def after_pushes(count):
    rollout = Rollout()
    for _ in range(count):
        rollout = rollout.pushed()
    return rollout


def refused(rollout, **request):
    with pytest.raises(ActlineError) as caught:
        rollout.choose(**{"pin": None, "state_version": None, "robot": None} | request)
    return caught.value.code


def test_nothing_answers_before_an_activation():
    assert Rollout().pushed(activate=False).choose(None, None, None) is None


def test_a_first_push_goes_live_even_as_a_canary():
    assert Rollout().pushed(canary_share=0.1).active == 1


def test_state_outranks_the_canary_and_a_label_that_moved():
    rollout = after_pushes(2).pushed(canary_share=1).with_label("stable", 2)
    assert rollout.choose(None, None, "arm") == 3
    assert rollout.choose(None, 1, "arm") == 1
    assert rollout.choose("stable", 1, "arm") == 1
    assert rollout.choose("stable", None, "arm") == 2


def test_going_back_withdraws_every_version_passed_over():
    rollout = after_pushes(4).activated(2)
    assert [refused(rollout, pin=3), refused(rollout, state_version=4)] == ["version_withdrawn"] * 2
    assert rollout.choose(1, None, None) == 1


def test_rollbacks_skip_versions_that_were_withdrawn_or_never_live():
    rollout = after_pushes(2).rolled_back().released().pushed(activate=False).pushed()
    assert (rollout.active, rollout.rolled_back().active) == (4, 1)
    with pytest.raises(ActlineError, match="no earlier version"):
        rollout.rolled_back().rolled_back()


def test_a_release_never_returns_to_the_version_rolled_back_from():
    rollout = after_pushes(2).rolled_back().pushed(activate=False).released()
    assert (rollout.active, rollout.held) == (1, False)


def test_a_hold_keeps_back_canaries_too():
    rollout = after_pushes(2).rolled_back().pushed(canary_share=1)
    assert rollout.choose(None, None, "arm") == rollout.released().choose(None, None, "arm") == 1


def test_a_newer_active_version_ends_the_canary():
    assert after_pushes(1).pushed(canary_share=1).pushed().choose(None, None, "arm") == 3


def test_a_wider_canary_keeps_its_robots_and_the_next_takes_others():
    def robots(version, share):
        rollout = after_pushes(1).pushed(False).pushed(False).with_canary(Trial(version, share))
        return {n for n in range(5000) if rollout.choose(None, None, n) == version}

    assert 450 < len(robots(2, 0.1)) < 550
    assert robots(2, 0.1) < robots(2, 0.2)
    assert len(robots(2, 0.1) & robots(3, 0.1)) < 100


STEPS = [
    lambda r, _: r.pushed(),
    lambda r, _: r.pushed(activate=False),
    lambda r, _: r.pushed(canary_share=0.5),
    lambda r, _: r.rolled_back(),
    lambda r, _: r.released(),
    lambda r, v: r.activated(v),
    lambda r, v: r.with_canary(Trial(v, 0.5)),
    lambda r, v: r.with_shadow(Trial(v, 0.5)),
    lambda r, v: r.with_label("stable", v),
]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 8)), max_size=30))
def test_whatever_happens_nothing_needed_is_pruned_and_nothing_withdrawn_answers(steps):
    rollout = Rollout()
    for step, version in steps:
        with suppress(ActlineError):
            rollout = step(rollout, version)
        target, rollout = rollout.rollback_target, rollout.pruned(1)
        assert rollout.rollback_target == target
        assert {*rollout.in_use, *rollout.labels.values()} <= rollout.statuses.keys()
        for robot in range(4):
            assert rollout.statuses.get(rollout.choose(None, None, robot)) != "withdrawn"
