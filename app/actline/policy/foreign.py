"""Understands an ONNX file that some other tool exported."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, numpy_helper

from actline.policy import roles
from actline.policy.graph import all_graphs, constants, prune
from actline.policy.loading import STANDARD_DOMAINS, bad_model, check_weights
from actline.policy.network import Kind, Network, Port
from actline.policy.sampling import choosers, guard_choices, refuse_randomness, take_modes
from actline.policy.shapes import measure
from actline.policy.spec import Spec


def from_onnx(model: ModelProto, spec: Spec) -> Network:
    """Takes `model` over, and cuts it down to what is served."""
    graph = model.graph
    _tidy(model)
    roles.check_names(graph, spec)
    layout = measure(model, spec, roles.stated_defaults(graph, spec))
    actions, state = roles.assign(graph, layout, spec)
    if unusable := [
        name for name in actions if name not in layout.outputs or 0 in layout.outputs[name].shape
    ]:
        raise bad_model(f"the output {unusable[0]!r} holds no numbers")
    served = [*actions, *state.values()]
    notes = [f"The file's {x.name!r} is left out." for x in graph.output if x.name not in served]
    prune(graph, served)
    check_weights(model)

    action_ports = [
        replace(layout.outputs[x], kind=_kind(graph, layout.outputs[x])) for x in actions
    ]
    for name in actions:
        guard_choices(model, name)
    notes += take_modes(model)
    refuse_randomness(graph)

    inputs = [port for port in layout.inputs.values() if port.name not in state]
    if used := roles.inputs_behind(graph, served) - set(state):
        inputs = [x if x.name in used else replace(x, default=x.default or 0) for x in inputs]
    if all(port.default is not None for port in inputs):
        raise bad_model("the model has no input left to take an observation")
    notes += [
        f"The input {port.name!r} is filled with {port.default:g} unless a request gives it."
        for port in inputs
        if port.default is not None
    ]
    notes += [f"{out!r} is recurrent state: the next {read!r}." for read, out in state.items()]
    pairs = [_pair(layout.inputs[read], layout.outputs[out]) for read, out in state.items()]
    return Network(model, inputs, action_ports, pairs, layout.batch, tuple(notes))


def _tidy(model: ModelProto) -> None:
    """Drop what has no bearing on the result, such as stack traces with the exporter's paths."""
    graph = model.graph
    stored = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    for value in [value for value in graph.input if value.name in stored]:
        graph.input.remove(value)
    for opset in [opset for opset in model.opset_import if opset.domain not in STANDARD_DOMAINS]:
        model.opset_import.remove(opset)
    for scope in all_graphs(graph):
        for part in (scope, *scope.node, *scope.initializer):
            part.ClearField("doc_string")
            part.ClearField("metadata_props")


def _kind(graph: GraphProto, port: Port) -> Kind:
    name = port.name.removeprefix(roles.DETERMINISTIC)
    if port.dtype.startswith("float"):
        return "continuous" if name == "continuous_actions" else "raw"
    return "discrete" if name == "discrete_actions" or choosers(graph, port.name) else "raw"


def _pair(read: Port, written: Port) -> tuple[Port, Port]:
    if written.shape != read.shape:
        return read, replace(written, shape=read.shape, axis=None)
    # In an output of [1, 1, size] either axis could be the batch, and the input knows which.
    return read, replace(written, axis=1) if (read.axis, written.axis) == (1, 0) else written


def batched_forms(network: Network) -> Iterator[Network]:
    """Ways in which a graph might take any number of rows. Each still has to prove itself."""
    if network.batch is not None:
        network = replace(network, model=_free_reshapes(network.model, network.batch))
    yield network
    if any(_either_axis(read) for read, _ in network.state):
        state = [
            (replace(read, axis=1), replace(written, axis=1))
            if _either_axis(read)
            else (read, written)
            for read, written in network.state
        ]
        yield replace(network, state=state)


def _either_axis(port: Port) -> bool:
    """An LSTM's [1 layer, 1 row, size] looks as if its batch axis came first."""
    return port.axis == 0 and len(port.shape) == 2 and port.shape[0] == 1


def _free_reshapes(model: ModelProto, batch: int) -> ModelProto:
    """A copy in which a Reshape to [batch, ...] takes any number of rows."""
    freed = ModelProto()
    freed.CopyFrom(model)
    stored = constants(freed.graph)
    for node in freed.graph.node:
        if node.op_type == "Reshape" and node.input[1] in stored:
            shape = numpy_helper.to_array(stored[node.input[1]]).tolist()
            if shape[:1] == [batch]:
                shape[0] = 0 if -1 in shape else -1  # 0 copies the input's size.
                node.input[1] = f"{node.output[0]}/actline/shape"
                freed.graph.initializer.append(
                    numpy_helper.from_array(np.array(shape), node.input[1])
                )
                del node.attribute[:]
    return freed
