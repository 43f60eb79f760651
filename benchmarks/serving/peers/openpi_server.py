"""The least that speaks openpi's protocol, on the libraries that openpi uses plus uvloop."""

import sys

import uvloop
from engine import load
from openpi_client import msgpack_numpy
from websockets.asyncio.server import serve

run = load()


async def talk(socket):
    packer = msgpack_numpy.Packer()
    await socket.send(packer.pack({}))
    async for message in socket:
        obs = msgpack_numpy.unpackb(message)["obs"]
        await socket.send(packer.pack({"actions": run(obs.reshape(-1, obs.shape[-1]))}))


async def main(port):
    async with serve(talk, "127.0.0.1", port, compression=None, max_size=None) as server:
        await server.serve_forever()


uvloop.run(main(int(sys.argv[1])))
