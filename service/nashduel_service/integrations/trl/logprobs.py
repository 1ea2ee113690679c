"""Sequence log-probabilities, which TRL does not hand to a reward function.

They come from the trainer's own tokenising and scoring, so the chat template, the temperature, the
end-of-sequence token and the precision are those of its loss.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nashduel_service.errors import InputError
from nashduel_service.integrations.chats import TextOrChat, as_text, has_hidden_thinking

# With these trainer options, a completion may not be one plain continuation of its prompt.
_UNSUPPORTED = ("tools", "environment_factories", "rollout_func")


def thinking_tokens(trainer: Any, completion: TextOrChat, ids: Sequence[int]) -> int:
    """How many of a completion's tokens come before the answer that the judge reads."""
    if not has_hidden_thinking(completion):
        return 0
    if not (answer := as_text(completion, "assistant").strip()):
        return len(ids)

    def text_from(start: int, plain: bool) -> str:
        return str(trainer._tokenizer.decode(ids[start:], skip_special_tokens=plain))

    # Skip special tokens where possible, since a short answer could match inside one.
    plain = answer in text_from(0, True)
    after = bisect_left(range(len(ids)), True, key=lambda at: answer not in text_from(at, plain))
    if not after:
        raise InputError(
            "a completion's answer cannot be told from its thinking, which would then earn a bonus "
            "for surprise; turn thinking off in chat_template_kwargs"
        )
    return after - 1


class Sequences:
    """One process's prompts and completions, padded as the trainer pads them."""

    def __init__(
        self,
        trainer: Any,
        prompts: Sequence[TextOrChat],
        completion_ids: Sequence[Sequence[int]],
        skipped: Sequence[int] = (),
    ) -> None:
        """`skipped` is how many of each completion's first tokens count as context only."""
        import torch

        for name in _UNSUPPORTED:
            if getattr(trainer, name, None):
                raise InputError(
                    f"with {name}, a response's log-probability cannot be computed; "
                    'only objective="win_rate" without tau does without it'
                )
        self._trainer = trainer
        before, seen = self._padded(trainer._tokenize_prompts(list(prompts))[0], "left")
        after, self._real = self._padded(completion_ids, "right")
        self._ids, self._mask = torch.cat([before, after], 1), torch.cat([seen, self._real], 1)
        for row, tokens in enumerate(skipped):
            self._real[row, :tokens] = 0

    def under_policy(self) -> list[float]:
        return self._under(self._trainer.model)

    def under_reference(self) -> list[float]:
        from trl.trainer.utils import use_adapter

        trainer = self._trainer
        if trainer.ref_model is not None:
            return self._under(trainer.ref_model)
        if not trainer.beta:
            raise InputError("with beta=0 TRL has no reference, which this objective needs")
        # With PEFT it is the model without its adapter, or with TRL's copy of the first one.
        model = trainer.accelerator.unwrap_model(trainer.model)
        with use_adapter(model, "ref" if "ref" in model.peft_config else None):
            return self._under(trainer.model)

    def _under(self, model: Any) -> list[float]:
        import torch

        trainer, args = self._trainer, self._trainer.args
        training = trainer.model.training
        batch = args.per_device_train_batch_size if training else args.per_device_eval_batch_size
        with torch.no_grad(), _evaluating(model):
            tokens = trainer._get_per_token_logps_and_entropies(
                model, self._ids, self._mask, self._real.size(1), batch_size=batch
            )[0]
        # Summed on the host, since some accelerators have no float64.
        sums: list[float] = tokens.masked_fill(self._real == 0, 0).cpu().double().sum(1).tolist()
        return sums

    def _padded(self, rows: Sequence[Sequence[int]], side: str) -> tuple[Any, Any]:
        import torch
        from trl.trainer.utils import pad

        trainer = self._trainer
        ids = [torch.tensor(row, dtype=torch.long) for row in rows]
        ones = [torch.ones_like(row) for row in ids]
        padded, mask = (
            pad(tensors, value, side, trainer.pad_to_multiple_of).to(trainer.accelerator.device)
            for tensors, value in ((ids, trainer._tokenizer.pad_token_id), (ones, 0))
        )
        return padded, mask


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Evaluation mode, since `disable_dropout` misses functional dropout, as in attention."""
    training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(training)
