"""The win rate against fixed references, as a reward function for OpenRLHF.

--reward.remote_url examples/openrlhf_reward.py --data.label_key label

OpenRLHF passes the prompt inside its chat template, so each row's label is JSON with the plain one:
    {"prompt": prompt, "references": [reference, ...]}
"""

import json
import os

from nashduel_service.client import Client
from nashduel_service.integrations.fixed_reference import FixedReferenceReward, Sample, response_in

SPECIAL_TOKENS = ["<|im_end|>", "<|eot_id|>", "<|endoftext|>", "</s>"]  # those of your tokenizer

reward = FixedReferenceReward(Client(os.environ["NASHDUEL_URL"]))


def reward_func(queries, prompts, labels):
    rewards = reward.many(
        Sample(label["prompt"], response_in(query, prompt, SPECIAL_TOKENS), label["references"])
        for query, prompt, label in zip(queries, prompts, map(json.loads, labels), strict=True)
    )
    # OpenRLHF sends one query a call, and puts what comes back in a list itself.
    value = rewards[0] if len(rewards) == 1 else rewards
    return {"rewards": value, "scores": value, "extra_logs": {}}
