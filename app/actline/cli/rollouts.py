"""The commands that push weights and steer a rollout."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

from cyclopts import Parameter, Token

from actline.cli.remote import Remote, table
from actline.client.admin import Json
from actline.errors import ActlineError
from actline.policy.upload import read_upload

Force = Annotated[bool, Parameter(help="Accept an interface that differs from the active one.")]
Stop = Annotated[bool, Parameter(help="End it.", negative=())]

_LOCAL = Remote()


def _version_number(_: type, tokens: list[Token]) -> int:
    """cyclopts would round 1.5, and so activate a version that nobody named."""
    if not (text := tokens[0].value).isdecimal():
        raise ValueError(f"A version is a whole number, not {text!r}.")
    return int(text)


Version = Annotated[int, Parameter(converter=_version_number)]


def push(
    file: Path,
    *,
    spec: Path | None = None,
    activate: bool = True,
    canary: float | None = None,
    force: Force = False,
    remote: Remote = _LOCAL,
) -> None:
    """Send weights to a server.

    Args:
        file: Layer specs, or ONNX. External data files beside it are sent along.
        spec: JSON that says what an ONNX file does not.
        activate: Serve the new version at once.
        canary: Serve it to this share of robots only.
    """
    with remote.connect() as admin:
        receipt = admin.push(read_upload(file, spec), force, activate, canary)
    remote.report(receipt, _receipt)


def versions(*, remote: Remote = _LOCAL) -> None:
    """List a policy's versions."""
    remote.call("GET", "/weights", _versions)


def activate(version: Version, *, force: Force = False, remote: Remote = _LOCAL) -> None:
    """Make a stored version the active one: promote a canary, or roll forward or back."""
    remote.call("POST", f"/weights/{version}/activate", _state, params={"force": force})


def rollback(
    version: Version | None = None, *, force: Force = False, remote: Remote = _LOCAL
) -> None:
    """Go back, and hold there: later pushes are stored but not served until `actline release`.

    Args:
        version: Where to go. Default: withdraw the canary, or else go to the version before.
    """
    if version is None:
        remote.call("POST", "/rollback", _state, params={"force": force})
    else:
        activate(version, force=force, remote=remote)


def release(*, force: Force = False, remote: Remote = _LOCAL) -> None:
    """End a rollback's hold. The newest push that it kept back goes live."""
    remote.call("POST", "/release", _state, params={"force": force})


def canary(
    version: Version | None = None,
    *,
    share: float = 0.1,
    stop: Stop = False,
    remote: Remote = _LOCAL,
) -> None:
    """Give a share of robots a candidate. `actline activate` promotes it.

    Args:
        version: The candidate.
        share: The share of robot ids, above 0 and at most 1.
    """
    _set_or_remove(remote, "/canary", stop, {"version": version, "share": share})


def canary_rule(
    *,
    min_episodes: int | None = None,
    max_episodes: int | None = None,
    alpha: float | None = None,
    undecided: Literal["withdraw", "promote"] | None = None,
    off: bool = False,
    remote: Remote = _LOCAL,
) -> None:
    """Promote or withdraw each canary by the episode returns that robots report.

    Args:
        min_episodes: The first look comes when each version has this many. Default: 10.
        max_episodes: The last look. Default: 80.
        alpha: The most probability of telling two equal policies apart. Default: 0.05.
        undecided: What the last look does if it finds no difference. Default: withdraw.
        off: Remove the rule.
    """
    rule = {
        "min_episodes": min_episodes,
        "max_episodes": max_episodes,
        "alpha": alpha,
        "undecided": undecided,
    }
    given = {name: value for name, value in rule.items() if value is not None}
    remote.call("DELETE" if off else "PUT", "/canary/rule", _state, json=given)


def shadow(
    version: Version | None = None,
    *,
    share: float = 0.1,
    stop: Stop = False,
    remote: Remote = _LOCAL,
) -> None:
    """Run a candidate on live observations without serving it; with no version, report on it.

    Args:
        version: The candidate.
        share: The share of batches, above 0 and at most 1.
    """
    if version is None and not stop:
        remote.call("GET", "/shadow", lambda report: table([*map(list, report.items())]))
    else:
        _set_or_remove(remote, "/shadow", stop, {"version": version, "share": share})


def label(
    label: str, version: Version | None = None, *, remove: bool = False, remote: Remote = _LOCAL
) -> None:
    """Name a version. Requests can pin the name, and the version is never pruned."""
    _set_or_remove(remote, f"/labels/{quote(label, safe='')}", remove, {"version": version})


def gate(max_change: float | None = None, *, off: bool = False, remote: Remote = _LOCAL) -> None:
    """Refuse pushes that move an action on recent observations by more than a bound.

    Args:
        max_change: In the action's units; for a discrete action, the share of rows that differ.
        off: Lift the bound. Actions that are not finite are still refused.
    """
    if off == (max_change is not None):
        raise ActlineError("Give either a bound or --off", "usage")
    remote.call("PUT", "/gate", _state, json={"max_action_change": max_change})


def audit(*, limit: int = 100, remote: Remote = _LOCAL) -> None:
    """Show who changed what and when, newest first."""
    remote.call("GET", "/audit", _changes, params={"limit": limit})


def _set_or_remove(remote: Remote, path: str, remove: bool, body: Json) -> None:
    if remove == (body["version"] is not None):
        raise ActlineError("Give either a version or the flag that ends it; see --help", "usage")
    remote.call("DELETE" if remove else "PUT", path, _state, json=None if remove else body)


def _receipt(receipt: Json) -> str:
    if receipt["live"]:
        outcome = "is live"
    elif receipt["held"]:
        outcome = "is stored, but a rollback holds; `actline release` ends the hold"
    else:
        outcome = f"is stored; `actline activate {receipt['version']}` makes it the active one"
    notes = [f"note: {note}" for note in receipt["notes"]]
    return "\n".join([f"version {receipt['version']} {outcome}", *notes])


def _state(state: Json) -> str:
    lines = [f"active: version {state['active']}" if state["active"] else "no active version"]
    if state["held"]:
        lines.append("held: pushes are stored but not served until `actline release`")
    for role in ("canary", "shadow"):
        if trial := state[role]:
            lines.append(f"{role}: version {trial['version']} at {trial['share'] * 100:g}%")
    if rule := state["canary_rule"]:
        lines.append("canary rule: " + ", ".join(f"{name} {value}" for name, value in rule.items()))
    lines += [f"label {name}: version {version}" for name, version in state["labels"].items()]
    if (bound := state["gate"]["max_action_change"]) is not None:
        lines.append(f"gate: actions may move by {bound:g}")
    return "\n".join(lines)


def _versions(state: Json) -> str:
    rows = [
        [v["version"], v["status"], _time(v["created"]), v["run"], v["step"], v["sha256"][:12]]
        for v in state["versions"]
    ]
    heading = ["version", "status", "pushed", "run", "step", "sha256"]
    return f"{table([heading, *rows])}\n{_state(state)}"


def _changes(trail: Json) -> str:
    rows = [[_time(c["time"]), c["who"], c["action"], c["active"]] for c in trail["changes"]]
    return table([["time", "who", "action", "active"], *rows])


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
