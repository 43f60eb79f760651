"""Acting through each encoding and each Python client, from tiny actors to large ones."""

import timeit
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from benchmarks.serving import load, models, servers
from benchmarks.serving.load import hammer, robot
from benchmarks.serving.report import Report, print_header, print_row, typical

ACTORS = {
    "3-64-1": partial(models.actor, widths=(3, 64, 1)),
    "17-256-256-6": models.actor,
    "348-1024-512-256-17": partial(models.actor, widths=(348, 1024, 512, 256, 17)),
    "pixels": models.pixel_actor,
    "named": models.named_actor,
    "recurrent": models.recurrent_actor,
}
# actor: its loads, as (rows, connections)
HTTP_LOADS = {
    "3-64-1": [(1, 1), (1, 1000), (4096, 4)],
    "17-256-256-6": [(1, 8), (16, 64), (4096, 1)],
    "348-1024-512-256-17": [(1, 1), (1, 256), (256, 4)],
    "pixels": [(1, 1), (8, 16)],
}
CLIENT_ROWS = {
    "3-64-1": [1, 4096],
    "17-256-256-6": [64],
    "348-1024-512-256-17": [1, 4096],
    "pixels": [1, 32],
    "named": [1, 256],
    "recurrent": [1, 256],
}
V2 = "/v2/models/default/infer"


def encodings(report: Report) -> None:
    """Requests a second. A heat picks the best peer for text and for binary; only those race."""
    text, binary = (
        ["JSON", "v2 JSON", "peer, JSON"],
        ["raw", "msgpack", "v2 binary", "peer, binary"],
    )
    print_header("Requests/s", "actor, rows × connections", *text, *binary, "model", "socket")
    for actor, loads in HTTP_LOADS.items():
        for rows, connections in loads:
            model = ACTORS[actor]()
            with ExitStack() as stack:
                contenders, winners = _http_contenders(stack, model, rows, connections)
                rates = {name: x.rate for name, x in _medians(report, contenders).items()}
            cells = [f"{rates[name]:,.0f}{winners.get(name, '')}" for name in text + binary]
            floors = _model_rate(model, rows, connections), rates["socket"]
            print_row(f"{actor}, {rows:,} × {connections:,}", *cells, *floors)


def clients(report: Report) -> None:
    """The median round trip of one Python robot."""
    ours = ["Client", "AsyncClient", "openpi-client", "tritonclient", "LocalPolicy"]
    columns = [*ours, "openpi's server", "Triton", "onnxruntime", "socket"]
    print_header("Round trip, µs", "actor, rows", *columns)
    for actor, counts in CLIENT_ROWS.items():
        model = ACTORS[actor]()
        with ExitStack() as stack:
            start = stack.enter_context
            server = start(servers.actline(model))
            pairs = {client: (server, client) for client in [*ours, "onnxruntime"]}
            pairs["openpi's server"] = start(servers.openpi(model)), "openpi-client"
            pairs["socket"] = start(servers.echo(model)), "socket"
            if len(model.inputs) == 1:
                pairs["Triton"] = start(servers.triton(model, batching=False)), "tritonclient"
            else:
                del pairs["tritonclient"]
            for rows in counts:
                robots = {name: robot(at, model, by, rows) for name, (at, by) in pairs.items()}
                timings = _medians(report, robots)
                cells = [timings[name].p50 if name in timings else "" for name in columns]
                print_row(f"{actor}, {rows:,}", *cells)


def _http_contenders(stack: ExitStack, model, rows: int, connections: int) -> tuple[dict, dict]:
    start, on = (
        stack.enter_context,
        partial(hammer, model=model, rows=rows, connections=connections),
    )
    ours, fastapi = start(servers.actline(model)), start(servers.fastapi(model))
    text, binary = [(fastapi, load.as_json)], [(replace(fastapi, route="/raw"), load.as_raw)]
    for batch in sorted({1, max(1, min(connections // 2, 256))}):
        text.append((start(servers.mosec(model, batch)), load.as_json))
        binary.append((start(servers.mosec(model, batch, raw=True)), load.as_raw))
    triton = start(servers.triton(model, batching=connections > 1))
    text.append((triton, load.as_triton_json))
    binary.append((triton, load.as_triton_binary))
    contenders = {
        "JSON": on(ours, encode=load.as_json),
        "raw": on(ours, encode=load.as_raw),
        "msgpack": on(ours, encode=load.as_msgpack),
        "v2 JSON": on(replace(ours, route=V2), encode=load.as_triton_json),
        "v2 binary": on(replace(ours, route=V2), encode=load.as_triton_binary),
        "socket": on(start(servers.echo(model)), encode=load.as_raw),
    }
    winners = {}
    for name, peers in ("peer, JSON", text), ("peer, binary", binary):
        server, encode = max(peers, key=lambda peer: on(peer[0], encode=peer[1])(1).rate)
        contenders[name], winners[name] = on(server, encode=encode), f" {server.name[0].upper()}"
    return contenders, winners


def _medians(report: Report, contenders: dict) -> dict[str, load.Timing]:
    timings = {name: typical(rounds) for name, rounds in report.alternate(contenders).items()}
    if failed := {name: timing.failed for name, timing in timings.items() if timing.failed}:
        report.missed.append(f"failed requests: {failed}")
    return timings


def _model_rate(model, rows: int, connections: int) -> float:
    """If onnxruntime alone ran a request from every connection as one batch."""
    timer = timeit.Timer(partial(model.session.run, None, model.feeds(rows * connections)))
    runs, seconds = timer.autorange()
    return connections * runs / seconds
