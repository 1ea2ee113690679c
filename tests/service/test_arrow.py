"""Arrow gets the answers and the refusals that JSON gets."""

import io
import json
import struct

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

from nashduel_service.api.app import create_app
from nashduel_service.errors import InputError
from nashduel_service.readers.arrow_limits import measure
from nashduel_service.readers.chunks import arrow_chunks
from nashduel_service.schemas.settings import Limits
from servers import ARROW, to_stream

VOTE = {"a": "x", "b": "y", "winner": "a"}
PROMPTS = [
    {"id": "paradox", "rankings": [[[name] for name in order] for order in ("abc", "bca", "cab")]},
    {"id": "tie", "responses": ["c", "b", "a", "é"], "rankings": [[["a"], ["b", "c"]], []]},
    {"comparisons": [VOTE | {"weight": 3.0}, VOTE | {"winner": "tie"}, VOTE | {"winner": "b"}]},
    {"responses": ["tea", "coffee"], "wins": [[0, 51], [49, 0]], "reference": [0.1, 0.9]},
    {"probabilities": [[0.5, 0.8, None], [0.3, 0.5, 0.1], [None, 0.9, 0.5]]},
    {"scores": [[5, 3, None], [2, 4, 4]]},
]
BAD_PROMPTS = [
    {},
    {"rankings": [[["a"]]], "wins": [[0]]},
    {"rankings": []},
    {"rankings": [[["a"]], [["a"], ["b", "a"]]]},
    {"responses": ["a", "a"], "rankings": [[["a"]]]},
    {"responses": ["x"], "comparisons": [VOTE]},
    {"comparisons": [VOTE, VOTE | {"winner": "x"}]},
    {"comparisons": [VOTE, VOTE | {"weight": -1.0}]},
    {"wins": [[0, 1], [2]]},
    {"wins": [[0, None], [1, 0]]},
    {"probabilities": [[0.5, 1.2], [0, 0.5]]},
    {"wins": [[0]], "reference": [0.0]},
]


def table_of(prompts):
    return pa.Table.from_struct_array(pa.array(prompts))


def send(client, body, to="analyze", **options):
    content = body if isinstance(body, bytes) else to_stream(body)
    return client.post(f"/v1/{to}", content=content, headers=ARROW, params=options)


def read(response):
    assert response.headers["content-type"] == ARROW["Content-Type"], response.text
    table = pa.ipc.open_stream(response.content).read_all()
    return {"results": table.to_pylist(), "summary": json.loads(table.schema.metadata[b"summary"])}


def refusal(client, body, status=422, **options):
    response = send(client, body, **options)
    assert response.status_code == status, response.text
    return response.json()


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("rows_a_batch", [None, 2])
def test_every_form_gets_the_answer_of_json(client, post, compression, rows_a_batch):
    stream = to_stream(table_of(PROMPTS), compression, rows_a_batch)
    options = {"tau": 0.5, "unranked": "last"}
    assert read(send(client, stream, **options)) == post(*PROMPTS, **options)


def test_polars_views_and_categories_are_names(client, post):
    frame = pl.DataFrame(table_of(PROMPTS)).cast({"responses": pl.List(pl.Categorical)})
    stream = io.BytesIO()
    frame.write_ipc_stream(stream, compression="zstd")
    assert read(send(client, stream.getvalue())) == post(*PROMPTS)


def test_integers_are_names_and_fixed_lists_are_lists(client, post):
    prompt = {"id": 7, "responses": [3, 4], "wins": [[0, 2], [1, 0]]}
    wins = pa.list_(pa.list_(pa.uint8(), 2), 2)
    schema = pa.schema({"id": pa.int8(), "responses": pa.list_(pa.int64()), "wins": wins})
    assert read(send(client, pa.Table.from_pylist([prompt], schema))) == post(prompt)


def test_rankings_without_ties_need_no_tiers(client, post):
    prompt = {"rankings": [["a", "b", "c"], [], ["c", "a"]]}
    assert read(send(client, table_of([prompt]))) == post(prompt)


def test_accept_chooses_the_format_of_the_answer(client, post):
    headers = ARROW | {"Accept": "application/json"}
    as_json = client.post("/v1/analyze", content=to_stream(table_of(PROMPTS)), headers=headers)
    headers = {"Accept": ARROW["Content-Type"]}
    as_arrow = client.post("/v1/analyze", json={"prompts": PROMPTS}, headers=headers)
    assert as_json.json() == read(as_arrow) == post(*PROMPTS)


@pytest.mark.parametrize(
    ("accept", "for_json", "for_arrow"),
    [
        ("{arrow};q=0", "json", "json"),
        ("{arrow}; Q=0.000, */*", "json", "json"),
        ("{arrow};q=0.2, {json};q=0.9", "json", "json"),
        ("{json};q=0, {arrow};q=0", "json", "json"),
        ("{json};q=0.5, application/*", "arrow", "arrow"),
        ("*/*, {arrow}, {json}", "arrow", "arrow"),
        ("text/html, */*;q=.8", "json", "arrow"),
        ("text/html", "json", "arrow"),
    ],
)
def test_accept_is_read_with_its_qualities(client, accept, for_json, for_arrow):
    kinds = {"json": "application/json", "arrow": ARROW["Content-Type"]}
    headers, stream = {"Accept": accept.format(**kinds)}, to_stream(table_of(PROMPTS))
    answer = client.post("/v1/analyze", json={"prompts": PROMPTS}, headers=headers)
    assert answer.headers["content-type"] == kinds[for_json]
    answer = client.post("/v1/analyze", content=stream, headers=headers | ARROW)
    assert answer.headers["content-type"] == kinds[for_arrow]


