"""Keys, limits, request ids, metrics and logs, and a real server's start and stop."""

import json
import logging
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from nashduel_service.api.app import create_app
from nashduel_service.api.keys import Keys
from nashduel_service.api.logs import JsonFormatter
from nashduel_service.api.readiness import Readiness
from nashduel_service.engine.engine import shared_engine
from nashduel_service.engine.settings import EngineSettings
from nashduel_service.operations.catalogue import OPERATIONS
from nashduel_service.schemas.settings import Limits
from servers import metric, serving, wait_for

BODY = {"prompts": [{"id": "private-id", "rankings": [["private-a", "private-b"]]}]}
HEAD = "POST /v1/tournaments HTTP/1.1\r\nHost: test\r\n"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def client_whose_solver_is(solve, monkeypatch, **limits):
    monkeypatch.setitem(OPERATIONS, "nash", replace(OPERATIONS["nash"], solve=solve))
    return TestClient(create_app(Limits(**limits)))


def test_only_probes_and_documentation_need_no_key():
    client = TestClient(create_app(keys=Keys(["old", " new", ""])))
    for path in ("/health/live", "/health/ready", "/metrics", "/docs", "/openapi.json"):
        assert client.get(path).status_code == 200
    for headers in (
        {},
        bearer(""),
        bearer("ol"),
        bearer("old,new"),
        {"Authorization": "Basic old"},
    ):
        for path in ("/v1/info", "/v1/analyze", "/nothing"):
            refused = client.get(path, headers=headers)
            assert (refused.json()["status"], refused.headers["www-authenticate"]) == (
                401,
                "Bearer",
            )
    for headers in (bearer("old"), {"Authorization": "bearer new"}):
        assert client.get("/v1/info", headers=headers).status_code == 200


