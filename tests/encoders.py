"""Tiny encoders that need no download: one in ONNX, and one behind a server like TEI."""

import json
import string
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from tokenizers import Tokenizer

DIMENSIONS = 6
_FLOAT, _INT64 = 1, 7


def _message(*fields):
    """Protocol buffers from (number, value), which spares the tests the package `onnx`."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(field(*pair) for pair in fields)


def _network(table):
    """Each token's state is the sine of the sum so far, so that order and padding both show."""

    def tensor(name, array, kind):
        sizes = ((1, size) for size in array.shape)
        return 5, _message(*sizes, (2, kind), (8, name), (9, array.tobytes()))

    def node(operator, output, *inputs):
        return 1, _message(*((1, name) for name in inputs), (2, output), (4, operator))

    def value(name, kind):
        return _message((1, name), (2, _message((1, _message((1, kind))))))

    graph = _message(
        node("Gather", "tokens", "table", "input_ids"),
        node("CumSum", "sums", "tokens", "axis"),
        node("Sin", "states", "sums"),
        (2, "tiny"),
        tensor("table", table, _FLOAT),
        tensor("axis", np.array(1), _INT64),
        (11, value("input_ids", _INT64)),
        (12, value("states", _FLOAT)),
    )
    return _message((1, 8), (7, graph), (8, _message((2, 17))))


def write_encoder(folder, variant=1):
    """One token a letter. Like the default encoder's, its tokenizer asks to truncate."""
    letters = string.ascii_letters + string.digits + string.punctuation
    words = ["[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {w: i for i, w in enumerate(words)}}
    tokenizer = {
        "version": "1.0",
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": model,
    }
    folder.mkdir()
    Tokenizer.from_str(json.dumps(tokenizer)).save(folder / "tokenizer.json")
    table = np.sin(variant * np.arange(len(words) * DIMENSIONS) ** 2.0).astype(np.float32)
    (folder / "model.onnx").write_bytes(_network(table.reshape(-1, DIMENSIONS)))
    return folder


class _Embeddings(BaseHTTPRequestHandler):
    """At worst one token a byte, cut in silence. Answers come out of order, as they may."""

    def do_POST(self):
        server, size = self.server, int(self.headers["content-length"])
        body = json.loads(self.rfile.read(size))
        server.calls.append((self.path, self.headers["authorization"], body))
        texts = body["input"]
        status = 413 if size > 2_000_000 or len(texts) > 32 or "" in texts else 200
        data = [{"index": i, "embedding": self.embed(text)} for i, text in enumerate(texts)]
        answer = json.dumps({"data": server.spoil(data[::-1])}).encode()
        self.send_response(server.statuses.pop() if server.statuses else status)
        self.send_header("retry-after", "0")
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def embed(self, text):
        codes = np.cumsum(list(text.encode()[: self.server.tokens - 2]))
        angles = np.outer(codes, np.arange(1, DIMENSIONS + 1) * self.server.variant)
        return (3 * np.sin(angles).sum(axis=0)).tolist()

    def log_message(self, *_):
        pass


@contextmanager
def embeddings_server(tokens=256):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Embeddings) as server:
        server.tokens, server.variant, server.calls, server.statuses = tokens, 1, [], []
        server.spoil = lambda data: data
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def near_twins(window):
    """Pairs of long texts that truncation, or a careless mean of windows, would make the same."""
    filler, first, second = "so it goes " * window, "p " * window, "q " * window
    return {
        "the end": (f"{filler}yes", f"{filler}no"),
        "the middle": (f"{filler}yes {filler}", f"{filler}not {filler}"),
        "the start": (f"yes {filler}", f"not {filler}"),
        "the order": (first + second, second + first),
        "the repeats": (first * 2, first * 3),
        "one long word": ("x" * 5 * window + "a", "x" * 5 * window + "b"),
        "wide characters": ("好" * 2 * window + " a", "好" * 2 * window + " b"),
        "nothing": ("", "a"),
    }
