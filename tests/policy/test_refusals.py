import json
import random
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from actline.errors import ActlineError
from actline.policy.compile import compile_policy
from actline.policy.interface import MANIFEST_KEY
from actline.policy.runtime import Policy
from actline.policy.upload import Upload, read_upload
from tests.policy.models import compiled, model

SIGNATURE = "(float[N,3] x) => (float[N,2] y)"
PLAIN = SIGNATURE + "{ y = MatMul(x, W) }"


def with_manifest(graph, change, **spec):
    artifact = onnx.load_from_string(compiled(graph, **spec))
    manifest = json.loads(artifact.metadata_props[0].value)
    change(manifest)
    helper.set_model_props(artifact, {MANIFEST_KEY: json.dumps(manifest)})
    return artifact


def test_external_data_travels_with_the_model(tmp_path):
    onnx.save(
        model(PLAIN),
        tmp_path / "p.onnx",
        save_as_external_data=True,
        location="p data",
        size_threshold=0,
    )
    upload = read_upload(tmp_path / "p.onnx")
    assert compile_policy(upload).onnx == compiled(PLAIN)
    upload.external = {"p data": b"short"}
    with pytest.raises(ActlineError, match="has 5 bytes"):
        compile_policy(upload)


def test_a_model_cannot_make_push_upload_a_file_outside_its_folder(tmp_path):
    (tmp_path / "private").write_bytes(bytes(24))
    (tmp_path / "models").mkdir()
    graph = model(PLAIN)
    onnx.external_data_helper.set_external_data(graph.graph.initializer[0], "../private")
    (tmp_path / "models/p.onnx").write_bytes(graph.SerializeToString())
    assert read_upload(tmp_path / "models/p.onnx").external == {}


@pytest.mark.parametrize("compiled_first", [False, True])
@pytest.mark.parametrize("place", ["initializer", "attribute", "subgraph", "function", "sparse"])
def test_a_pushed_model_reads_no_file(place, compiled_first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").write_bytes(bytes(4))
    tensor = onnx.numpy_helper.from_array(np.zeros(1, "f4"), "t")
    onnx.external_data_helper.set_external_data(tensor, "private")
    tensor.ClearField("raw_data")
    constant = helper.make_node("Constant", [], ["t"], value=tensor)
    pushed = onnx.load_from_string(compiled(PLAIN)) if compiled_first else model(PLAIN)
    match place:
        case "initializer":
            pushed.graph.initializer.append(tensor)
        case "attribute":
            pushed.graph.node.append(constant)
        case "subgraph":
            branch = helper.make_graph([constant], "branch", [], [])
            pushed.graph.node.append(helper.make_node("If", ["c"], ["t"], then_branch=branch))
        case "function":
            pushed.functions.add(name="f").node.append(constant)
        case "sparse":
            pushed.graph.sparse_initializer.add().values.CopyFrom(tensor)
    with pytest.raises(ActlineError, match="external file 'private'"):
        compiled(pushed)


def test_onnxruntimes_own_format_is_refused(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "p.ort")
    onnxruntime.InferenceSession(model(PLAIN).SerializeToString(), options)
    with pytest.raises(ActlineError, match=r"\.ort format"):
        compile_policy(read_upload(tmp_path / "p.ort"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = com.microsoft.Gelu(m)", "com.microsoft.Gelu"),
        ("u = RandomUniformLike(m) y = Add(m, u)", "RandomUniformLike"),
        ("p = Sigmoid(m) y = Bernoulli(p)", "Bernoulli"),
        (
            "t = Constant<value = bool {1}>() "
            "r = Constant<value = float {0.5}>() y = Dropout(m, r, t)",
            "Dropout",
        ),
        ("n = Cast<to=7>(x) y = Expand(m, n)", "Expand"),
        (
            "n = Cast<to=7>(x) y = Loop(n, , m) "
            "<body = b (int64 i, bool c, float v) => (bool c, float v) {}>",
            "Loop",
        ),
        ("z = Sub(m, m) y = Div(z, z)", "not finite"),
        ("y = Add(m, nothing)", "nothing"),
    ],
)
def test_a_graph_that_cannot_be_served_is_refused_by_name(body, cause):
    with pytest.raises(ActlineError, match=cause):
        compiled(SIGNATURE + "{ m = MatMul(x, W) " + body + " }")


def test_an_infinite_weight_is_refused():
    graph = model(PLAIN)
    graph.graph.initializer[0].raw_data = np.float32([1, 2, 3, 4, 5, np.inf]).tobytes()
    with pytest.raises(ActlineError, match="'W' is not finite"):
        compiled(graph)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m["interface"]["inputs"][0].update(shape=[4]), "other inputs"),
        (lambda m: m["interface"]["actions"][0].update(high=[0.5, 0.5]), "stated range"),
        (lambda m: m["interface"].update(maskable=True), "mask"),
        (lambda m: m.update(format=2), "format 2"),
    ],
)
def test_a_manifest_is_not_believed(change, cause):
    with pytest.raises(ActlineError, match=cause):
        compiled(with_manifest(PLAIN, change, output="tanh"))


def test_a_false_claim_of_batching_is_withdrawn():
    mixing = SIGNATURE + "{ m = MatMul(x, W) y = Softmax<axis=0>(m) }"
    artifact = with_manifest(mixing, lambda manifest: manifest.update(batchable=True))
    assert not Policy(compiled(artifact)).manifest.batchable


@pytest.mark.parametrize("compiled_first", [False, True])
def test_a_damaged_file_is_refused_or_served_but_never_a_crash(compiled_first):
    whole = compiled(PLAIN, output="argmax") if compiled_first else model(PLAIN).SerializeToString()
    rng, served = random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(128)
        with suppress(ActlineError):
            Policy(compile_policy(Upload(bytes(damaged), "onnx")).onnx)
            served += 1
    assert 0 < served < 200
