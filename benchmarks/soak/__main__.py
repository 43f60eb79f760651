"""Faults, overload and ingest. Exits with 1 if a target is missed."""

import argparse
import resource
import sys

from benchmarks.serving.report import Report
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

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--seconds", type=int, default=3)
args = parser.parse_args()
if unknown := set(args.parts) - PARTS.keys():
    parser.error(f"unknown parts: {', '.join(unknown)}")

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
report = Report(args.rounds, args.seconds)
for part in args.parts or PARTS:
    PARTS[part](report)
sys.exit(f"Missed: {'; '.join(report.missed)}" if report.missed else 0)
