"""The floor under any server on asyncio: it reads a request, and sends its last bytes back."""

import asyncio
import sys

import uvloop

REPLY = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\n"


class Echo(asyncio.Protocol):
    missing = 0

    def connection_made(self, transport):
        self.write = transport.write

    def data_received(self, data):
        if not self.missing:
            head = data[: data.index(b"\r\n\r\n") + 4]
            length = head.partition(b"Content-Length: ")[2].partition(b"\r")[0]
            self.missing = len(head) + int(length or 0)
        self.missing -= len(data)
        if not self.missing:
            self.write(REPLY + data[-4:].rjust(4))


async def main(port):
    server = await asyncio.get_running_loop().create_server(Echo, "127.0.0.1", port, backlog=8192)
    await server.serve_forever()


uvloop.run(main(int(sys.argv[1])))
