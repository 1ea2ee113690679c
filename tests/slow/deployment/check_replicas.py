"""Two replicas behind nginx, watched by Prometheus: `make check-replicas`."""

import asyncio
import grp
import json
import os
import pwd
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from client_jobs import assert_same, ranked_prompts
from nashduel_service.client import AsyncClient, Client
from slow.deployment.cluster import CHART
from slow.deployment.programs import ROOT, eventually, running, wait_until_ready

KEY = "check"
PROXY, PROMETHEUS = "127.0.0.1:8000", "127.0.0.1:9090"
SURVIVOR, VICTIM = 8001, 8002
PROMPTS = ranked_prompts(20_000, responses=[3, 4, 6, 8])

# The proxy neither retries nor remembers a failure, so all the recovery is the client's. It keeps
# its default limit of 1 MB on a body.
NGINX = f"""
daemon off; master_process off; pid nginx.pid;
user {pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name};
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
    upstream replicas {{
        server 127.0.0.1:{SURVIVOR} max_fails=0;
        server 127.0.0.1:{VICTIM} max_fails=0;
    }}
    server {{
        listen {PROXY};
        location / {{ proxy_pass http://replicas; proxy_next_upstream off; }}
    }}
}}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("replicas")


@contextmanager
def serving(command, url, log, **options):
    with running(command, log, **options) as process:
        wait_until_ready(url, process, log)
        yield process


def replica(port, folder):
    settings = {"HOST": "127.0.0.1", "PORT": port, "API_KEYS": KEY, "CACHE_DIR": folder / "cache"}
    settings |= {"WARM_OPERATIONS": "analyze", "WARM_RESPONSES": 8}
    environment = os.environ | {f"NASHDUEL_{name}": str(value) for name, value in settings.items()}
    command = [Path(sys.executable).with_name("nashduel"), "serve"]
    ready = f"http://127.0.0.1:{port}/health/ready"
    return serving(command, ready, folder / f"{port}.log", env=environment)


def prometheus(folder):
    targets = [{"targets": [f"127.0.0.1:{port}" for port in (SURVIVOR, VICTIM)]}]
    job = {"job_name": "nashduel", "scrape_interval": "1s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    command = ["prometheus", f"--web.listen-address={PROMETHEUS}"]
    return serving(command, f"http://{PROMETHEUS}/-/ready", folder / "prometheus.log", cwd=folder)


def nginx(folder):
    (folder / "nginx.conf").write_text(NGINX)
    command = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    return serving(command, f"http://{PROXY}/health/ready", folder / "nginx.log")


@pytest.fixture(scope="module")
def expected(folder):
    """What the replica that stays up answers to one plain request."""
    with ExitStack() as stack:
        for program in (replica(SURVIVOR, folder), prometheus(folder), nginx(folder)):
            stack.enter_context(program)
        with httpx.Client(headers={"authorization": f"Bearer {KEY}"}, trust_env=False) as http:
            url = f"http://127.0.0.1:{SURVIVOR}/v1/analyze"
            yield http.post(url, json={"prompts": PROMPTS}, timeout=120).raise_for_status().json()


def blocking():
    return Client(f"http://{PROXY}", KEY, batch_size=500).analyze(PROMPTS)


def awaited():
    return asyncio.run(AsyncClient(f"http://{PROXY}", KEY, batch_size=500).analyze(PROMPTS))


def holds_a_request(port):
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    return "nashduel_bytes_in_flight 0.0" not in metrics


@pytest.mark.parametrize("job", [blocking, awaited])
def test_killing_a_busy_replica_loses_nothing(folder, expected, job, caplog):
    with replica(VICTIM, folder) as victim, ThreadPoolExecutor() as threads:
        answer = threads.submit(job)
        eventually(lambda: holds_a_request(VICTIM))
        victim.kill()
        assert_same(answer.result(), expected)
    assert "502 Bad Gateway" in caplog.text


def test_a_job_gets_under_the_proxys_own_limit(folder, expected):
    assert_same(Client(f"http://{PROXY}", KEY).analyze(PROMPTS), expected)
    assert '" 413 ' in (folder / "access.log").read_text()


def test_every_query_of_the_dashboard_and_the_adapter_finds_data(expected):
    def finds_data(query):
        for variable, value in {"$namespace": ".*", "$job": ".*", "$__rate_interval": "5m"}.items():
            query = query.replace(variable, value)
        url = f"http://{PROMETHEUS}/api/v1/query"
        found = httpx.get(url, params={"query": query}, trust_env=False).raise_for_status()
        return found.json()["data"]["result"]

    panels = json.loads((CHART / "dashboard.json").read_bytes())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    (rule,) = yaml.safe_load((ROOT / "deploy/prometheus-adapter.yaml").read_bytes())["rules"][
        "custom"
    ]
    parts = {"Series": rule["seriesQuery"].partition("{")[0], "GroupBy": "instance"}
    parts["LabelMatchers"] = 'job="nashduel"'
    queries.append(re.sub(r"<<\.(\w+)>>", lambda part: parts[part[1]], rule["metricsQuery"]))
    eventually(lambda: finds_data(queries[0]))
    assert [query for query in queries if not finds_data(query)] == []