def test_no_rows_get_no_results(client, post):
    assert read(send(client, table_of(PROMPTS).schema.empty_table())) == post()


@pytest.mark.parametrize("bad", BAD_PROMPTS)
def test_a_bad_prompt_gets_the_refusal_of_json(client, bad):
    prompts = [*PROMPTS, {"id": "bad", **bad}]
    expected = client.post("/v1/analyze", json={"prompts": prompts}).json()
    assert refusal(client, table_of(prompts)) == expected


def test_errors_are_reported_in_their_rows(client, post):
    prompts = [*BAD_PROMPTS[:6], *PROMPTS, *BAD_PROMPTS[6:]]
    expected = post(*prompts, on_error="report")["results"]
    found = read(send(client, table_of(prompts), on_error="report"))["results"]
    for row, result in zip(found, expected, strict=True):
        assert row == dict.fromkeys(row) | result


@pytest.mark.parametrize(
    ("prompt", "field", "cause"),
    [
        ({"rankings": [[["a"]], [["b"], [None]]]}, "rankings[1]", "null"),
        ({"rankings": [[["a"], None]]}, "rankings[0]", "null"),
        ({"rankings": [None]}, "rankings[0]", "null"),
        ({"comparisons": [VOTE, None]}, "comparisons[1]", "null"),
        ({"comparisons": [None]}, "comparisons[0]", "null"),
        ({"comparisons": [VOTE | {"b": None}]}, "comparisons[0].b", "null"),
        ({"comparisons": [VOTE | {"weight": np.inf}]}, "comparisons[0].weight", "finite"),
        ({"scores": [[1.0], [np.nan]]}, "scores[1]", "finite"),
        ({"wins": [None]}, "wins[0]", "null"),
        ({"rankings": [["a", None]]}, "rankings[0]", "null"),
        ({"rankings": ["a", "b"]}, "rankings", "a list of rankings"),
        ({"comparisons": [VOTE | {"wieght": 1}]}, "comparisons", "perhaps weight"),
        ({"wins": [[True]]}, "wins", "numbers"),
        ({"id": 1.5, "wins": [[0]]}, "id", "text or an integer"),
        ({"ranking": [[["a"]]]}, "ranking", "unknown column"),
    ],
)
def test_nulls_and_wrong_types_are_located(client, prompt, field, cause):
    problem = refusal(client, table_of([prompt]))
    assert problem["field"] == field
    assert cause in problem["detail"]


@pytest.mark.parametrize("option", [{"tau": -1}, {"tau": "NaN"}, {"tau": [1, 2]}, {"heat": 1}])
def test_a_bad_option_in_the_query_is_named(client, option):
    assert [refusal(client, table_of(PROMPTS), **option)["field"]] == list(option)


def test_a_stream_is_measured_before_it_is_decompressed():
    client = TestClient(create_app(Limits(body_bytes=2**16, prompts=1000)))
    zeros = pa.table({"reference": [np.zeros(2**14)]})
    assert "decompressed" in refusal(client, to_stream(zeros, "zstd"), 413)["detail"]
    assert "1,001 prompts" in refusal(client, pa.table({"id": pa.nulls(1001)}))["detail"]
    nothing = pa.Array.from_buffers(pa.null(), 2**30, [None])
    refusal(
        client, pa.table({"reference": pa.LargeListArray.from_arrays([0, 2**30], nothing)}), 413
    )

    text = b"x" * 1000
    coded = pa.DictionaryArray.from_arrays(np.zeros(1000, np.int8), [text.decode()])
    views = pa.py_buffer(struct.pack("<i4sii", len(text), text, 0, 0) * 1000)
    viewed = pa.Array.from_buffers(pa.string_view(), 1000, [None, views, pa.py_buffer(text)])
    for ids in (coded, viewed):
        assert "bytes of text" in refusal(client, pa.table({"id": ids}))["detail"]


def test_what_is_not_one_whole_stream_is_refused(client):
    stream, file = to_stream(table_of(PROMPTS)), io.BytesIO()
    pl.DataFrame(table_of(PROMPTS)).write_ipc(file)
    for body in (b"", b"{}", stream[:20], stream[:-20], stream * 2, stream[-8:], file.getvalue()):
        assert "Arrow IPC stream" in refusal(client, body)["detail"]


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_damaged_stream_is_read_or_refused(compression):
    frame = pl.DataFrame(table_of(PROMPTS)).cast({"responses": pl.List(pl.Categorical)})
    whole = to_stream(frame.to_arrow(compat_level=pl.CompatLevel.newest()), compression)
    random, refused = np.random.default_rng(0), 0
    for _ in range(500):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        try:
            if measure(damaged.tobytes()).size < 2**20:
                for read in arrow_chunks(damaged.tobytes(), Limits()).reads:
                    read()
        except InputError:
            refused += 1
    assert 0 < refused < 500
