"""mosec with orjson. BATCH is the largest batch in requests; 1 turns batching off."""

import os

import mosec
import numpy as np
import orjson
from engine import load

BATCH = int(os.environ["BATCH"])


class Actor(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.run = load()

    def deserialize(self, data):
        return orjson.loads(data)["obs"]

    def serialize(self, data):
        return orjson.dumps({"actions": data}, option=orjson.OPT_SERIALIZE_NUMPY)

    def forward(self, data):
        obs = np.array(data, np.float32)
        actions = self.run(obs.reshape(-1, obs.shape[-1])).reshape(*obs.shape[:-1], -1)
        return list(actions) if BATCH > 1 else actions


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Actor, max_batch_size=BATCH, max_wait_time=1)
    server.run()
