"""A plain FastAPI route at its quickest: async, orjson, and no pydantic models."""

import numpy as np
import orjson
from engine import Engine
from fastapi import FastAPI, Request, Response

app = FastAPI()
engine = Engine()


@app.post("/act")
async def act(request: Request):
    obs = np.array(orjson.loads(await request.body())["obs"], engine.dtype)
    body = orjson.dumps({"actions": engine.run(obs)}, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")


@app.post("/raw")
async def raw(request: Request):
    return Response(engine.run(np.frombuffer(await request.body(), engine.dtype)).tobytes())
