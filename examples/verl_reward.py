"""The win rate against fixed references, as a reward function for verl.

reward.custom_reward_function.path=examples/verl_reward.py

verl does not pass the prompt, so each row of the data set repeats it:
    "reward_model": {"ground_truth": [reference, ...]}, "extra_info": {"prompt": prompt}
"""

import os

from nashduel_service.client import Client
from nashduel_service.integrations.fixed_reference import FixedReferenceReward

reward = FixedReferenceReward(Client(os.environ["NASHDUEL_URL"]))


def compute_score(data_source, solution_str, ground_truth, extra_info, **_):
    return {"score": reward(extra_info["prompt"], solution_str, ground_truth)}
