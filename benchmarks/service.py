"""`/v1/analyze` over HTTP beside `service_peer.py`: `python benchmarks/service.py`. Needs wrk.

Each server is one process. nashduel runs as it is deployed: with a key, metrics and its log.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa

from harness import fastest

HERE, BIN = Path(__file__).parent, Path(sys.executable).parent
ARROW = "application/vnd.apache.arrow.stream"
KEY = {"Authorization": "Bearer benchmark"}
PROMPTS, LABELLERS, RESPONSES = 10_000, 5, 8
ROUNDS, WRK_SECONDS = 3, 5


def make_prompts():
    orders = np.random.default_rng(0).random((PROMPTS, LABELLERS, RESPONSES)).argsort()
    names = np.array([f"r{i}" for i in range(RESPONSES)])
    return [{"id": f"p{i}", "rankings": each} for i, each in enumerate(names[orders].tolist())]


def as_json(prompts):
    return json.dumps({"prompts": prompts}, separators=(",", ":")).encode()


def as_arrow(prompts):
    tiers = [[[[name] for name in ranking] for ranking in p["rankings"]] for p in prompts]
    table = pa.table({"id": [prompt["id"] for prompt in prompts], "rankings": tiers})
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue().to_pybytes()


@contextmanager
def serving(command, folder):
    """A client of a server that is ready, and the seconds that it took to be."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    settings = {"NASHDUEL_API_KEYS": "benchmark", "NASHDUEL_CACHE_DIR": str(folder / "cache")}
    started = time.perf_counter()
    with (folder / "log").open("a") as log:
        server = subprocess.Popen(
            [*command, "--port", str(port)], cwd=HERE, env=settings | os.environ, stderr=log
        )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=KEY, timeout=60) as client:
            while not is_ready(client):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            yield client, time.perf_counter() - started, server.pid
    finally:
        server.terminate()
        server.wait()


def is_ready(client):
    with suppress(httpx.TransportError):
        return client.get("/health/ready").is_success
    return False


def settle(pid):
    """Wait until the service has stopped compiling in the background."""

    def ticks():
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))

    before = None
    while before is None or ticks() - before > 5:
        before = ticks()
        time.sleep(1)


def prime(client, pid, prompts, folder):
    """Send the workloads until their optimised programs have replaced the quick ones."""
    (folder / "bodies").write_bytes(b"\n".join(as_json([prompt]) for prompt in prompts[:1000]))
    for _ in range(2):
        for _ in range(3):
            post(client, as_json(prompts))
        for connections in (64, 1):
            load(client, folder / "bodies", connections)
        settle(pid)


def post(client, body, media_type="application/json"):
    headers = {"Content-Type": media_type}
    return client.post("/v1/analyze", content=body, headers=headers).raise_for_status()


def check_equal(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine["id"], mine["responses"]) == (other["id"], other["responses"])
        assert mine["tournament"]["smith_set"] == other["tournament"]["smith_set"]
        assert np.allclose(mine["nash"]["policy"], other["nash"]["policy"], atol=1e-6)
        # Where no estimate exists, the peer returns wherever its iterations stopped.
        if mine["bradley_terry"]["identified"]:
            rewards = mine["bradley_terry"]["rewards"], other["bradley_terry"]["rewards"]
            assert np.allclose(*rewards, atol=1e-3)


def bulk(ours, peer, prompts):
    text, stream = as_json(prompts), as_arrow(prompts)
    expected, peer_time = fastest(lambda: post(peer, text), 10)
    in_json, json_time = fastest(lambda: post(ours, text), 3)
    in_arrow, arrow_time = fastest(lambda: post(ours, stream, ARROW), 3)
    check_equal(in_json.json()["results"], expected.json()["results"])
    assert pa.ipc.open_stream(in_arrow.content).read_all().to_pylist() == in_json.json()["results"]
    for name, seconds, goal in (("JSON", json_time, 30), ("Arrow", arrow_time, 100)):
        times = f"{peer_time * 1e3:,.0f} ms | {seconds * 1e3:,.0f} ms"
        yield f"| 10,000 prompts of 8, {name} | {times} | {peer_time / seconds:.1f}× | {goal}× |"


def load(client, bodies, connections):
    script = HERE / "service.lua"
    options = ["-t1", f"-c{connections}", f"-d{WRK_SECONDS}", "--timeout", "60", "-s", script]
    headers = [f"-H{name}: {value}" for name, value in KEY.items()]
    url = str(client.base_url.join("/v1/analyze"))
    output = subprocess.check_output(["wrk", *options, *headers, url, "--", bodies])
    measured = json.loads(output.splitlines()[-1])
    assert not measured["errors"], output.decode()
    return measured


def small(ours, peer, prompts, folder):
    bodies = [as_json([prompt]) for prompt in prompts[:100]]
    for body in bodies:
        check_equal(post(ours, body).json()["results"], post(peer, body).json()["results"])
    file = folder / "bodies"
    for connections, rounds, goals in ((64, ROUNDS, ("4×", "", "1×")), (1, 1, ("1×", "", ""))):
        runs = [[load(server, file, connections) for server in (peer, ours)] for _ in range(rounds)]
        theirs, mine = (max(side, key=lambda run: run["rate"]) for side in zip(*runs, strict=True))
        work = f"One prompt a request, {connections} at once"
        rates = f"{theirs['rate']:,.0f} | {mine['rate']:,.0f}"
        yield f"| {work}: a second | {rates} | {mine['rate'] / theirs['rate']:.1f}× | {goals[0]} |"
        for name, goal in zip(("p50", "p99"), goals[1:], strict=True):
            times = f"{theirs[name]:.1f} ms | {mine[name]:.1f} ms"
            yield f"| {work}: {name} | {times} | {theirs[name] / mine[name]:.1f}× | {goal} |"


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


def main(folder):
    prompts = make_prompts()
    uvicorn = [BIN / "uvicorn", "service_peer:app", "--no-access-log"]
    with (
        serving([BIN / "nashduel", "serve"], folder) as (ours, start_time, our_pid),
        serving(uvicorn, folder) as (peer, peer_start_time, peer_pid),
    ):
        started = time.perf_counter()
        settle(our_pid)
        warm_time = start_time + peer_start_time + time.perf_counter() - started
        prime(ours, our_pid, prompts, folder)
        print("| Work | Peer | nashduel | Ratio | Goal |\n| --- | ---: | ---: | ---: | ---: |")
        for rows in (bulk(ours, peer, prompts), small(ours, peer, prompts, folder)):
            for row in rows:
                print(row, flush=True)
        print(f"| Ready, from an empty cache | {peer_start_time:.1f} s | {start_time:.1f} s | | |")
        print(f"| Idle warm-up finished | | {warm_time:.0f} s | | 60 s |")
        print(f"| Peak memory | {peak_megabytes(peer_pid)} MB | {peak_megabytes(our_pid)} MB | | |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
