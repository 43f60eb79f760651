"""tritonclient, unmodified, against a real server; and plain HTTP for what it would not send."""

import json
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from actline import ActlineError
from actline.policy.interface import Input, Interface
from actline.policy.rows import RowReader
from actline.wire.kserve import InferExchange
from tests.client import policies

OBS = {"name": "obs", "shape": [1, 2], "datatype": "FP32"}
HEADER_LENGTH = "Inference-Header-Content-Length"
ROW = np.float32([[1, 2]])


@pytest.fixture
def triton(guarded):
    with closing(InferenceServerClient(f"127.0.0.1:{guarded.port}")) as client:
        yield client


@pytest.fixture
def auth(guarded):
    return {"headers": {"Authorization": f"Bearer {guarded.token}"}}


def tensors(arrays, binary=True):
    return [
        InferInput(name, rows.shape, np_to_triton_dtype(rows.dtype)).set_data_from_numpy(
            rows, binary
        )
        for name, rows in arrays.items()
    ]


def test_health_and_metadata(triton, auth):
    assert triton.is_server_live()
    assert triton.is_server_ready()
    assert "binary_tensor_data" in triton.get_server_metadata(**auth)["extensions"]
    assert triton.is_model_ready("default", **auth)
    assert triton.is_model_ready("default", "1", **auth)
    for model, version in ("absent", ""), ("default", "2"), ("default", "0"), ("default", "tag"):
        assert not triton.is_model_ready(model, version, **auth)
    metadata = triton.get_model_metadata("default", **auth)
    assert (metadata["versions"], metadata["platform"]) == (["1"], "onnx_onnxv1")
    assert metadata["inputs"] == [{"name": "obs", "datatype": "FP32", "shape": [-1, 2]}]
    assert metadata["outputs"] == [{"name": "actions", "datatype": "FP32", "shape": [-1, 2]}]


def test_an_empty_server_is_live_but_not_ready(serve):
    with closing(InferenceServerClient(f"127.0.0.1:{serve().port}")) as triton:
        assert (triton.is_server_live(), triton.is_server_ready()) == (True, False)


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infer(triton, auth, binary_in, binary_out, dtype):
    obs = np.random.default_rng(0).normal(size=(300, 2)).astype(dtype)
    inputs, wanted = tensors({"obs": obs}, binary_in), InferRequestedOutput("actions", binary_out)
    result = triton.infer("default", inputs, outputs=[wanted], request_id="step 7", **auth)
    assert_array_equal(result.as_numpy("actions"), 2 * obs.astype(np.float32), strict=True)
    assert ("data" in result.get_output("actions")) != binary_out
    assert result.get_response().items() >= {"id": "step 7", "model_version": "1"}.items()


def test_versions(admin, triton, auth, name):
    for factor in 2, 3:
        admin.push(policies.scale(factor))
    for version, factor in ("", 3), ("1", 2), ("2", 3):
        result = triton.infer(name, tensors({"obs": ROW}), version, **auth)
        assert_array_equal(result.as_numpy("actions"), factor * ROW)
    admin.activate(1)
    assert triton.get_model_metadata(name, **auth)["versions"] == ["1"]
    with pytest.raises(InferenceServerException, match="rolled back"):
        triton.infer(name, tensors({"obs": ROW}), "2", **auth)


@pytest.mark.parametrize("binary", [True, False])
def test_named_tensors_and_a_mask(admin, triton, auth, name, binary):
    admin.push(policies.hybrid())
    arrays = {"camera": np.uint8([[0, 9, 3, 0]]), "joints": ROW, "mask": np.array([[True, False]])}
    metadata = triton.get_model_metadata(name, **auth)
    assert {each["name"] for each in metadata["inputs"]} == arrays.keys()
    result = triton.infer(name, tensors(arrays, binary), **auth)
    assert result.as_numpy("move").tolist() == [[10, 11]]
    assert_array_equal(result.as_numpy("grip"), np.int64([0]), strict=True)


def test_an_input_keeps_the_name_that_its_file_gave_it(admin, triton, auth, name):
    admin.push(policies.chunks())
    result = triton.infer(name, tensors({"x": ROW}), **auth)
    assert result.as_numpy("actions").tolist() == [[[1, 2], [-1, -2]]]


def test_state_goes_back_to_the_version_that_made_it(admin, triton, auth, name):
    admin.push(policies.running_sum(1))
    first = triton.infer(name, tensors({"obs": ROW}), **auth)
    admin.push(policies.running_sum(10))
    inputs = tensors({"obs": ROW, "state.sum": first.as_numpy("state.sum")})
    second = triton.infer(name, inputs, first.get_response()["model_version"], **auth)
    assert second.as_numpy("actions").tolist() == [[2, 4]]
    with pytest.raises(InferenceServerException, match="version that made it"):
        triton.infer(name, inputs, **auth)


