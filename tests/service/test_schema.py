"""The published schema tells the truth."""

import json
import re

import msgspec
import pytest

from nashduel_service.operations.catalogue import OPERATIONS
from nashduel_service.readers import json_prompts
from nashduel_service.schemas import prompts as schema
from nashduel_service.schemas.results import Failure


def test_the_committed_schema_is_current(nashduel, request):
    committed = json.loads((request.config.rootpath / "openapi.json").read_bytes())
    assert nashduel("openapi").json() == committed, "run `make openapi`"


def test_every_reference_resolves(client):
    document = client.get("/openapi.json")
    names = set(re.findall(r'"#/components/schemas/(\w+)"', document.text))
    assert names == document.json()["components"]["schemas"].keys()


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_examples_work_and_their_answers_fit_the_schema(client, post, name):
    document = client.get("/openapi.json").json()
    content = document["paths"][f"/v1/{name}"]["post"]["requestBody"]["content"]
    operation = OPERATIONS[name]
    for example in content["application/json"]["examples"].values():
        options = dict(example["value"])
        prompts = options.pop("prompts")
        for prompt in prompts:
            schema.Prompt.model_validate(prompt)
        if any("texts" in prompt for prompt in prompts):
            continue  # They need a judge, and are run with one among its tests.
        answer = post(*prompts, {}, to=name, on_error="report", **options)
        *results, failure = answer["results"]
        Failure.model_validate(failure, strict=True)
        for result in results:
            operation.schema.result.model_validate(result, strict=True)
        published = operation.schema.summary.model_json_schema(mode="serialization")
        assert list(answer["summary"]) == published["required"]


def kinds(node):
    """The JSON types that a schema allows, without its bounds and descriptions."""
    if "anyOf" in node:
        return frozenset().union(*map(kinds, node["anyOf"]))
    if "items" in node:
        # The decoder lets null into every list of numbers, and the validator rules on it.
        return frozenset([kinds(node["items"]) - {"null"}])
    return frozenset(node.get("enum") or [node.get("$ref") or node["type"]])


@pytest.mark.parametrize("name", ["Prompt", "Comparison"])
def test_the_decoder_takes_what_the_schema_publishes(name):
    decoded = msgspec.json.schema(getattr(json_prompts, f"_{name}"))["$defs"][name]
    published = getattr(schema, name).model_json_schema()
    assert decoded["required"] == published.get("required", [])
    assert decoded["properties"].keys() == published["properties"].keys()
    for field, node in published["properties"].items():
        assert kinds(decoded["properties"][field]) == kinds(node), field


def test_every_field_is_described(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    fields = ((name, *x) for name, y in schemas.items() for x in y.get("properties", {}).items())
    assert [f"{name}.{field}" for name, field, x in fields if not x.get("description")] == []


def test_an_endpoint_opens_with_its_body_and_no_parameters(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert not any("parameters" in route for path in paths.values() for route in path.values())


def test_the_bare_address_leads_to_the_docs(client):
    assert client.get("/").url.path == "/docs"


def test_the_docs_page_needs_no_other_host(client):
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert links
    assert all(link.startswith("/") and client.get(link).is_success for link in links)


@pytest.mark.parametrize("probe", ["live", "ready"])
def test_health(client, probe):
    assert client.get(f"/health/{probe}").json() == {"status": "ok"}
