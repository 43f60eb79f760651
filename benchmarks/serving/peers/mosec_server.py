"""mosec with orjson, or with raw rows if RAW is set. BATCH is the largest batch in requests."""

import os

import mosec
import numpy as np
import orjson
from engine import Engine

BATCH = int(os.environ["BATCH"])


class Actor(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.engine = Engine()

    def deserialize(self, data):
        return orjson.loads(data)["obs"]

    def serialize(self, data):
        return orjson.dumps({"actions": data}, option=orjson.OPT_SERIALIZE_NUMPY)

    def forward(self, data):
        actions = self.engine.run(np.asarray(data, self.engine.dtype))
        return list(actions.reshape(len(data), -1)) if BATCH > 1 else actions


class RawActor(Actor):
    def deserialize(self, data):
        return np.frombuffer(data, self.engine.dtype)

    def serialize(self, data):
        return data.tobytes()


if __name__ == "__main__":
    server = mosec.Server()
    worker = RawActor if os.environ["RAW"] else Actor
    server.append_worker(worker, max_batch_size=BATCH, max_wait_time=1)
    server.run()
