"""actline beside mosec, Triton and FastAPI: `python -m benchmarks.serving`."""

import os

from benchmarks.serving import behaviour, comparisons
from benchmarks.serving.report import run_parts
from benchmarks.serving.servers import CLIENT_CORE

PARTS = {
    "fleet": comparisons.fleet,
    "latency": comparisons.latency,
    "bulk": comparisons.bulk,
    "export": comparisons.exported,
    "clients": comparisons.clients,
    "footprint": behaviour.footprint,
    "swaps": behaviour.swaps,
    "swap-latency": behaviour.swap_latency,
    "neighbour": behaviour.neighbour,
}

os.sched_setaffinity(0, {CLIENT_CORE})
run_parts(__doc__, PARTS, seconds=2)
