"""How fast experience is stored, what that costs acting, and how often the canary rule errs."""

import http.client
import itertools
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from actline.server.verdict import judge
from actline.store.rollout import CanaryRule
from actline.wire import json, msgpack
from benchmarks.serving import load, models, servers

_ids = itertools.count()


def upload(server, rows: int, seconds: float, rate: float = np.inf, codec=msgpack) -> float:
    """Transitions a second of HalfCheetah's size, each chunk on disk before the next is sent."""
    random = np.random.default_rng(0)
    arrays = {
        name: random.uniform(-1, 1, (rows, *shape)).astype("f4")
        for name, shape in {"obs": [17], "next_obs": [17], "action": [6], "reward": []}.items()
    } | {"terminated": np.zeros(rows, bool), "truncated": np.arange(rows) == rows - 1}
    encode = msgpack.pack if codec is msgpack else json.dumps
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": codec.CONTENT_TYPE}
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    start, sent = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        ids = {"chunk_id": next(_ids), "episode": next(_ids), "robot": "arm", "version": 1}
        connection.request("POST", "/experience", encode(arrays | ids), headers)
        reply = connection.getresponse()
        if (body := reply.read()) and reply.status != 201:
            raise SystemExit(body)
        sent += rows
        time.sleep(max(0, start + sent / rate - time.perf_counter()))
    connection.close()
    return sent / (time.perf_counter() - start)


def ingest(report) -> None:
    os.sched_setaffinity(0, {servers.CLIENT_CORE})
    model = models.actor()
    with servers.actline(model) as server, ThreadPoolExecutor() as pool:
        print("\n### Ingest, in transitions a second\n\n| chunk | msgpack | JSON |\n|--:|--:|--:|")
        for rows in 1, 100, 1000:
            packed, text = (upload(server, rows, report.seconds, codec=c) for c in (msgpack, json))
            print(f"| {rows:,} | {packed:,.0f} | {text:,.0f} |")
        print()
        report.target("thousands a second, in chunks of 1,000", packed / 1e3, ">=", 100)

        for connections in 64, 1:
            act = load.hammer(server, model, load.as_json, 1, connections)

            def beside_uploads(seconds: int, act=act) -> load.Timing:
                uploading = pool.submit(upload, server, 1000, seconds, 20_000)
                timing = act(seconds)
                if uploading.result() < 19_000:
                    raise SystemExit(f"Only {uploading.result():,.0f} transitions a second went in")
                return timing

            contenders = {"actline, alone": act, "actline, 20,000 transitions/s": beside_uploads}
            alone, beside = report.race(f"/act on {connections} connection(s)", contenders).values()
            report.target("p99 beside uploads / alone", beside.p99 / alone.p99, "<=", 2)


def false_alarms(report) -> None:
    """The default rule on returns of Pendulum's shipped policy, split at random into two sides."""
    import gymnasium

    from actline import LocalPolicy

    env, policy, returns = gymnasium.make("Pendulum-v1"), LocalPolicy("models/pendulum.onnx"), []
    for seed in range(500):
        obs, _ = env.reset(seed=seed)
        returns.append(0)
        for _ in range(200):
            obs, reward, *_ = env.step(policy.act(obs))
            returns[-1] += reward
    rule, random, trials = CanaryRule(10, 80, 0.05, "withdraw"), np.random.default_rng(0), 1000
    print(f"\n### The canary rule, on returns of {np.mean(returns):.0f} ± {np.std(returns):.0f}\n")
    print("| canary's share | its true gain | trials | better | worse | undecided |")
    print("|--:|--:|--:|--:|--:|--:|")
    alarms = []
    for share, gain, count in (0.5, 0, trials), (0.1, 0, trials), (0.5, -50, 200), (0.5, 50, 200):
        seen = Counter()
        for _ in range(count):
            is_candidate = random.random(int(140 / share)) < share
            drawn = random.choice(returns, len(is_candidate)) + gain * is_candidate
            seen[judge(rule, is_candidate, drawn).outcome] += 1
        shares = [seen[outcome] / count for outcome in ("better", "worse", "undecided")]
        print(f"| {share} | {gain} | {count:,} | " + " | ".join(f"{s:.1%}" for s in shares) + " |")
        alarms += [sum(shares[:2])] * (gain == 0)
    print()
    report.target("false alarms on equal policies", max(alarms), "<=", rule.alpha)
