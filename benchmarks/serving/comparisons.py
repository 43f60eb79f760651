"""actline beside its peers."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import onnx

from benchmarks.serving import load, models, servers
from benchmarks.serving.load import Timing, hammer, robot
from benchmarks.serving.report import Report
from benchmarks.serving.servers import Server


def fleet(report: Report) -> None:
    """Many robots, one row each."""
    ours, peers = _race_json(report, "64 connections, one row, JSON", models.actor(), 1, 64)
    _check_fleet(report, ours, peers)


def exported(report: Report) -> None:
    """The same, for somebody's export. actline gets it as it is, the peers get it batchable."""
    if "EXPORT" not in os.environ:
        print("\nexport: skipped, as EXPORT names no ONNX file with one float32 input")
        return
    file = Path(os.environ["EXPORT"])
    title = f"{file.name}, 64 connections, one row, JSON"
    ours, peers = _race_json(report, title, models.Model(onnx.load(file)), 1, 64)
    _check_fleet(report, ours, peers)


def latency(report: Report) -> None:
    """One robot."""
    ours, peers = _race_json(report, "One connection, one row, JSON", models.actor(), 1, 1)
    report.target("p50 / best peer's", ours.p50 / min(peer.p50 for peer in peers), "<=", 0.7)


def bulk(report: Report) -> None:
    """Vectorised simulators."""
    model, rows, connections = models.actor(), 256, 8
    with _json_servers(model, connections) as running:
        contenders = _json_loads(running, model, rows, connections)
        peers = list(contenders)[1:]
        for server, encode in (running[0], load.as_raw), (running[-1], load.as_triton_binary):
            contenders[f"{server.name}, binary"] = hammer(server, model, encode, rows, connections)
        timings = report.race("8 connections, 256 rows, JSON unless marked", contenders)
    best = max(timings[peer].rate for peer in peers)
    report.target("JSON / best peer's JSON", timings["actline"].rate / best, ">=", 1)
    report.target("binary / best peer's JSON", timings["actline, binary"].rate / best, ">=", 2)


def clients(report: Report) -> None:
    """A Python robot's whole round trip."""
    model = models.actor()
    with (
        servers.actline(model) as ours,
        servers.openpi(model) as openpi,
        servers.fastapi(model) as fastapi,
        servers.triton(model, batching=False) as triton,
    ):
        pairs = [("Client", ours), ("httpx", fastapi), ("openpi-client", openpi)]
        pairs += [("tritonclient", ours), ("tritonclient", triton)]
        contenders = {
            f"{client} → {server.name}": robot(server, model, client, 1) for client, server in pairs
        }
        timings = report.race("Python round trip, one row", contenders)
    for mine, theirs, relation, goal in (
        ("Client → actline", f"openpi-client → {openpi.name}", "<=", 0.6),
        ("Client → actline", f"httpx → {fastapi.name}", "<=", 0.3),
        ("tritonclient → actline", f"tritonclient → {triton.name}", "<", 1),
    ):
        ratio = timings[mine].p50 / timings[theirs].p50
        report.target(f"p50, {mine} / {theirs}", ratio, relation, goal)


def _check_fleet(report: Report, ours: Timing, peers: list[Timing]) -> None:
    report.target("requests/s / best peer's", ours.rate / max(p.rate for p in peers), ">=", 2)
    report.target("p99 / best peer's", ours.p99 / min(p.p99 for p in peers), "<", 1)


def _race_json(report, title, model, rows, connections) -> tuple[Timing, list[Timing]]:
    with _json_servers(model, connections) as running:
        ours, *peers = report.race(title, _json_loads(running, model, rows, connections)).values()
    return ours, peers


def _json_loads(running: list[Server], model, rows: int, connections: int) -> dict:
    loads = {}
    for server in running:
        encode = load.as_triton_json if server.name.startswith("Triton") else load.as_json
        loads[server.name] = hammer(server, model, encode, rows, connections)
    return loads


@contextmanager
def _json_servers(model, connections: int) -> Iterator[list[Server]]:
    """actline first, then the peers: without batching and, where it can help, with it."""
    shared = model.batchable()
    starters = [servers.actline(model), servers.fastapi(shared), servers.mosec(shared, batch=1)]
    if connections > 1:
        # Half the connections fill a batch while the other half's replies are on their way.
        starters += [servers.mosec(shared, batch) for batch in (connections // 2, connections)]
        starters.append(servers.triton(shared, batching=True))
    starters.append(servers.triton(shared, batching=False))
    with ExitStack() as stack:
        yield [stack.enter_context(starter) for starter in starters]
