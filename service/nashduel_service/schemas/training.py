"""The options of training a model."""

from typing import Literal

from pydantic import Field

from nashduel_service.schemas.options import Options, Parameters

Kind = Literal["reward", "preference"]
FEWEST_TOKENS, MOST_TOKENS = 16, 2**15


class TrainOptions(Parameters):
    kind: Kind = Field(
        description="A reward head is Bradley–Terry. A preference head can also learn cycles."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Of the split and the training.")
    test_share: float = Field(
        0, ge=0, lt=1, description="The share of prompts to keep out of training, to test on."
    )
    max_epochs: int = Field(60, ge=8, le=10_000, description="More epochs also take finer steps.")
    learning_rate: float = Field(0.06, gt=0, le=10, description="Adam's, times √dimensions.")
    hidden: int = Field(32, ge=1, le=4096, description="The hidden layer's width.")
    rank: int = Field(8, ge=1, le=1024, description="The terms for the prompt and for cycles.")
    out_of_fold: bool = Field(
        True, description="Judge each training prompt with a head that never saw it."
    )
    encoder_tokens: int = Field(
        256,
        ge=FEWEST_TOKENS,
        le=MOST_TOKENS,
        description="The most that the encoder reads at once.",
    )
    drop_flagged: bool = Options.model_fields["drop_flagged"]  # type: ignore[assignment]
