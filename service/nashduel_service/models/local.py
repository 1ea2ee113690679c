"""A sentence encoder in ONNX, from a folder or the model hub. It needs the extra `text`."""

import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from nashduel_service.engine.threads import cores
from nashduel_service.errors import InputError, shorten
from nashduel_service.models.encoder import Encoder, Vectors
from nashduel_service.models.sentence_transformers import max_tokens, pooling_only, read_steps
from nashduel_service.ragged import Ints, equal_segments, lengths_of
from nashduel_service.schemas.training import FEWEST_TOKENS

_REPOSITORY, _REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
DEFAULT = f"{_REPOSITORY}@{_REVISION}"
_TOKENIZER, _NETWORKS = "tokenizer.json", ("onnx/model.onnx", "model.onnx")
# The activations of larger batches no longer fit the cache, and each token takes longer.
_TOKENS_A_BATCH = 256
# WordPiece reads a longer word as one unknown token, whatever its letters.
_LONG_WORD = re.compile(r"(\w{100})(?=\w)")


class LocalEncoder(Encoder[tuple[int, ...]]):
    def __init__(self, folder: Path | None, tokens: int, full_pipeline: bool | None = None) -> None:
        """A saved model gives `tokens` and `full_pipeline` as they were when it was trained.

        For a new one, the folder decides on the steps, and may lower `tokens`.
        """
        try:
            import onnxruntime  # type: ignore[import-untyped]
            import tokenizers  # noqa: F401
        except ImportError:
            raise _needs_extra() from None

        name = folder.resolve().name if folder else DEFAULT
        folder = folder or _download()
        network = next(filter(Path.is_file, map(folder.joinpath, _NETWORKS)), None)
        if network is None or not (folder / _TOKENIZER).is_file():
            message = f"is not an encoder; it must hold {_TOKENIZER} and {' or '.join(_NETWORKS)}"
            raise InputError(message, str(folder))
        options = onnxruntime.SessionOptions()
        # Each core takes batches of its own. Sharing one would make them wait at every layer.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._tokenizer = _open_tokenizer(folder / _TOKENIZER)
            self._session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
            self._steps = (pooling_only if full_pipeline is False else read_steps)(folder)
            self.full_pipeline = self._steps != pooling_only(folder)
            if full_pipeline is None:
                tokens = int(min(tokens, max_tokens(folder)))
            self._before, self._after = self._special_tokens()
            [self._prefix] = self._tokenise([self._steps.prefix.rstrip()])
            if tokens < max(FEWEST_TOKENS, 2 * len(self._prefix)):
                raise ValueError("that leaves too few for a text")
            # A window that is too long for the network fails here, and not in mid-run.
            self._run(np.zeros((1, tokens), np.int64))
            super().__init__(name, tokens)
        except Exception as error:  # neither library's errors have a narrower base
            message = f"cannot be used as an encoder of {tokens} tokens: {shorten(str(error), 300)}"
            raise InputError(message, str(folder)) from None

    def _special_tokens(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """What the tokenizer puts around a text, such as [CLS] and [SEP]."""
        [bare], [framed] = self._tokenise(["a"]), self._tokenise(["a"], framed=True)
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]

    def _tokenise(self, texts: Sequence[str], framed: bool = False) -> list[tuple[int, ...]]:
        if self._steps.lower_case:
            texts = [text.lower() for text in texts]
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=framed)
        return [tuple(encoding.ids) for encoding in encodings]

    def _cut(self, texts: Sequence[str]) -> list[list[tuple[int, ...]]]:
        """Every window starts with the prefix. The first is tokenised together with it."""
        prefix, skip = self._steps.prefix, len(self._prefix)
        step = self.tokens - len(self._before) - len(self._after) - skip
        prefixed = [text and prefix + _LONG_WORD.sub(r"\1 ", text) for text in texts]
        return [
            [ids[:skip] + ids[start : start + step] for start in range(skip, len(ids), step)]
            for ids in self._tokenise(prefixed)
        ]

    def _embed_windows(self, windows: Sequence[tuple[int, ...]]) -> Iterator[tuple[Ints, Vectors]]:
        """A batch holds windows of one length, so padding cannot cost time or change a result."""
        lengths = lengths_of(windows)
        order = lengths.argsort(kind="stable")
        batches: list[Ints] = []
        for alike in equal_segments(lengths[order]).slices():
            step = max(1, _TOKENS_A_BATCH // int(lengths[order[alike.start]]))
            batches += np.split(order[alike], range(step, alike.stop - alike.start, step))

        def embed(places: Ints) -> tuple[Ints, Vectors]:
            ids = [(*self._before, *windows[place], *self._after) for place in places]
            return places, self._run(np.array(ids, np.int64))

        pool = ThreadPoolExecutor(cores(), thread_name_prefix="nashduel-encoder")
        try:
            # The longest go first, so that the cores finish together.
            yield from pool.map(embed, reversed(batches))
        finally:
            pool.shutdown(cancel_futures=True)

    def _run(self, ids: Ints) -> Vectors:
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        inputs = {wanted.name: known[wanted.name] for wanted in self._session.get_inputs()}
        states = self._session.run(None, inputs)[0]
        pooled: Vectors = states[:, self._steps.pooled_tokens, :].mean(axis=1, dtype=np.float32)
        for layer in self._steps.layers:
            pooled = layer(pooled)
        return pooled


def _open_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    # The file may ask for truncation, and the default one's does, at 128 tokens.
    whole = json.loads(path.read_bytes()) | {"truncation": None, "padding": None}
    tokenizer = Tokenizer.from_str(json.dumps(whole))
    # Versions before 1, which transformers needs, have no such step.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _download() -> Path:
    """The revision is a commit, so files that are already in the hub's cache cost no call."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise _needs_extra() from None

    try:
        hf_hub_download(_REPOSITORY, _NETWORKS[0], revision=_REVISION)
        return Path(hf_hub_download(_REPOSITORY, _TOKENIZER, revision=_REVISION)).parent
    except Exception as error:  # of the hub, its HTTP library or the disk
        raise InputError(
            f"the encoder {_REPOSITORY} cannot be downloaded ({type(error).__name__}); "
            "put a copy in a folder and give --encoder-dir, or give --encoder-url"
        ) from None


def _needs_extra() -> InputError:
    return InputError(
        "embedding texts here needs the extra `text`: pip install '.[text]' in a clone, "
        "or give an embeddings server with --encoder-url"
    )
