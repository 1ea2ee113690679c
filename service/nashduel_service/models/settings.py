"""Where embeddings come from. The operator says so, and a model's folder never does."""

from dataclasses import dataclass
from pathlib import Path

from nashduel_service.errors import InputError

KEY_VARIABLE = "NASHDUEL_ENCODER_API_KEY"


@dataclass(frozen=True)
class EncoderSettings:
    """With neither a folder nor an address, the default encoder comes from the model hub."""

    folder: Path | None = None
    """Holds `tokenizer.json` and `model.onnx`, and loads with no call to the hub."""
    url: str | None = None
    """An OpenAI-compatible server, as `http://host/v1`. Its key is in `KEY_VARIABLE`."""
    model: str | None = None
    """The server's name for the encoder; by default the one that the model was trained with."""

    def __post_init__(self) -> None:
        if self.folder and self.url:
            raise InputError("give --encoder-dir or --encoder-url, not both")
        if self.model and not self.url:
            raise InputError("--encoder-model names a model on a server; add --encoder-url")
