import json
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from judge_server import JudgeServer, judge_server
from nashduel_service import backoff
from nashduel_service.api.app import create_app
from nashduel_service.api.openapi import OpenApiBuilder
from nashduel_service.judges.settings import open_judge
from nashduel_service.schemas.settings import JUDGE_KEY_VARIABLE, JudgeSettings, Limits


class Service(TestClient):
    def ask(self, *prompts, to="preferences", **options):
        return self.post(f"/v1/{to}", json={"prompts": prompts, **options})

    def result(self, prompt, **options):
        response = self.ask(prompt, **options)
        assert response.status_code == 200, response.text
        return response.json()["results"][0]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv(JUDGE_KEY_VARIABLE, raising=False)
    monkeypatch.setattr(backoff, "_FIRST_PAUSE", 0.001)
    with judge_server() as server:
        yield server


@pytest.fixture
def app(server, monkeypatch):
    """Makes an application, by default with `server` as its chat judge."""
    # Describing the routes takes most of the time that an application needs to start.
    for step in ("add_operation", "add_whole_operation"):
        monkeypatch.setattr(OpenApiBuilder, step, lambda *_: None)

    def app(limits=None, judge=None, **settings):
        judge = judge or JudgeSettings(url=server.url, name="umpire", **settings)
        return create_app(Limits(**limits or {}), judge=open_judge(judge))

    return app


@pytest.fixture
def serve(app):
    return lambda *arguments, **settings: Service(app(*arguments, **settings))


@pytest.fixture
def start(server):
    """Starts another server, of any kind."""
    with ExitStack() as stack:
        yield lambda kind=JudgeServer: stack.enter_context(judge_server(kind))


@pytest.fixture
def panel_file(tmp_path):
    """Writes a file for `--judges`, from the tables of judges by their names."""

    def write(**judges):
        lines = []
        for name, table in judges.items():
            lines += ["[[judge]]", f'name = "{name}"']
            lines += (f"{key} = {json.dumps(value)}" for key, value in table.items())
        (file := tmp_path / "judges.toml").write_text("\n".join(lines))
        return file

    return write
