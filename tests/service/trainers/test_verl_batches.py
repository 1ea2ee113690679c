"""The parts of the verl adapter that need no verl. `make check-verl` runs it under verl itself."""

import pytest

from nashduel_service.client import InputError
from nashduel_service.integrations.groups.rollouts import Rollout
from nashduel_service.integrations.verl.reward import reward_from, rollout_of, sessions_of


def test_shuffled_rows_are_gathered_by_prompt_and_by_rollout():
    keys = ["q_10_0", "p_x_1_10", "q_2_0", "p_x_0_0", "p_x_1_9"]
    assert sessions_of(keys) == [[[3], [4, 1]], [[2], [0]]]


def test_an_agents_last_output_is_judged_and_all_its_outputs_count_in_the_logprobs():
    outputs = [Rollout("q", "let me look", 3, -1.0), Rollout("q", "tea", 2, -0.5)]
    assert rollout_of(outputs) == Rollout("q", "tea", 5, -1.5, None)


def test_the_configuration_needs_a_service_and_an_objective():
    reward = reward_from({"url": "http://127.0.0.1:1", "objective": "nash_rs", "tau": 0.2})
    assert (reward.client.url, reward.tau) == ("http://127.0.0.1:1", 0.2)
    with pytest.raises(InputError, match=r"give \+nashduel.objective"):
        reward_from({"objective": "nash_rs"})
