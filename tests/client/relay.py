"""A network between client and server that a test can stall or cut."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, server_port):
        self.replies_flow = threading.Event()
        self.replies_flow.set()
        self.connections = 0
        self.down = False
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._pumps = [], []
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def cut(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self.replies_flow.set()
        self.cut()
        for pump in self._pumps:
            pump.join()
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.down:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client, server]
                self.connections += 1
                for ends in (client, server, None), (server, client, self.replies_flow):
                    self._pumps.append(threading.Thread(target=_pump, args=ends))
                    self._pumps[-1].start()


def _pump(source, sink, gate):
    with suppress(OSError):
        while data := source.recv(65536):
            if gate:
                gate.wait()
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
