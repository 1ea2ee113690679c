"""A PyTorch language model of a few thousand weights, which knows only a few answers."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.utils.logging import disable_progress_bar

from slow.drinks import ANSWERS, END, PROMPTS, REFERENCE, WORDS

disable_progress_bar()


def build(folder, shares=(REFERENCE, 1 - REFERENCE), answers=ANSWERS):
    """Teach a new model the answers, so well that it says nothing else, and save it."""
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, END))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END)
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0)
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=len(WORDS), num_hidden_layers=1, **sizes, **ends)
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 200)
    for _ in range(200):
        optimiser.zero_grad()
        (-answer_logprobs(model, tokenizer, answers) @ torch.tensor(shares)).sum().backward()
        optimiser.step()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def logprob(model, tokenizer, prompt, completion_ids, temperature=1.0):
    """One sequence by itself, with no padding and none of TRL's code."""
    start = tokenizer.encode(prompt)
    logits = model(torch.tensor([start + completion_ids])).logits[0, len(start) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(logits)), completion_ids].sum()


def answer_logprobs(model, tokenizer, answers=ANSWERS):
    """By prompt and answer."""
    encoded = [tokenizer.encode(f"{answer} {END}") for answer in answers]
    each = [logprob(model, tokenizer, prompt, ids) for prompt in PROMPTS for ids in encoded]
    return torch.stack(each).reshape(len(PROMPTS), len(answers))
