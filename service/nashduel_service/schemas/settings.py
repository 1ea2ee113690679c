"""What an operator chooses: the service's settings and limits, the judge and the encoder.

Each field is declared here alone. The command line makes it a flag and a variable, so that `port`
is `--port` and `NASHDUEL_PORT`, with the field's docstring as its help. Building one of these
classes reads no variable, so a service's environment cannot change what a Python call does.
"""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from nashduel_service.errors import InputError
from nashduel_service.limits import MAX_RESPONSES

# Keys have no flags, because other users of a machine can see a command's arguments.
API_KEYS_VARIABLE = "NASHDUEL_API_KEYS"
JUDGE_KEY_VARIABLE = "NASHDUEL_JUDGE_API_KEY"
ENCODER_KEY_VARIABLE = "NASHDUEL_ENCODER_API_KEY"
JUDGE_CACHE_BYTES = 64 * 2**20
MAX_JUDGE_CONCURRENCY, MAX_JUDGE_TIMEOUT = 1024, 3600

JudgeApi = Literal["chat", "vllm", "sglang", "tei", "rerank"]
JudgeMode = Literal["auto", "logprobs", "text"]


@dataclass(frozen=True)
class Flag:
    """What the command line needs to know beyond a field's name, type, default and docstring."""

    name: str | None = None
    """In place of the field's name, with the prefix that its class has on the command line."""
    _: KW_ONLY
    min: float | None = None
    max: float | None = None
    help: str | None = None
    once: bool = False
    """Refuse the flag if it is repeated, rather than keep its last value."""


_Positive = Annotated[int, Flag(min=1)]


@dataclass(frozen=True)
class ServiceSettings:
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Flag(min=0, max=65535)] = 8000
    """The port to listen on."""
    api_keys_file: Path | None = None
    """Bearer keys, one a line; changes take effect."""
    allow_unauthenticated: bool = False
    """Listen beyond loopback without a key."""
    warm_operations: str = "analyze,rewards"
    """Compiled before readiness; comma-separated."""
    warm_responses: Annotated[int, Flag(min=0, max=MAX_RESPONSES)] = 0
    """They are compiled for prompts up to this size; 0 for none."""
    idle_warm_responses: Annotated[int, Flag(min=0, max=128)] = 128
    """Once ready, every operation is compiled up to this size, between requests; 0 for none."""
    log_level: Literal["info", "warning", "error"] = "info"
    """`info` logs each request."""
    judge_cache_bytes: Annotated[int, Flag(min=0)] = JUDGE_CACHE_BYTES
    """The memory for the judge's verdicts; 0 for none."""


@dataclass(frozen=True)
class Limits:
    """The limits on requests. Files have none but `MAX_RESPONSES`."""

    body_bytes: _Positive = 64 * 2**20
    """Of a request. Arrow must also fit once it is decompressed."""
    prompts: _Positive = 100_000
    """In a request."""
    prompt_values: _Positive = 5_000_000
    """The names, numbers and lists of one prompt."""
    matrix_cells: _Positive = 32_000_000
    """The square of each prompt's responses, summed over a request. Steps and draws multiply it."""
    ranked_pairs: _Positive = 500_000_000
    """The pairs within each ranking or list of scores, summed over a request."""
    drawn_bytes: _Positive = 128 * 2**20
    """The draws of a request, each at the length of its prompt's longest name and 26 more."""
    judge_calls: _Positive = 4096
    """Of a request: one for each pair and order with a chat judge, or each text with a model."""
    text_length: _Positive = 100_000
    """The characters of a prompt's text, or of a response's."""
    request_timeout: Annotated[float, Flag("request_timeout", min=0.001)] = 60.0
    """The seconds from a request's headers to its answer."""
    bytes_in_flight: _Positive = 512 * 2**20
    """The bodies and answers held at once. More get status 429."""
    working_bytes: _Positive = 1536 * 2**20
    """The bytes in flight and the estimated memory of large work. More work waits."""
    judge_calls_in_flight: _Positive = 16_384
    """The judge's calls that are waiting or running. More get status 429."""
    queued_requests: _Positive = 1024
    """The requests waiting in each lane but the large one. More get status 429."""
    queued_large_requests: _Positive = 32
    """The large requests waiting. More get status 429."""
    large_requests: _Positive = 2
    """The large requests computed at once."""


@dataclass(frozen=True)
class EncoderSettings:
    """Where embeddings come from: by default the model hub. A model's folder never decides it."""

    folder: Annotated[Path | None, Flag("encoder_dir")] = None
    """A folder with tokenizer.json and model.onnx, in place of the hub's encoder."""
    url: str | None = None
    """An embeddings server, as http://host/v1. Its key is NASHDUEL_ENCODER_API_KEY."""
    model: str | None = None
    """That server's name for the encoder; by default the one that the model was trained with."""

    def __post_init__(self) -> None:
        if self.folder and self.url:
            raise InputError("give --encoder-dir or --encoder-url, not both")
        if self.model and not self.url:
            raise InputError("--encoder-model names a model on a server; add --encoder-url")


@dataclass(frozen=True)
class JudgeSettings:
    """A trained model, a server or a panel. No request or file of prompts can change it."""

    folder: Annotated[Path | None, Flag("model")] = None
    """A folder from `nashduel train`."""
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    url: Annotated[str | None, Flag(once=True)] = None
    """A chat server, as http://host/v1, or a reward model's. Its key is NASHDUEL_JUDGE_API_KEY."""
    name: Annotated[str | None, Flag("judge_model")] = None
    """Its name for the model."""
    key_file: Annotated[Path | None, Flag("judge_api_key_file")] = None
    """Holds its key, in place of that variable."""
    template: Path | None = None
    """Its message, with {prompt}, {a} and {b}; for a reward model, {prompt} and {response}."""
    api: JudgeApi = "chat"
    """Its protocol. All but `chat` serve a reward model."""
    mode: JudgeMode = "auto"
    """How a chat judge's verdict is read. `auto` takes log-probabilities if it can."""
    extra_body: str | None = None
    """More fields for each call, as a JSON object."""
    concurrency: Annotated[int, Flag(min=1, max=MAX_JUDGE_CONCURRENCY)] = 16
    """The calls that it gets at once."""
    timeout: Annotated[float | None, Flag(min=0.001, max=MAX_JUDGE_TIMEOUT)] = None
    """The seconds for each attempt: by default 15, or 120 for a verdict in text."""
    retries: Annotated[int, Flag(min=0)] = 3
    """Of each call."""
    panel: Annotated[Path | None, Flag("judges")] = None
    """A TOML file that lists a panel of judges, in place of one."""

    def __post_init__(self) -> None:
        if self.folder and self.url:
            raise InputError("give --model or --judge-url, not both")
        if self.panel and (self.folder or self.url):
            raise InputError("--judges lists every judge; remove --model and --judge-url")
        if self.url and self.api == "chat" and not self.name:
            raise InputError("--judge-url needs --judge-model, the server's name for the model")
        chosen = self.name, self.key_file, self.template, self.extra_body
        if not self.url and (any(chosen) or (self.api, self.mode) != ("chat", "auto")):
            remedy = "set them in the file of --judges" if self.panel else "add --judge-url"
            raise InputError(f"the --judge options are for a server; {remedy}")
        if self.mode != "auto" and self.api != "chat":
            raise InputError("--judge-mode is for a chat judge; a reward model gives scores")
        if self.template and self.api == "rerank":
            raise InputError("a rerank server formats its input itself; remove --judge-template")
