"""Outside programs: running them, and waiting for them."""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[3]


def require_loopback_alone():
    """Pods listen on every address and ports are fixed, so the checks need their own network."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "run this through its make target, which unshares the network"


@contextmanager
def running(command, log, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def eventually(attempt, seconds=120):
    """The first true value of `attempt()`."""
    deadline = time.monotonic() + seconds
    while not (value := attempt()):
        assert time.monotonic() < deadline, f"{attempt} was not true within {seconds} s"
        time.sleep(0.2)
    return value


def wait_until_ready(url, process, log):
    def ready():
        assert process.poll() is None, log.read_text()
        try:
            return httpx.get(url, trust_env=False).is_success
        except httpx.TransportError:
            return False

    eventually(ready, 300)
