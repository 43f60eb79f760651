"""Starts actline and its peers, each with all of its processes on one core."""

import os
import secrets
import shutil
import signal
import socket
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from benchmarks.serving.environments import python
from benchmarks.serving.models import Model

SERVER_CORE, *_, CLIENT_CORE = sorted(os.sched_getaffinity(0))
PEERS = Path(__file__).parent / "peers"
ADMIN_TOKEN, ROBOT_TOKEN = secrets.token_hex(), secrets.token_hex()


@dataclass
class Server:
    name: str
    port: int
    route: str
    process: psutil.Process
    seconds_to_ready: float
    model_file: Path
    token: str = ""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def total(self, measure) -> float:
        """The sum of `measure` over the server's processes."""
        total = 0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total

    def megabytes(self) -> float:
        return self.total(lambda process: process.memory_info().rss) / 1e6


@contextmanager
def actline(model: Model, store: Path | None = None) -> Iterator[Server]:
    """Default settings, with metrics and tokens on."""
    with _place(model) as (folder, port):
        command = [Path(sys.executable).parent / "actline", "serve", folder / "model.onnx"]
        command += ["--port", port, "--store", store or folder / "store"]
        tokens = {"ACTLINE_ADMIN_TOKEN": ADMIN_TOKEN, "ACTLINE_ROBOT_TOKEN": ROBOT_TOKEN}
        with _running("actline", command, tokens, folder, port, "/act", "/readyz") as server:
            server.token = ROBOT_TOKEN
            yield server


@contextmanager
def mosec(model: Model, batch: int, raw: bool = False) -> Iterator[Server]:
    name = f"mosec, batches of {batch}" if batch > 1 else "mosec, no batching"
    with _place(model) as (folder, port):
        command = [python("mosec"), PEERS / "mosec_server.py", "--address", "127.0.0.1"]
        command += ["--port", port, "--log-level", "error", "--path", folder / "sockets"]
        env = {"BATCH": str(batch), "RAW": "1" * raw}
        with _running(name, command, env, folder, port, "/inference") as server:
            yield server


@contextmanager
def fastapi(model: Model) -> Iterator[Server]:
    with _place(model) as (folder, port):
        command = [python("fastapi"), "-m", "uvicorn", "fastapi_server:app", "--port", port]
        command += ["--no-access-log", "--no-proxy-headers", "--timeout-keep-alive", 75]
        with _running("FastAPI", command, {}, folder, port, "/act") as server:
            yield server


@contextmanager
def openpi(model: Model) -> Iterator[Server]:
    with _place(model) as (folder, port):
        command = [python("openpi"), PEERS / "openpi_server.py", port]
        with _running("openpi server", command, {}, folder, port, "/") as server:
            yield server


@contextmanager
def echo(model: Model) -> Iterator[Server]:
    with _place(model) as (folder, port):
        command = [sys.executable, PEERS / "echo_server.py", port]
        with _running("socket echo", command, {}, folder, port, "/") as server:
            yield server


@contextmanager
def triton(model: Model, batching: bool) -> Iterator[Server]:
    name = "Triton, dynamic batching" if batching else "Triton, no batching"
    (packages,) = python("triton").parents[1].glob("lib/*/site-packages")
    home = packages / "pytriton/tritonserver"
    stub = home / "backends/python/triton_python_backend_stub"
    if not stub.exists():
        shutil.copy(
            home / "python_backend_stubs" / sysconfig.get_python_version() / stub.name, stub
        )
    libraries = [packages / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
    env = {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "PATH": f"{python('triton').parent}{os.pathsep}{os.environ['PATH']}",
    }
    with _place(model) as (folder, port):
        _write_triton_model(folder / "models/default", model, batching)
        command = [home / "bin/tritonserver", "--model-repository", folder / "models"]
        command += ["--backend-directory", home / "backends", "--http-address", "127.0.0.1"]
        command += ["--http-port", port, "--http-thread-count", 1]
        command += ["--allow-grpc=false", "--allow-metrics=false"]
        command += ["--model-control-mode=explicit", "--load-model=default"]
        route = "/v2/models/default/infer"
        command += [f"--backend-config=python,shm-region-prefix-name={folder.name}"]
        try:
            with _running(name, command, env, folder, port, route, "/v2/health/ready") as server:
                yield server
        finally:
            for region in Path("/dev/shm").glob(f"{folder.name}*"):  # Left if Triton was killed.
                region.unlink()


def _write_triton_model(folder: Path, model: Model, batching: bool) -> None:
    (folder / "1").mkdir(parents=True)
    shutil.copy(PEERS / "triton_model.py", folder / "1/model.py")
    shutil.copy(PEERS / "engine.py", folder / "1")
    width = model.actions(model.observations(1)).shape[1]
    dtype = "UINT8" if "uint8" in model.input.type else "FP32"
    (folder / "config.pbtxt").write_text(f"""
        backend: "python"
        max_batch_size: 4096
        input {{ name: "obs" data_type: TYPE_{dtype} dims: {model.input.shape[1:]} }}
        output {{ name: "actions" data_type: TYPE_FP32 dims: {width} }}
        instance_group {{ kind: KIND_CPU }}
        {"dynamic_batching {}" if batching else ""}
    """)


@contextmanager
def _place(model: Model) -> Iterator[tuple[Path, int]]:
    """A folder that holds the model, and a free port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        yield model.save(Path(folder) / "model.onnx").parent, port


@contextmanager
def _running(name, command, env, folder, port, route, health="/") -> Iterator[Server]:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("ACTLINE_")}
    env = {**inherited, "MODEL": str(folder / "model.onnx"), "PYTHONPATH": str(PEERS), **env}
    command = ["taskset", "--cpu-list", *map(str, [SERVER_CORE, *command])]
    log = folder / "log"
    with log.open("w") as output, httpx.Client(trust_env=False, verify=False) as http:
        start = time.perf_counter()
        process = psutil.Popen(
            command, env=env, stdout=output, stderr=output, start_new_session=True
        )
        try:
            while not _is_ready(http, f"http://127.0.0.1:{port}{health}"):
                if process.poll() is not None or time.perf_counter() - start > 120:
                    raise SystemExit(f"{name} did not start:\n{log.read_text()}")
                time.sleep(0.01)
            seconds = time.perf_counter() - start
            yield Server(name, port, route, process, seconds, folder / "model.onnx")
        finally:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                process.terminate()
                process.wait(2)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _is_ready(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(url).status_code not in (400, 503)
    except httpx.TransportError:
        return False
