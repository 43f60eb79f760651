"""Real PostgreSQL and nginx servers, and a link to one that can be cut."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.server import eventually


def program(name):
    """The program's path. Without it the test is skipped, except in CI, which installs it."""
    folders = [
        os.environ["PATH"],
        "/usr/sbin",
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
    ]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    return (pytest.fail if os.getenv("CI") else pytest.skip)(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def accepts(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._binaries = Path(program("pg_ctl")).parent
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._folder = Path(tempfile.mkdtemp(prefix="actline-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=actline", "--encoding=UTF8")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, database):
        return f"postgresql://actline:db-secret@127.0.0.1:{self.port}/{database}"

    def close(self):
        with suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self._folder)

    def _run(self, name, *args):
        command = [self._binaries / name, *args, f"--pgdata={self._folder / 'data'}"]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, capture_output=True)


class Nginx:
    """A balancer set up as docs/operations.md says."""

    def __init__(self, folder, ports):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        servers = "".join(f"server 127.0.0.1:{port} fail_timeout=1s;" for port in ports)
        temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {"".join(f"{kind}_temp_path {kind};" for kind in temporary)}
                upstream actline {{ {servers} keepalive 64; }}
                server {{
                    listen 127.0.0.1:{self.port};
                    location / {{
                        proxy_pass http://actline;
                        proxy_http_version 1.1;
                        proxy_set_header Connection "";
                        proxy_next_upstream error http_503 non_idempotent;
                    }}
                }}
            }}""")
        command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]
        self._process = subprocess.Popen(command)
        eventually(lambda: accepts(self.port))

    def close(self):
        self._process.terminate()
        self._process.wait()


class Link:
    """Forwards a loopback port. While it is down, bytes are held, as on a dead network."""

    def __init__(self, target):
        self.up = threading.Event()
        self.up.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[target], daemon=True).start()

    def close(self):
        self.up.set()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self, target):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.socket()
                self._sockets += ends
                if ends[1].connect_ex(("127.0.0.1", target)):
                    ends[0].close()
                    continue
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._forward, args=pair, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self.up.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