def test_a_file_of_keys_is_followed_and_never_opens_the_door(save, monkeypatch):
    monkeypatch.setattr("nashduel_service.api.keys._REREAD_SECONDS", 0)
    file = save("first\r\n\n")
    keys = Keys(["given"], file)

    def admitted():
        return [key for key in (b"given", b"first", b"next", b"") if keys.accept(b"Bearer " + key)]

    assert admitted() == [b"given", b"first"]
    file.write_text("next")
    assert admitted() == [b"given", b"next"]
    file.unlink()
    assert admitted() == [b"given", b"next"]
    file.write_text("")
    assert admitted() == [b"given"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_it_will_not_listen_beyond_loopback_without_a_key(nashduel, monkeypatch, host):
    monkeypatch.setenv("NASHDUEL_API_KEYS", " ,")
    ran = nashduel("serve", "--host", host)
    assert ran.status == 2
    assert "without a key" in ran.err


def test_it_will_not_start_with_an_empty_or_missing_file_of_keys(nashduel, save):
    assert "no key" in nashduel("serve", "--api-keys-file", save("\n")).err
    assert "cannot be read" in nashduel("serve", "--api-keys-file", save("").with_name("no")).err


def test_a_request_id_is_echoed_only_if_it_is_safe(client):
    def echo(offered):
        return client.get("/nothing", headers={"X-Request-ID": offered}).headers["x-request-id"]

    assert echo("job-7/step:2") == "job-7/step:2"
    assert {len(echo(offered)) for offered in ("", "a b", '"}', "<i>", "x" * 129, b"\xe9")} == {32}


def test_readiness_waits_for_the_kernels_and_ends_with_a_stop():
    engine = shared_engine(EngineSettings(serving=True))
    readiness = Readiness(["tournaments"], 8, engine=engine)
    client = TestClient(create_app(readiness=readiness, engine=engine))
    waiting = client.get("/health/ready")
    assert (waiting.status_code, waiting.headers["retry-after"]) == (503, "1")
    readiness.warm_up()
    assert client.get("/health/ready").status_code == 200
    before = engine.programs.compilations
    for count in (1, 100, 3000):
        client.post("/v1/tournaments", json={"prompts": BODY["prompts"] * count}).raise_for_status()
    assert engine.programs.compilations == before
    readiness.stop()
    assert client.get("/health/ready").status_code == 503


def test_a_busy_service_says_when_to_retry_and_a_slow_request_ends(monkeypatch):
    started, released = threading.Event(), threading.Event()

    def stall(*_):
        started.set()
        released.wait(60)

    client = client_whose_solver_is(stall, monkeypatch, request_timeout=1)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(client.post, "/v1/nash", json=BODY)
        assert started.wait(60)
        waiting = client.post("/v1/nash", json=BODY)
    released.set()
    assert (waiting.status_code, waiting.headers["retry-after"]) == (429, "1")
    assert slow.result().json()["status"] == 504
    assert metric(client, "bytes_in_flight") == metric(client, "queued_requests") == 0


def test_a_failure_is_logged_without_its_message(monkeypatch, caplog):
    def fail(*_):
        raise KeyError(BODY)

    response = client_whose_solver_is(fail, monkeypatch).post("/v1/nash", json=BODY)
    assert response.json()["status"] == 500
    (record,) = (record for record in caplog.records if record.levelno == logging.ERROR)
    line = JsonFormatter().format(record)
    entry = json.loads(line)
    assert entry["request_id"] == response.headers["x-request-id"]
    assert (entry["error"]["type"], entry["error"]["traceback"][-1][-4:]) == ("KeyError", "fail")
    assert "private" not in line + response.text


def test_metrics_count_requests_prompts_and_batches():
    client = TestClient(create_app())
    client.post("/v1/tournaments", json={"prompts": BODY["prompts"] * 3})
    client.post("/v1/tournaments", json={})
    client.get("/private-path")
    assert metric(client, "requests_total", endpoint="/v1/tournaments", status="200") == 1
    assert metric(client, "request_duration_seconds_count", endpoint="/v1/tournaments") == 2
    assert metric(client, "prompts_total", operation="tournaments") == 3
    assert metric(client, "batch_requests_sum", lane="small") == 1
    assert metric(client, "compilations_total") == shared_engine().programs.compilations
    assert "private" not in client.get("/metrics").text


def test_a_real_server_from_start_to_sigterm():
    body = json.dumps(BODY)
    allowed = f"{HEAD}Authorization: Bearer private-key\r\nContent-Length: {len(body)}\r\n\r\n"
    with serving(api_keys="private-key", warm_responses=0) as server:

        def connect(text):
            connection = socket.create_connection(server.address, timeout=120)
            connection.sendall(text.encode())
            return connection

        def status(connection):
            with connection:
                return int(connection.recv(2**16).split()[1])

        # Neither waits for the body.
        assert status(connect(f"{HEAD}Content-Length: 10\r\n\r\n")) == 401
        assert status(connect(allowed.replace(f": {len(body)}", f": {2**30}"))) == 413
        assert status(connect(f"{HEAD}X-Long: {'x' * 2**16}")) == 400
        # A caller who reads only after writing, and asks to close, still learns why.
        assert (
            status(
                connect(f"{HEAD}Connection: close\r\nContent-Length: {2**24}\r\n\r\n" + " " * 2**24)
            )
            == 401
        )
        server.client.get("/private-path?private=1", headers=bearer("private-wrong"))

        leaving = connect(allowed + body[:5])
        wait_for(lambda: metric(server.client, "requests_in_flight") == 1)
        leaving.close()
        wait_for(lambda: metric(server.client, "requests_total", status="499") == 1)

        accepted = connect(allowed + body[:5])
        wait_for(lambda: metric(server.client, "requests_in_flight") == 1)
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: "Waiting for connections" in server.log.read_text())
        accepted.sendall(body[5:].encode())
        assert status(accepted) == 200
        assert server.process.wait(120) == 0

        requests = [entry for entry in server.entries() if entry["message"] == "request"]
        assert [entry["status"] for entry in requests] == [401, 413, 401, 401, 499, 200]
        assert "private" not in server.log.read_text()
