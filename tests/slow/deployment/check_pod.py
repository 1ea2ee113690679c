"""The chart's own pod, run as it is specified: `make check-chart`."""

import json
import os
import signal
import sys
import time
from base64 import b64decode
from pathlib import Path

import httpx
import pytest

from client_jobs import ranked_prompts
from nashduel_service.client import Client, ServiceError
from slow.deployment.cluster import Release
from slow.deployment.pod import Container, service_pid
from slow.deployment.programs import eventually

IMAGE = Path(sys.prefix) / "image"
PARADOX = {"rankings": [["a", "b", "c"], ["b", "c", "a"], ["c", "a", "b"]]}


@pytest.fixture(scope="module")
def release(cluster):
    assert os.geteuid() == 0, "only root can become the pod's user"
    release = Release(cluster)
    release.deploy()
    return release


@pytest.fixture(scope="module")
def container(release, tmp_path_factory):
    return Container(release, IMAGE, tmp_path_factory.mktemp("pod"))


@pytest.fixture(scope="module")
def sandbox(container):
    with container.started() as sandbox:
        yield sandbox


@pytest.fixture
def key(release):
    return b64decode(release.secret("nashduel")["api-keys"]).decode().split()[0]


def admitted(url, key):
    try:
        return Client(url, key).analyze([PARADOX])
    except ServiceError as error:
        if error.status != 401:
            raise
        return None


def test_it_runs_without_privileges_and_can_write_only_to_its_volume(container, sandbox):
    lines = Path(f"/proc/{service_pid(sandbox)}/status").read_text().splitlines()
    status = {name: values for name, *values in map(str.split, lines)}
    assert set(status["Uid:"]) == {"10001"}
    assert int(status["CapEff:"][0], 16) == int(status["CapBnd:"][0], 16) == 0
    for folder in ("$HOME", "/", "/etc/nashduel", IMAGE):
        assert container.execute(f"mkdir -p {folder}/new").returncode
    assert container.execute("mkdir /tmp/new").returncode == 0


def test_probes_and_metrics_need_no_key(container, sandbox):
    probes = map(container.probe_url, ("startup", "readiness", "liveness"))
    for url in (*probes, f"{container.url}/metrics"):
        assert httpx.get(url, trust_env=False).status_code == 200


def test_the_installed_key_is_required(container, sandbox, key):
    assert not admitted(container.url, "")
    assert not admitted(container.url, "wrong")
    (result,) = admitted(container.url, key)["results"]
    assert result["nash"]["policy"] == pytest.approx([1 / 3] * 3)
    assert key not in container.log.read_text()


def test_compiled_kernels_are_kept_in_the_volume(container, sandbox):
    assert container.execute('ls -d "$NASHDUEL_CACHE_DIR"').stdout


def test_a_rotated_secret_takes_effect(release, container, sandbox, key):
    release.deploy(auth={"keys": ["next"]})
    container.sync_volumes()
    eventually(lambda: admitted(container.url, "next"))
    assert not admitted(container.url, key)


def test_sigterm_lets_a_request_finish_within_the_grace_period(container, sandbox, key):
    def busy():
        metrics = httpx.get(f"{container.url}/metrics", trust_env=False).text
        return "nashduel_requests_in_flight 0.0" not in metrics

    def slow_body():
        """Its end follows the signal, however quickly the service solves."""
        yield b'{"prompts": '
        eventually(busy)
        os.kill(service_pid(sandbox), signal.SIGTERM)
        time.sleep(2)  # until the port has closed
        yield json.dumps(ranked_prompts(10, responses=[40])).encode() + b"}"

    url, headers = f"{container.url}/v1/tournaments", {"Authorization": f"Bearer {key}"}
    answer = httpx.post(url, content=slow_body(), headers=headers, timeout=60, trust_env=False)
    assert answer.json()["summary"]["prompts"] == 10
    assert sandbox.wait(container.pod["terminationGracePeriodSeconds"]) == 0
