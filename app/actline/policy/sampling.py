"""Takes the randomness out of a graph, and keeps its argmax from hiding a NaN."""

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from actline.errors import ActlineError
from actline.policy.graph import (
    Builder,
    all_graphs,
    all_nodes,
    constants,
    opset_of,
    producers,
    splice,
)
from actline.policy.heads import checked_argmax

GAUSSIAN = {"RandomNormal", "RandomNormalLike"}
RANDOM = GAUSSIAN | {"Multinomial", "RandomUniform", "RandomUniformLike", "Bernoulli"}
# Operators that move values about without changing them.
CARRIERS = {"Identity", "Cast", "Concat", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}


def take_modes(model: ModelProto) -> list[str]:
    """Replace Gaussian and multinomial draws by their modes. Returns notes on what changed."""
    notes = set()
    for graph in reversed(list(all_graphs(model.graph))):
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type in GAUSSIAN:
                notes.add("The graph samples Gaussian noise; it is set to zero, to serve the mode.")
                _replace(model, graph, index)
            elif node.op_type == "Multinomial":
                notes.add("The graph samples a multinomial; its argmax is served instead.")
                _replace(model, graph, index)
    return sorted(notes)


def refuse_randomness(graph: GraphProto) -> None:
    stored = constants(graph)
    for node in all_nodes(graph):
        if node.op_type in RANDOM or _drops_out(node, stored):
            raise ActlineError(
                f"the graph draws random numbers with {node.op_type}, so one observation would "
                "not always give one action; export the deterministic policy, in eval mode",
                "random_operator",
            )


def _drops_out(node: NodeProto, stored: dict[str, TensorProto]) -> bool:
    training = node.input[2] if node.op_type == "Dropout" and len(node.input) > 2 else ""
    if not training:
        return False
    return training not in stored or bool(numpy_helper.to_array(stored[training]).any())


def choosers(graph: GraphProto, output: str) -> list[NodeProto]:
    """The nodes whose choices `output` consists of: none if anything else goes into it."""
    producer, found, pending = producers(graph), {}, {output}
    while pending:
        node = producer.pop(pending.pop(), None)
        if node is not None and node.op_type in CARRIERS:
            pending.update(node.input if node.op_type == "Concat" else node.input[:1])
        elif node is not None and node.op_type in ("ArgMax", "Multinomial"):
            found[node.output[0]] = node
        else:
            return []
    return list(found.values())


def guard_choices(model: ModelProto, output: str) -> None:
    """Make each argmax that `output` consists of give NO_ACTION for scores that are not finite."""
    names = {node.output[0] for node in choosers(model.graph, output) if node.op_type == "ArgMax"}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if names.intersection(node.output):
            _replace(model, model.graph, index)


def _replace(model: ModelProto, graph: GraphProto, index: int) -> None:
    node = graph.node[index]
    build = Builder(opset_of(model), f"{node.output[0]}/actline/")
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "ArgMax":
        scores = build.cast(node.input[0], "float64")  # Exact for every type of score in use.
        x = checked_argmax(build, scores, **{"axis": 0, "keepdims": 1} | given)
    elif node.op_type == "Multinomial":
        x = checked_argmax(build, node.input[0], axis=1, keepdims=1)
        x = build.op("Tile", x, np.array([1, given.get("sample_size", 1)]))
        x = build.op("Cast", x, to=given.get("dtype", TensorProto.INT32))
    else:
        shape = (
            build.op("Shape", node.input[0]) if node.input else np.array(given["shape"], np.int64)
        )
        dtype = helper.tensor_dtype_to_np_dtype(given.get("dtype", TensorProto.FLOAT))
        x = build.op("Expand", np.array(given.get("mean", 0), dtype), shape)
    build.name(x, node.output[0])
    splice(graph, index, index + 1, build.nodes)
