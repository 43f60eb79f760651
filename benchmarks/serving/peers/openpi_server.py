"""The least that speaks openpi's protocol, on the libraries that openpi uses plus uvloop."""

import sys

import uvloop
from engine import Engine
from openpi_client import msgpack_numpy
from websockets.asyncio.server import serve


async def talk(socket):
    engine, packer = Engine(), msgpack_numpy.Packer()
    await socket.send(packer.pack({}))
    async for message in socket:
        actions = engine.run_named(msgpack_numpy.unpackb(message))
        await socket.send(packer.pack({"actions": actions}))


async def main(port):
    async with serve(talk, "127.0.0.1", port, compression=None, max_size=None) as server:
        await server.serve_forever()


uvloop.run(main(int(sys.argv[1])))
