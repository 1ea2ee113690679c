"""The client is true to openapi.json, and light to import."""

import json
import runpy
import subprocess
import sys

from nashduel_service.client import Client
from nashduel_service.client.endpoints import PostPrompts
from nashduel_service.operations.catalogue import OPERATIONS


def test_the_generated_modules_are_current(request):
    generator = runpy.run_path(str(request.config.rootpath / "scripts" / "generate_client.py"))
    for path, text in generator["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make openapi`"


def test_every_endpoint_is_a_method_with_its_published_types(request):
    def model(body):
        return body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]

    paths = json.loads((request.config.rootpath / "openapi.json").read_bytes())["paths"]
    for path in filter(lambda path: path.startswith("/v1/"), paths):
        name, (route,) = path.removeprefix("/v1/"), paths[path].values()
        endpoint = getattr(Client, name.replace("-", "_"), None)
        assert endpoint, f"add a line for {path} to client/__init__.py"
        assert isinstance(endpoint, PostPrompts) == (name in OPERATIONS)
        assert endpoint.answer.__name__ == model(route["responses"]["200"])
        if "requestBody" in route:
            assert endpoint.request.__name__ == model(route["requestBody"])


def test_importing_it_loads_nothing_heavy():
    script = "import sys, nashduel_service.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"jax", "fastapi", "polars", "numpy"}.isdisjoint(loaded)
