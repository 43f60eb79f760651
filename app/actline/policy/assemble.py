"""Wraps a network in its normalisation and heads, under the names of its public interface."""

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from actline.policy.graph import Builder, add_prefix, onnx_type, opset_of, splice
from actline.policy.heads import add_head, normalise, served_dtype
from actline.policy.interface import (
    MANIFEST_KEY,
    MASK,
    Action,
    Input,
    Interface,
    Manifest,
    State,
    Tensor,
)
from actline.policy.network import Network, Port
from actline.policy.ranges import trained_range
from actline.policy.spec import Head, Spec, bad_spec

INNER = "model/"
IR_VERSION = 10
ROW_BY_ROW = "Rows are run one at a time, because the graph cannot run a batch to the same bits."


def assemble(network: Network, spec: Spec, batchable: bool) -> bytes:
    """Build the artifact: for any number of rows if `batchable`, else for exactly one."""
    return _Assembly(network, spec, batchable).finish()


class _Assembly:
    def __init__(self, network: Network, spec: Spec, batchable: bool) -> None:
        self.network, self.spec, self.batchable = network, spec, batchable
        self.before = Builder(opset_of(network.model), "actline/in/")
        self.after = Builder(opset_of(network.model), "actline/out/")
        self.input_names, self.output_names = _public_names(network)
        self.heads = _heads(network, spec)
        choosers = [port for port in network.actions if self.heads[port.name].output == "argmax"]
        lone = len(choosers) == 1 and not self.heads[choosers[0].name].action_branches
        self.masked = choosers[0] if lone else None

    def finish(self) -> bytes:
        network = self.network
        interface = Interface(
            inputs=tuple(map(self._input, network.inputs)),
            actions=tuple(map(self._action, network.actions)),
            state=tuple(self._state(*pair) for pair in network.state),
            maskable=self.masked is not None,
        )
        model = ModelProto(ir_version=IR_VERSION, producer_name="actline")
        model.opset_import.extend(network.model.opset_import)
        model.graph.CopyFrom(network.model.graph)
        model.graph.name = "policy"
        add_prefix(model.graph, INNER)
        splice(model.graph, 0, 0, self.before.nodes)
        model.graph.node.extend(self.after.nodes)
        self._declare(model, interface)
        manifest = self._manifest(interface)
        # Exporters' own deployment code reads their keys, so those stay where they were too.
        helper.set_model_props(
            model, manifest.metadata | {MANIFEST_KEY: manifest.model_dump_json()}
        )
        return model.SerializeToString()

    def _input(self, port: Port) -> Input:
        x = name = self.input_names[port.name]
        required = [other for other in self.network.inputs if other.default is None]
        spec, names = self.spec, None
        if required == [port]:
            x, names = normalise(self.before, x, port, spec), spec.obs_names
        elif len(required) > 1 and (
            spec.obs_mean or spec.obs_std or spec.obs_clip or spec.obs_names
        ):
            listed = ", ".join(other.name for other in required)
            raise bad_spec(f"the obs_* fields describe a single input, and the model has {listed}")
        self._feed(x, port)
        dtype = served_dtype(port.dtype)
        return Input(name=name, dtype=dtype, shape=port.shape, names=names, default=port.default)

    def _action(self, port: Port) -> Action:
        name, mask = self.output_names[port.name], MASK if port is self.masked else None
        x, action = add_head(self.after, self._fetch(port), port, self.heads[port.name], name, mask)
        self.after.name(x, name)
        return action

    def _state(self, read: Port, written: Port) -> State:
        name, output = self.input_names[read.name], self.output_names[written.name]
        dtype = served_dtype(read.dtype)
        self._feed(name, read)
        x = self._fetch(written)
        self.after.name(x if written.dtype == dtype else self.after.cast(x, dtype), output)
        return State(name=name, dtype=dtype, shape=read.shape, output=output)

    def _feed(self, x: str, port: Port) -> None:
        """Hand rows, batch axis first, to the network in the layout that it wants."""
        build, batch = self.before, self.network.batch or 1
        if served_dtype(port.dtype) != port.dtype:
            x = build.cast(x, port.dtype)
        if self.batchable:
            x = _swap_first_axes(build, x, port) if port.axis == 1 else x
        else:
            x = build.reshape(x, port.batch_shape(1)) if port.axis != 0 else x
            x = build.op("Expand", x, np.array(port.batch_shape(batch))) if batch > 1 else x
        build.name(x, INNER + port.name)

    def _fetch(self, port: Port) -> str:
        """One of the network's outputs, batch axis first."""
        build, x = self.after, INNER + port.name
        if port.axis is None:
            return build.reshape(x, (-1, *port.shape))
        x = _swap_first_axes(build, x, port) if port.axis == 1 else x
        padded = not self.batchable and (self.network.batch or 1) > 1
        return build.slice(x, 0, 0, 1) if padded else x

    def _declare(self, model: ModelProto, interface: Interface) -> None:
        graph = model.graph
        del graph.input[:], graph.output[:]
        graph.input.extend(self._value(x.name, x) for x in (*interface.inputs, *interface.state))
        graph.output.extend(self._value(action.name, action) for action in interface.actions)
        graph.output.extend(self._value(state.output, state) for state in interface.state)
        if self.masked:
            # An input that is also an initializer is optional.
            mask = Tensor(name=MASK, dtype="bool", shape=self.masked.shape)
            graph.input.append(self._value(MASK, mask))
            graph.initializer.append(numpy_helper.from_array(np.ones((1, *mask.shape), bool), MASK))

    def _value(self, name: str, tensor: Tensor) -> ValueInfoProto:
        shape = ["rows" if self.batchable else 1, *tensor.shape]
        return helper.make_tensor_value_info(name, onnx_type(tensor.dtype), shape)

    def _manifest(self, interface: Interface) -> Manifest:
        names = self.output_names | self.input_names
        aliases = {theirs: ours for theirs, ours in names.items() if theirs != ours}
        notes = list(self.network.notes)
        notes += [
            f"{action.name!r} is raw: the file does not say what it means, so it is served as the "
            "graph computes it. A spec's `output` can declare it."
            for action in interface.actions
            if action.kind == "raw"
        ]
        notes += [
            f"The file's {theirs!r} is served as {ours!r}." for theirs, ours in aliases.items()
        ]
        if not self.batchable:
            notes.append(ROW_BY_ROW)
        return Manifest(
            interface=interface,
            batchable=self.batchable,
            notes=tuple(notes),
            metadata={entry.key: entry.value for entry in self.network.model.metadata_props},
            trained_range=trained_range(self.spec, interface, aliases),
            aliases=aliases,
        )


