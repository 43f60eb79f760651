"""Decides which of a foreign graph's tensors are actions, state or dummies, or asks for a spec."""

import json
import math
import re
from collections.abc import Collection, Iterable

from onnx import GraphProto

from actline.errors import ActlineError
from actline.policy.graph import SHAPE_READERS, sources
from actline.policy.network import Port
from actline.policy.shapes import Layout
from actline.policy.spec import Spec, bad_spec

DETERMINISTIC = "deterministic_"
HYBRID = {"continuous_actions", "discrete_actions"}
ACTION = re.compile(r"(deterministic_)?((continuous|discrete)_)?actions?", re.IGNORECASE)
NOT_AN_ACTION = re.compile(
    r"((state|action)_)?(values?(_estimate|_out)?|vf(_preds)?|log_?(p|probs?|stds?)|entropy)",
    re.IGNORECASE,
)
ALL_ONES = re.compile(r"action_masks?|seq_lens", re.IGNORECASE)
DIRECTIONS = {"in", "ins", "input", "out", "outs", "output", "next", "new"}
TORCH_STATE = {
    "h0": "h",
    "hn": "h",
    "c0": "c",
    "cn": "c",
    "h_0": "h",
    "h_n": "h",
    "c_0": "c",
    "c_n": "c",
}


def check_names(graph: GraphProto, spec: Spec) -> None:
    state = spec.state or {}
    inputs, outputs = [x.name for x in graph.input], [x.name for x in graph.output]
    _expect_known([*spec.inputs, *state], inputs, "input")
    _expect_known([*spec.actions, *state.values()], outputs, "output")
    written = [*spec.actions, *state.values()]
    if len(set(written)) < len(written):
        raise bad_spec("an output can be an action or the next value of one state, not several")


def _expect_known(names: Iterable[str], known: list[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise bad_spec(f"the model has no {what} {name!r}; it has {', '.join(known)}")


def stated_defaults(graph: GraphProto, spec: Spec) -> dict[str, float]:
    """Every action allowed, every sequence one step long, and whatever the spec says."""
    defaults = {x.name: 1.0 for x in graph.input if ALL_ONES.fullmatch(x.name)}
    return defaults | {name: x.default for name, x in spec.inputs.items() if x.default is not None}


def inputs_behind(graph: GraphProto, outputs: Iterable[str]) -> set[str]:
    """The inputs whose values reach these outputs."""
    return sources(graph, outputs, ignore=SHAPE_READERS) & {x.name for x in graph.input}


def assign(graph: GraphProto, layout: Layout, spec: Spec) -> tuple[list[str], dict[str, str]]:
    """Return the outputs that are actions, and each state input's output."""
    state = _named_state(layout, spec) if spec.state is None else spec.state
    others = [
        name
        for name in layout.outputs
        if name not in state.values() and inputs_behind(graph, [name])  # Not a constant.
    ]
    others = [name for name in others if DETERMINISTIC + name not in others]
    others = [name for name in others if not NOT_AN_ACTION.fullmatch(name)] or others
    actions = list(spec.actions) or _named_actions(others or list(layout.outputs))
    spare = [name for name in others if name not in actions]
    if not actions or (spec.state is None and _possible_state(layout, spare, state)):
        raise _doubt(layout, actions, spare, state)
    for read, written in state.items():
        if not _can_replace(layout.inputs[read], layout.outputs.get(written)):
            raise bad_spec(
                f"{written!r} differs in size from {read!r}, so it is not its next value"
            )
    return actions, _in_use(graph, actions, state)


def _named_actions(outputs: list[str]) -> list[str]:
    if len(outputs) == 1 or {name.removeprefix(DETERMINISTIC) for name in outputs} == HYBRID:
        return outputs
    return []


def _named_state(layout: Layout, spec: Spec) -> dict[str, str]:
    """Pairs whose names differ only as `state_in_0` and `state_out_0`, or `h` and `next_h`, do."""
    state: dict[str, str] = {}
    for read in layout.inputs.values():
        matches = [
            written.name
            for written in layout.outputs.values()
            if _stem(read.name) == _stem(written.name) not in ("", "obs", "observation")
            and not ACTION.fullmatch(_stem(read.name))
            and written.name not in (*spec.actions, *state.values())
            and _can_replace(read, written)
        ]
        if len(matches) == 1:
            state[read.name] = matches[0]
    # Something must be left to observe, and something to act with.
    return state if len(state) < min(len(layout.inputs), len(layout.outputs)) else {}


def _stem(name: str) -> str:
    words = re.findall(r"[a-z]+|\d+", TORCH_STATE.get(name, name).lower())
    return "_".join(word for word in words if word not in DIRECTIONS)


def _can_replace(read: Port, written: Port | None) -> bool:
    return written is not None and math.prod(read.shape) == math.prod(written.shape)


def _possible_state(layout: Layout, spare: list[str], known: Collection[str]) -> dict[str, str]:
    """Outputs that nothing explains, each with an input of its size."""
    free = [x for x in layout.inputs.values() if x.name not in known and x.default is None]
    pairs = {}
    for name in spare if len(free) > 1 else []:
        matches = [read.name for read in free if _can_replace(read, layout.outputs[name])]
        if matches and "action" not in name.lower():
            pairs[matches[-1]] = name
    return pairs


def _in_use(graph: GraphProto, actions: list[str], state: dict[str, str]) -> dict[str, str]:
    """Leave out state that never reaches an action, as some exporters add to every model."""
    used: dict[str, str] = {}
    while True:
        reached = inputs_behind(graph, [*actions, *used.values()])
        grown = {read: written for read, written in state.items() if read in reached}
        if grown == used:
            return used
        used = grown


def _doubt(
    layout: Layout, actions: list[str], spare: list[str], state: dict[str, str]
) -> ActlineError:
    pairs = _possible_state(layout, spare, state)
    candidates = [name for name in spare if name not in pairs.values()] or spare
    likely = [name for name in candidates if "action" in name.lower()] or candidates
    spec = {"actions": actions or likely[:1]} | ({"state": state | pairs} if state or pairs else {})
    questions = [] if actions else [f"which outputs are actions ({', '.join(candidates)})"]
    questions += [f"whether {out} is the next {read}" for read, out in pairs.items()]
    hint = ' ("state": {} says that there is no state)' if pairs and not state else ""
    return ActlineError(
        f"the file does not say {' or '.join(questions)}. Check this spec, correct it if need "
        f"be{hint}, and give it with --spec: {json.dumps(spec)}",
        "needs_spec",
    )