@pytest.mark.parametrize(
    ("obs", "options", "reason"),
    [
        (np.zeros((1, 4), np.float32), {}, "has the shape"),
        (np.float32([[1, np.inf]]), {}, "NaN, infinite"),
        (np.array([[b"1", b"2"]], object), {}, "BYTES"),
        (ROW, {"headers": {}}, "Send a token"),
        (ROW, {"timeout": 1}, "deadline"),
        (ROW, {"sequence_id": 5}, "no sequences"),
        (ROW, {"request_compression_algorithm": "gzip"}, "uncompressed"),
        (ROW, {"outputs": [InferRequestedOutput("value")]}, "'value'"),
        (ROW, {"outputs": [InferRequestedOutput("actions", class_count=1)]}, "classification"),
    ],
)
def test_the_client_reads_the_reason(triton, auth, obs, options, reason):
    with pytest.raises(InferenceServerException, match=reason):
        triton.infer("default", tensors({"obs": obs}), **(auth | options))


@pytest.mark.parametrize("data", [[1, 2], [[1, 2]]])
@pytest.mark.parametrize("chunked", [False, True])
def test_plain_json_on_either_lane(guarded, data, chunked):
    tensor = OBS | {"data": data, "parameters": {"content_type": "np"}}
    body = json.dumps({"inputs": [tensor]}).encode()
    reply = guarded.http.post("/v2/models/default/infer", content=iter([body]) if chunked else body)
    assert reply.json()["outputs"] == [OBS | {"name": "actions", "data": [2, 4]}]


def test_a_raw_request_is_one_row(guarded):
    post = partial(guarded.http.post, "/v2/models/default/infer")
    reply = post(content=ROW.tobytes(), headers={HEADER_LENGTH: "0"})
    length = int(reply.headers[HEADER_LENGTH])
    result = InferenceServerClient.parse_response_body(reply.content, header_length=length)
    assert_array_equal(result.as_numpy("actions"), 2 * ROW, strict=True)
    assert post(content=ROW.tobytes() * 2, headers={HEADER_LENGTH: "0"}).status_code == 422


@pytest.mark.parametrize(
    ("inputs", "binary"),
    [
        ([OBS], b""),
        ([OBS | {"data": [1, 2, 3, 4]}], b""),
        ([OBS | {"data": ["1", "2"]}], b""),
        ([OBS | {"data": [1, None]}], b""),
        ([OBS | {"data": [1, True]}], b""),
        ([OBS | {"data": [[1, True]]}], b""),
        ([OBS | {"data": [[1, 2], [3, 4]]}], b""),
        ([OBS | {"data": [[1], [2]]}], b""),
        ([OBS | {"data": [[1, [2]]]}], b""),
        ([OBS | {"data": [1, 2], "shape": [-1, 2]}], b""),
        ([OBS | {"data": [1, 2]}] * 2, b""),
        ([OBS | {"parameters": {"binary_data_size": 8}}], bytes(4)),
        ([OBS | {"parameters": {"binary_data_size": 8}}], bytes(16)),
        ([OBS | {"parameters": {"binary_data_size": 16}}], bytes(16)),
        ([OBS | {"parameters": {"shared_memory_region": "obs"}}], b""),
    ],
)
def test_tensors_that_do_not_add_up(guarded, inputs, binary):
    head = json.dumps({"inputs": inputs}).encode()
    headers = {HEADER_LENGTH: str(len(head))}
    reply = guarded.http.post("/v2/models/default/infer", content=head + binary, headers=headers)
    assert (reply.status_code, reply.json()["code"]) == (400, "bad_request")


ANY_JSON = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=2), st.lists)
ANY_TENSOR = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["obs", "mask", "state.h"]),
        "shape": st.lists(st.integers(0, 2) | st.integers(0), max_size=3),
        "datatype": st.sampled_from(["FP16", "FP32", "INT64", "UINT64", "BOOL"]),
    },
    optional={
        "data": st.lists(ANY_JSON, max_size=4),
        "parameters": st.fixed_dictionaries({"binary_data_size": st.sampled_from([0, 4, 8])}),
    },
)


@given(st.lists(ANY_TENSOR, max_size=2), st.sampled_from([b"", bytes(4), b"\xff" * 8]))
def test_any_request_is_refused_or_gives_finite_rows(inputs, binary):
    reader = RowReader(
        Interface(inputs=[Input(name="obs", dtype="float32", shape=[2])], actions=[])
    )
    head = json.dumps({"inputs": inputs}).encode()
    exchange = InferExchange("default", "1", {"inference-header-content-length": str(len(head))})
    with suppress(ActlineError):
        request = exchange.decode(head + binary)
        assert np.isfinite(reader.read(request.obs, request.mask).feeds["obs"]).all()
