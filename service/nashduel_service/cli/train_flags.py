"""The flags that choose an encoder: `EncoderSettings(encoder_dir, encoder_url, encoder_model)`."""

from pathlib import Path
from typing import Annotated, Any

from nashduel_service.cli.shared import setting
from nashduel_service.models.settings import KEY_VARIABLE


def _encoder(name: str, description: str) -> Any:
    return setting(f"ENCODER_{name}", description, rich_help_panel="Encoder")


EncoderDir = Annotated[
    Path | None,
    _encoder("DIR", "A folder with tokenizer.json and model.onnx, in place of the hub's encoder."),
]
EncoderUrl = Annotated[
    str | None,
    _encoder("URL", f"An embeddings server, as http://host/v1. Its key is {KEY_VARIABLE}."),
]
EncoderModel = Annotated[str | None, _encoder("MODEL", "That server's name for the encoder.")]
