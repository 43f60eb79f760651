"""Every interface beside its floor and its best peer: `python -m benchmarks.interfaces`."""

import os

from benchmarks.interfaces import acting, commands, experience, open_loop, pushes
from benchmarks.serving.report import run_parts
from benchmarks.serving.servers import CLIENT_CORE

os.sched_setaffinity(0, {CLIENT_CORE})
run_parts(
    __doc__,
    {
        "encodings": acting.encodings,
        "clients": acting.clients,
        "robots": open_loop.robots,
        "pushes": pushes.pushes,
        "experience": experience.experience,
        "commands": commands.commands,
    },
    seconds=1,
)
