"""Starts a server: takes the port, readies the store, then runs the workers under uvicorn."""

import logging.config
import resource
import shlex
import signal
import socket
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from uvicorn.supervisors import Multiprocess

from actline.errors import ActlineError
from actline.policy.upload import Upload
from actline.server.app import create_app
from actline.server.changes import push_at_start
from actline.server.fast_lane import FastLane
from actline.server.logs import log, log_config
from actline.server.settings import Settings
from actline.server.tokens import Tokens, resolve_tokens, token_file
from actline.server.websocket import WebSocketConnection
from actline.store.database import Database
from actline.store.policies import PolicyStore
from actline.store.replicas import ReplicaStore

_FINISH_SECONDS = 8
_ACCEPTS_IN_A_TURN = 32


class _Supervisor(Multiprocess):
    def join_all(self) -> None:
        """While any copy of the socket is open, robots connect to it and wait for nobody."""
        for listener in self.sockets:
            listener.close()
        super().join_all()


def run(settings: Settings, upload: Upload | None = None, force: bool = False) -> None:
    logging.config.dictConfig(log_config(settings.log_format))
    _allow_many_connections()
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(settings))
        url = _url(settings, *listener.getsockname()[:2])
        settings = settings.model_copy(update={"advertise_url": _advertised(settings, listener)})
        tokens = _tokens(settings)
        _prepare_store(settings, upload, force)
        shared = None
        if settings.workers > 1:
            shared = Path(stack.enter_context(TemporaryDirectory(prefix="actline-metrics-")))
        config = _uvicorn_config(settings, tokens, shared)
        # libuv accepts one connection from a socket in each turn of the loop, and under load a
        # turn is long: without copies, a fleet that reconnects would wait for seconds.
        listeners = [stack.enter_context(listener.dup()) for _ in range(_ACCEPTS_IN_A_TURN)]
        listener.close()  # uvicorn closes the copies to stop new connections.
        log("starting", url=url, workers=settings.workers)
        if settings.workers > 1:
            supervisor = _Supervisor(config, listeners)
            supervisor.run()
            if any(
                worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes
            ):
                raise ActlineError("A worker could not start; see the log above", "start_failed")
        else:
            # uvicorn drains, then raises the signal again: a stop that was asked for is a success.
            for stop in (signal.SIGTERM, signal.SIGINT):
                signal.signal(stop, lambda *_: None)
            uvicorn.Server(config).run(listeners)
    log("stopped")


def _uvicorn_config(
    settings: Settings, tokens: Tokens | None, shared: Path | None
) -> uvicorn.Config:
    return uvicorn.Config(
        partial(create_app, settings, tokens, shared),
        factory=True,
        http=FastLane,
        loop="uvloop",
        ws=WebSocketConnection,
        ws_max_size=settings.max_act_bytes,
        ws_per_message_deflate=False,
        lifespan="on",
        workers=settings.workers,
        backlog=8192,
        log_config=log_config(settings.log_format),
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=_FINISH_SECONDS,
        timeout_worker_healthcheck=20,
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
    )


def _bind(settings: Settings) -> socket.socket:
    """Bound but not listening: connections are refused until the policies are loaded."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        message = f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}"
        raise ActlineError(message, "cannot_listen") from None
    return listener


def _advertised(settings: Settings, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
        if "://" in settings.store:
            with suppress(
                OSError
            ):  # Other machines seldom know a pod's name, but reach its address.
                host = socket.gethostbyname(host)
    return (settings.advertise_url or _url(settings, host, port)).rstrip("/")


def _url(settings: Settings, host: str, port: int) -> str:
    scheme = "https" if settings.ssl_certfile else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _tokens(settings: Settings) -> Tokens | None:
    tokens = resolve_tokens(settings)
    if tokens and not (settings.admin_token and settings.robot_token):
        store = shlex.quote(str(token_file(settings.store).parent))
        log("using generated tokens", print_with=f"actline token --store {store}")
    return tokens


def _prepare_store(settings: Settings, upload: Upload | None, force: bool) -> None:
    with closing(Database(settings.store)) as database:
        database.migrate()
        with suppress(ActlineError):  # A full disk must not keep stored policies from being served.
            ReplicaStore(database).forget_server(socket.gethostname(), settings.advertise_url or "")
        if upload:
            push_at_start(PolicyStore(database, settings.keep_versions), upload, settings, force)


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
