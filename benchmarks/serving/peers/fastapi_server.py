"""A plain FastAPI route at its quickest: async, orjson, and no pydantic models."""

import numpy as np
import orjson
from engine import load
from fastapi import FastAPI, Request, Response

app = FastAPI()
run = load()


@app.post("/act")
async def act(request: Request):
    obs = np.array(orjson.loads(await request.body())["obs"], np.float32)
    body = orjson.dumps({"actions": run(np.atleast_2d(obs))}, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")