def _swap_first_axes(build: Builder, x: str, port: Port) -> str:
    return build.op("Transpose", x, perm=[1, 0, *range(2, len(port.shape) + 1)])


def _heads(network: Network, spec: Spec) -> dict[str, Head]:
    heads = {port.name: spec.actions.get(port.name, Head()) for port in network.actions}
    if all(getattr(spec, field) == getattr(Head(), field) for field in Head.model_fields):
        return heads
    if list(heads.values()) != [Head()]:
        raise bad_spec(
            "`output` and the action_* fields describe a single action; give each its own, as in "
            f'{{"actions": {{"{network.actions[0].name}": {{"output": "tanh"}}}}}}'
        )
    return {network.actions[0].name: spec}


def _public_names(network: Network) -> tuple[dict[str, str], dict[str, str]]:
    """A lone input is `obs` and a lone action `actions`, so that exporters are interchangeable."""
    inputs = [*network.inputs, *(read for read, _ in network.state)]
    outputs = [*network.actions, *(written for _, written in network.state)]
    theirs = {port.name for port in inputs + outputs}
    required = [port for port in network.inputs if port.default is None]
    usual = {"obs": required, "actions": network.actions}
    taken = {MASK}

    def choose(port: Port) -> str:
        free = (name for name, ports in usual.items() if ports == [port] and name not in theirs)
        name = next(free, port.name)
        while name in taken or name.startswith((INNER, "actline/")):
            name = f"model_{name}"
        taken.add(name)
        return name

    return {p.name: choose(p) for p in inputs}, {p.name: choose(p) for p in outputs}
