"""A chat and embeddings server on loopback that speaks OpenAI's format, and misbehaves to order."""

import json
import math
import re
import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np

BIAS = 1.0
# One of the texts of `chat.PROBE`.
_PROBE = "Lima is the capital of Peru."
_SECTION = re.compile(r"\[(?:Prompt|Response [AB]) (\w+)\]\n(.*?)\n\[End of [\w ]+ \1\]", re.DOTALL)


class Asked(NamedTuple):
    prompt: str
    a: str
    b: str


class Raw(NamedTuple):
    status: int
    body: bytes = b"{}"
    headers: tuple = ()


def first_wins(a, b):
    """The longer text is better, and the first has an advantage."""
    return 1 / (1 + math.exp(len(b) - len(a) - BIAS))


def fairly(a, b):
    return (first_wins(a, b) + 1 - first_wins(b, a)) / 2


def tokens(logprobs):
    top = [{"token": token, "logprob": logprob} for token, logprob in logprobs.items()]
    choice = {"logprobs": {"content": [{**top[0], "top_logprobs": top}]}}
    return Raw(200, json.dumps({"choices": [choice]}).encode())


def says(content, finish_reason="stop", **message):
    """A reply in text, with no log-probabilities."""
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return Raw(200, json.dumps({"choices": [choice]}).encode())


class JudgeServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.asked, self.bodies, self.keys = [], [], set()
        self.behave = lambda asked: None
        """Gives a `Raw` answer in place of the usual one, or None."""
        self.probes, self.addresses = [], set()
        """Probes are not among `asked` and `bodies`, and neither `behave` nor `open` sees them."""
        self.screen = lambda body: None
        """Like `behave`, but it comes first, and sees the body of every call, probes included."""
        self.count = None
        """Gives the `prompt_tokens` of a message."""
        self.open = threading.Event()
        """Calls wait while it is clear."""
        self.open.set()

    def answer(self, body, path):
        if "input" in body:
            self.bodies.append(body)
            return self.behave(None) or _embeddings(body["input"])
        message = body["messages"][0]["content"]
        (self.probes if _PROBE in message else self.bodies).append(body)
        answer = self.screen(body) or self._verdict(message)
        if self.count and answer.status == 200:
            usage = {"usage": {"prompt_tokens": self.count(message)}}
            return Raw(200, json.dumps(json.loads(answer.body) | usage).encode())
        return answer

    def _verdict(self, message):
        if _PROBE in message:
            return tokens({"A": -0.1, "B": -3})
        sections = [text for _, text in _SECTION.findall(message)]
        self.asked.append(asked := Asked(*sections or ["", "", ""]))
        self.open.wait()
        p = first_wins(asked.a[:20], asked.b[:20])
        shares = {"The": 0.5, "A": 0.3 * p, " A": 0.1 * p, "B": 0.4 * (1 - p)}
        return self.behave(asked) or tokens({key: math.log(x) for key, x in shares.items()})


def embedding(text):
    vector = np.random.default_rng(zlib.crc32(text.encode())).normal(size=6)
    return (vector / np.linalg.norm(vector)).tolist()


def _embeddings(texts):
    data = [{"index": index, "embedding": embedding(text)} for index, text in enumerate(texts)]
    return Raw(200, json.dumps({"data": data}).encode())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        self.server.keys.add(self.headers["authorization"])
        self.server.addresses.add((self.path, self.headers["api-key"]))
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, body, headers = self.server.answer(sent, self.path)
        self.send_response(status)
        for header in (*headers, ("content-length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def judge_server(kind=JudgeServer):
    with kind() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.open.set()
            server.shutdown()
