"""Which versions of a policy exist and which one answers. Pure: no clock, no I/O."""

from hashlib import blake2b
from typing import Any, Literal, Self

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from actline.errors import ActlineError

DEFAULT_POLICY = "default"

Status = Literal["staged", "held", "served", "withdrawn"]
"""Pushed without activating; pushed during a hold; active now or once; rolled back from."""


class Trial(Struct, frozen=True):
    """A candidate version, and the share of robots (canary) or batches (shadow) that it gets."""

    version: int
    share: float


class CanaryRule(Struct, frozen=True):
    """When episode returns settle a canary. Episodes are counted for each of the two versions."""

    min_episodes: int
    max_episodes: int
    alpha: float
    undecided: Literal["withdraw", "promote"]


class Rollout(Struct, frozen=True):
    """One policy's state. The store keeps it as JSON, so a new field needs a default."""

    active: int | None = None
    newest: int = 0
    held: bool = False
    statuses: dict[int, Status] = {}
    """Every version whose weights are still stored."""
    canary: Trial | None = None
    canary_since: float = 0
    """When this canary began. The store sets it."""
    canary_rule: CanaryRule | None = None
    shadow: Trial | None = None
    labels: dict[str, int] = {}
    max_action_change: float | None = None

    def choose(
        self, pin: int | str | None, state_version: int | None, robot: str | int | None
    ) -> int | None:
        """The version that answers a request, or None while no version is active."""
        if pin is None and state_version is None:
            if self.canary and robot is not None and _draw(self.canary, robot) < self.canary.share:
                return self.canary.version
            return self.active
        if isinstance(pin, str):
            # A label that moves must not end the episodes in progress.
            pin = state_version or self._labelled(pin)
        if pin and state_version and pin != state_version:
            message = f"The state was made by version {state_version}, not the pinned {pin}"
            raise ActlineError(message, "state_version", 409)
        version = pin or state_version or 0
        if self.status(version) == "withdrawn":
            message = f"Version {version} was rolled back from; start anew without a pin or state"
            raise ActlineError(message, "version_withdrawn", 409)
        return version

    def status(self, version: int) -> Status:
        if version in self.statuses:
            return self.statuses[version]
        if 1 <= version <= self.newest:
            raise ActlineError(f"Version {version} was pruned", "version_pruned", 409)
        message = f"There is no version {version}; the newest is {self.newest or 'none'}"
        raise ActlineError(message, "version_unknown", 404)

    @property
    def in_use(self) -> set[int]:
        """The versions that every replica keeps loaded."""
        return {version for _, version in self._roles()}

    def in_new_roles(self, before: "Rollout") -> set[int]:
        return {version for _, version in self._roles() - before._roles()}

    @property
    def rollback_target(self) -> int | None:
        """The last version before the active one that was live and not rolled back from."""
        return max((v for v in self._with("served") if v < (self.active or 0)), default=None)

    @property
    def withdrawn(self) -> list[int]:
        return sorted(self._with("withdrawn"))

    def summary(self) -> dict[str, Any]:
        """The state as the API reports it."""
        shown = ("active", "held", "rollback_target", "canary", "canary_rule", "shadow", "labels")
        gate = {"max_action_change": self.max_action_change}
        return {name: to_builtins(getattr(self, name)) for name in shown} | {"gate": gate}

    def pushed(self, activate: bool = True, canary_share: float | None = None) -> Self:
        version = self.newest + 1
        wanted_live = activate or canary_share is not None
        status: Status = "held" if self.held and activate and not canary_share else "staged"
        stored = replace(self, newest=version, statuses=self.statuses | {version: status})
        if self.held or not wanted_live:
            return stored
        if canary_share and self.active:
            return stored.with_canary(Trial(version, canary_share))
        return stored.activated(version)

    def activated(self, version: int) -> Self:
        """Make `version` active. Going back withdraws the versions passed over, and holds."""
        self.status(version)
        active = self.active or 0
        if version == active:
            return replace(self, held=self.held and version != self.newest)
        back = version < active
        before = self.without_canary() if back else self
        withdrawn: dict[int, Status] = {
            v: "withdrawn" for v in self.statuses if version < v <= active
        }
        return replace(
            before,
            active=version,
            held=back or (self.held and version != self.newest),
            statuses=before.statuses | withdrawn | {version: "served"},
            canary=None,
            shadow=None if self.shadow and self.shadow.version == version else self.shadow,
        )

    def rolled_back(self) -> Self:
        """Undo the latest step of the rollout: the canary if there is one, else the activation."""
        if self.canary:
            return replace(self.without_canary(), held=True)
        if self.rollback_target is None:
            raise ActlineError("There is no earlier version to roll back to", "no_target", 409)
        return self.activated(self.rollback_target)

    def released(self) -> Self:
        """End the hold. The newest push that it kept back, if any, goes live."""
        waiting = [v for v in self._with("held") if v > (self.active or 0)]
        return replace(self.activated(max(waiting)) if waiting else self, held=False)

    def with_canary(self, canary: Trial) -> Self:
        self._check_candidate(canary.version)
        status: Status = "served" if self.status(canary.version) == "served" else "staged"
        return replace(self, canary=canary, statuses=self.statuses | {canary.version: status})

    def without_canary(self) -> Self:
        if self.canary is None:
            return self
        statuses = self.statuses | {self.canary.version: "withdrawn"}
        return replace(self, canary=None, statuses=statuses)

    def with_canary_rule(self, rule: CanaryRule | None) -> Self:
        return replace(self, canary_rule=rule)

    def settled(self, judged: "Rollout", promote: bool) -> Self:
        """Act on a verdict about `judged`, unless someone has changed that trial meanwhile."""
        if self.canary is None or self._trial() != judged._trial():
            return self
        return self.activated(self.canary.version) if promote else self.without_canary()

    def with_shadow(self, shadow: Trial | None) -> Self:
        if shadow:
            self._check_candidate(shadow.version)
        return replace(self, shadow=shadow)

    def with_label(self, label: str, version: int) -> Self:
        self.status(version)
        return replace(self, labels=self.labels | {label: version})

    def without_label(self, label: str) -> Self:
        self._labelled(label)
        return replace(self, labels={k: v for k, v in self.labels.items() if k != label})

    def with_gate(self, max_action_change: float | None) -> Self:
        return replace(self, max_action_change=max_action_change)

    def pruned(self, keep: int) -> Self:
        """Keep the newest `keep` versions, and any in use, labelled or the rollback target."""
        kept = {*sorted(self.statuses)[-keep:], *self.in_use, *self.labels.values()}
        kept.add(self.rollback_target or 0)
        return replace(self, statuses={v: s for v, s in self.statuses.items() if v in kept})

    def _trial(self) -> tuple[object, ...]:
        return self.active, self.canary, self.canary_since, self.canary_rule

    def _roles(self) -> set[tuple[str, int]]:
        trials = {"canary": self.canary, "shadow": self.shadow}
        roles = {(role, trial.version) for role, trial in trials.items() if trial}
        return roles | ({("active", self.active)} if self.active else set())

    def _with(self, status: Status) -> list[int]:
        return [version for version, each in self.statuses.items() if each == status]

    def _labelled(self, label: str) -> int:
        if label not in self.labels:
            message = f"There is no label {label!r}; the labels are {sorted(self.labels)}"
            raise ActlineError(message, "label_unknown", 404)
        return self.labels[label]

    def _check_candidate(self, version: int) -> None:
        self.status(version)
        if self.active in (None, version):
            message = f"Version {version} needs another, active version to be tried against"
            raise ActlineError(message, "no_baseline", 409)


def _draw(canary: Trial, robot: str | int) -> float:
    """A robot's place in [0, 1). It differs by version, so robots take turns at the risk."""
    digest = blake2b(f"{canary.version}:{robot}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48
