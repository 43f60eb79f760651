"""From the start of a push until its weights are on disk and being served, in each format."""

import os
import tempfile
from hashlib import sha256
from itertools import count
from statistics import median

import httpx
import onnx
import orjson
from onnx import numpy_helper

from actline import Client
from actline.policy.runtime import open_session
from actline.policy.upload import Upload, read_upload
from benchmarks.serving import models, servers
from benchmarks.serving.report import Report, print_header, print_row, seconds_of

# size of the file: the hidden layers' width that gives it, in ONNX and in JSON
WIDTHS = {"10 KB": (40, 20), "1 MB": (490, 270), "10 MB": (1570, 880), "100 MB": (5000, 2850)}
_seeds = count(1)


def pushes(report: Report) -> None:
    columns = ["ONNX", "external data", "layer specs", "Triton's reload", "hash, sync and load"]
    print_header("A push, ms", "file", *columns)
    first = models.actor()
    with (
        servers.actline(first) as server,
        servers.triton(first, batching=False) as triton,
        Client(server.url, servers.ADMIN_TOKEN) as client,
    ):
        client.push(Upload(_actor(8).bytes, "onnx"))  # This starts the process that checks pushes.
        for size, (width, text_width) in WIDTHS.items():
            rounds = [
                [
                    seconds_of(client.push, Upload(_actor(width).bytes, "onnx"), True),
                    seconds_of(client.push, _with_external_data(_actor(width)), True),
                    seconds_of(client.push, _as_layer_specs(_actor(text_width)), True),
                    seconds_of(_reload, triton, _actor(width)),
                    seconds_of(_floor, _actor(width).bytes),
                ]
                for _ in range(report.rounds)
            ]
            print_row(size, *(median(times) * 1e3 for times in zip(*rounds, strict=True)))


def _actor(width: int) -> models.Model:
    return models.actor(next(_seeds), (17, width, width, 6))


def _with_external_data(model: models.Model) -> Upload:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/actor.onnx"
        onnx.save(onnx.load_from_string(model.bytes), path, save_as_external_data=True)
        return read_upload(path)


def _as_layer_specs(model: models.Model) -> Upload:
    arrays = [*map(numpy_helper.to_array, onnx.load_from_string(model.bytes).graph.initializer)]
    layers = [
        {"in_dim": weights.shape[1], "out_dim": len(biases), "weights": weights, "biases": biases}
        for weights, biases in zip(arrays[::2], arrays[1::2], strict=True)
    ]
    fields = {"layers": layers, "layout": "out_in"}
    return Upload(orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY), "layers")


def _reload(triton: servers.Server, model: models.Model) -> None:
    """Triton is spared the upload, the sync and every check."""
    model.save(triton.model_file)
    (triton.model_file.parent / "models/default/1/model.py").touch()
    url = f"{triton.url}/v2/repository/models/default/load"
    httpx.post(url, verify=False, timeout=60).raise_for_status()


def _floor(model: bytes) -> None:
    sha256(model)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(model)
        os.fsync(file.fileno())
    open_session(model)
