"""Tools to read, trim and extend an ONNX graph."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from actline.arrays import Array

# Operators that read their input's shape but none of its values.
SHAPE_READERS = {"Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike"}


class Builder:
    """Collects nodes in one version of the operator set, under names that begin with `prefix`."""

    def __init__(self, opset: int, prefix: str) -> None:
        self.opset = opset
        self.nodes: list[NodeProto] = []
        self._prefix = prefix
        self._count = 0

    def op(self, kind: str, *inputs: str | Array, **parameters: Any) -> str:
        """Add a node and return its output's name.

        Arrays become constants. A parameter becomes an attribute or an input, whichever this
        operator set expects: many were moved from one to the other over the years.
        """
        schema = onnx.defs.get_schema(kind, self.opset)
        operands = list(inputs)
        for formal in schema.inputs[len(inputs) :]:
            if formal.name in parameters:
                operands.append(np.asarray(parameters.pop(formal.name)))
        names = [self.constant(x) if not isinstance(x, str) else x for x in operands]
        self._count += 1
        output = f"{self._prefix}{kind}_{self._count}"
        self.nodes.append(helper.make_node(kind, names, [output], **parameters))
        return output

    def constant(self, value: Array) -> str:
        return self.op("Constant", value=numpy_helper.from_array(value))

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.op("Cast", x, to=onnx_type(dtype))

    def reshape(self, x: str, shape: Iterable[int]) -> str:
        return self.op("Reshape", x, np.array(list(shape), np.int64))

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, starts=[start], ends=[end], axes=[axis])

    def name(self, x: str, name: str) -> None:
        """Make `x` known as `name`. onnxruntime drops the node when it loads the graph."""
        self.nodes.append(helper.make_node("Identity", [x], [name]))


def opset_of(model: ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    return (node for scope in all_graphs(graph) for node in scope.node)


def producers(graph: GraphProto) -> dict[str, NodeProto]:
    return {output: node for node in graph.node for output in node.output if output}


def constants(graph: GraphProto) -> dict[str, onnx.TensorProto]:
    """The tensors that are stored in the file, by name, in any scope."""
    found = {tensor.name: tensor for scope in all_graphs(graph) for tensor in scope.initializer}
    for node in all_nodes(graph):
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            found[node.output[0]] = node.attribute[0].t
    return found


def sources(graph: GraphProto, outputs: Iterable[str], ignore: Collection[str] = ()) -> set[str]:
    """Every tensor that `outputs` are computed from, not looking past the operators in `ignore`."""
    producer = producers(graph)
    found: set[str] = set()
    pending = set(outputs)
    while pending:
        name = pending.pop()
        found.add(name)
        node = producer.get(name)
        if node is not None and node.op_type not in ignore:
            pending |= _reads(node) - found
    return found


def _reads(node: NodeProto) -> set[str]:
    names = set(node.input)
    for subgraph in subgraphs(node):
        names.update(output.name for output in subgraph.output)
        names.update(*map(_reads, subgraph.node))
    return names - {""}


def prune(graph: GraphProto, outputs: Collection[str]) -> None:
    """Keep only these outputs and what they need."""
    needed = sources(graph, outputs)
    _keep(graph.node, [not needed.isdisjoint(node.output) for node in graph.node])
    _keep(graph.initializer, [tensor.name in needed for tensor in graph.initializer])
    _keep(graph.output, [output.name in outputs for output in graph.output])


def _keep(items: Any, wanted: list[bool]) -> None:
    for index in reversed(range(len(wanted))):
        if not wanted[index]:
            del items[index]


def splice(graph: GraphProto, start: int, stop: int, nodes: list[NodeProto]) -> None:
    """Put `nodes` in the place of `graph.node[start:stop]`."""
    del graph.node[start:stop]
    for offset, node in enumerate(nodes):
        graph.node.insert(start + offset, node)


def add_prefix(graph: GraphProto, prefix: str) -> None:
    """Rename every tensor, so that no name of the exporter's can collide with one of ours."""
    for scope in all_graphs(graph):
        sparse = [tensor.values for tensor in scope.sparse_initializer]
        for value in (*scope.input, *scope.output, *scope.value_info):
            value.name = prefix + value.name
        for tensor in (*scope.initializer, *sparse):
            tensor.name = prefix + tensor.name
        for node in scope.node:
            node.input[:] = [name and prefix + name for name in node.input]
            node.output[:] = [name and prefix + name for name in node.output]
