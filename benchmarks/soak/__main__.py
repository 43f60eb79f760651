"""Faults, overload and ingest."""

from benchmarks.serving.report import run_parts
from benchmarks.soak import durability, experience, pressure, sizes

PARTS = {
    "kills": durability.kills,
    "full-disk": durability.full_disk,
    "workers": durability.workers,
    "replicas": durability.replicas,
    "overload": pressure.overload,
    "crowd": pressure.crowd,
    "limits": sizes.limits,
    "growth": sizes.growth,
    "ingest": experience.ingest,
    "false-alarms": experience.false_alarms,
}

run_parts(__doc__, PARTS, seconds=2)
