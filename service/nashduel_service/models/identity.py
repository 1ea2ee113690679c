"""Opens the encoder that the operator configured, and checks that it is the one a model needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np

from nashduel_service.errors import InputError, UpstreamError, quote
from nashduel_service.models.encoder import Encoder
from nashduel_service.models.local import DEFAULT, LocalEncoder
from nashduel_service.models.server import ServerEncoder
from nashduel_service.schemas.settings import ENCODER_KEY_VARIABLE, EncoderSettings
from nashduel_service.schemas.training import FEWEST_TOKENS, MOST_TOKENS

# The least cosine between two probe embeddings of one encoder, across precisions and hardware.
_SAME = 0.999


class Identity(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An encoder as a model's folder names it. Nothing here is used as an address or a path."""

    source: Literal["local", "server"]
    name: str
    tokens: Annotated[int, msgspec.Meta(ge=FEWEST_TOKENS, le=MOST_TOKENS)]
    probe: list[float]
    full_pipeline: bool = False
    """Whether a folder's prefix, lower-casing or layers were applied, besides its pooling."""

    @classmethod
    def of(cls, encoder: Encoder[Any]) -> Self:
        probe = encoder.probe.astype(float).round(6).tolist()
        if isinstance(encoder, LocalEncoder):
            return cls("local", encoder.name, encoder.tokens, probe, encoder.full_pipeline)
        return cls("server", encoder.name, encoder.tokens, probe)

    def open(self, settings: EncoderSettings) -> Encoder[Any]:
        trained = f"was trained with the encoder {quote(self.name.partition('@')[0])}"
        if self.source == "server" and not settings.url:
            raise InputError(f"{trained} on a server; give its address with --encoder-url")
        if self.source == "local" and settings.url:
            raise InputError(f"{trained} in ONNX, not on a server; remove --encoder-url")
        if self.source == "local" and not settings.folder and self.name != DEFAULT:
            raise InputError(f"{trained} from a folder; give that folder with --encoder-dir")
        encoder = (
            open_encoder(settings, self.tokens, self.name)
            if settings.url
            else LocalEncoder(settings.folder, self.tokens, self.full_pipeline)
        )
        if len(encoder.probe) != len(self.probe) or not np.dot(encoder.probe, self.probe) > _SAME:
            raise InputError(
                f"{trained}, and the one that is configured gives other embeddings; "
                "configure that encoder, or train again"
            )
        return encoder


def open_encoder(settings: EncoderSettings, tokens: int, name: str = "") -> Encoder[Any]:
    """`name` is for a server, where the settings give none."""
    if not settings.url:
        return LocalEncoder(settings.folder, tokens)
    with as_input_error():
        return ServerEncoder(settings.url, settings.model or name, tokens)


@contextmanager
def as_input_error() -> Iterator[None]:
    """Report a server's failure as bad input, since the user configured that server."""
    try:
        yield
    except UpstreamError as error:
        raise InputError(
            f"the embeddings server gave {error.explained}; check --encoder-url, --encoder-model "
            f"and {ENCODER_KEY_VARIABLE}"
        ) from None
