"""Bad options and prompts get a 422 that names the field and the remedy."""

import pytest

SPLIT = {"wins": [[0, 60], [40, 0]]}
COPIES = {"responses": ["a", "b", "b"], "rankings": [["a", "b"]]}
TABLE = {"knots": [0, 1], "values": [0, 1]}
MATCHING, NASH_RS = {"objective": "preference_matching"}, {"objective": "nash_rs"}

BAD_OPTIONS = [
    ("nash", {"tau": -1}, "tau", "greater than or equal to 0"),
    ("nash", {"method": "newton"}, "method", "'magnetic'"),
    ("nash", {"method": "magnetic"}, "tau", "above 0"),
    ("nash", {"method": "nash_ema", "max_steps": 100_001}, "max_steps", "100000"),
    ("nash", {"method": "nash_ema", "psi": TABLE}, "psi", "use the method exact"),
    ("nash", {"psi": "sign", "max_steps": 5}, "max_steps", "does not use"),
    ("nash", {"psi": "square"}, "psi", "identity, logit, sign"),
    ("nash", {"psi": TABLE | {"knots": [1, 0]}}, "psi", "exceed the one before"),
    ("nash", {"psi": TABLE | {"values": [0, 1, 2]}}, "psi", "one value for each knot"),
    ("nash", {"psi": TABLE | {"knots": [0, 2]}}, "psi.knots.1", "less than or equal to 1"),
    ("targets", {"beta": 1}, "beta", "preference_matching does not use"),
    ("targets", {"objective": "rlhf", "tau": 0}, "tau", "it takes beta"),
    ("targets", {"objective": "nash", "prior": 1}, "prior", "does not use"),
    ("targets", {"objective": "conditional"}, "alpha", "needs a threshold"),
    ("targets", {"objective": "conditional", "alpha": 2}, "alpha", "from 0 to 1"),
    ("targets", NASH_RS, "objective", "'psi_po'"),
    ("samples", {"count": 100_001}, "count", "100000"),
    ("samples", {"seed": -1}, "seed", "greater than or equal to 0"),
    ("samples", NASH_RS | {"tau": 0}, "tau", "above 0"),
    ("rewards", {}, "objective", "preference_matching, nash_rs, win_rate"),
    ("rewards", {"objective": "win_rate", "tau": 0.1}, "tau", "does not use"),
    ("diversity", {"psi": "sign"}, "psi", "does not use"),
]
BAD_PROMPTS = [
    ("nash", {}, {"rewards": [1, 0]}, None, "no preferences"),
    ("targets", {"objective": "nash"}, {"policy": [1, 0]}, None, "no preferences"),
    ("targets", {}, {"policy": [1, 0]}, None, "reward model's rewards"),
    ("targets", {}, SPLIT | {"rewards": [1]}, "rewards", "1 values for 2"),
    ("targets", {}, SPLIT | {"responses": ["a", "a"]}, "responses[1]", "appears twice"),
    ("targets", {"objective": "conditional", "alpha": 0.1}, SPLIT, "reference", "is missing"),
    ("samples", NASH_RS, SPLIT, "policy", "is missing"),
    ("diversity", {}, SPLIT, "policy", "is missing"),
    ("diversity", {}, {"policy": [1.5, -0.5]}, "policy", "from 0 to 1"),
    ("diversity", {}, {"policy": [0.9, 0.9]}, "policy", "divide it by its sum"),
    ("diversity", {}, {"embeddings": [[1, 0], [0, 1]]}, "policy", "is missing"),
    ("nash", {}, {"embeddings": [[1, 0], [0, 1]]}, None, "no preferences"),
    ("rewards", MATCHING, COPIES | {"policy": [0.6, 0.6, 0.6]}, "policy", "sums to 1.2 "),
    ("rewards", MATCHING, COPIES | {"policy": [0.6] * 4}, "policy", "4 values for 3"),
    ("rewards", NASH_RS, COPIES | {"policy": [0.6, 0.4, 0.4]}, "responses", "each response once"),
    ("diversity", {}, {"counts": [0, 0]}, "counts", "all zero"),
    ("diversity", {}, {"policy": [1], "counts": [1]}, "policy", "not both"),
    ("diversity", {}, {"counts": [1, 1], "embeddings": [[1]]}, "embeddings", "1 rows for 2"),
    ("diversity", {}, {"counts": [1, 1], "embeddings": [[1], [1, 2]]}, "embeddings[1]", "long"),
    ("diversity", {}, {"counts": [1, 1], "embeddings": [[1], [0]]}, "embeddings[1]", "direction"),
    ("rewards", MATCHING, SPLIT, "policy", "is missing"),
    ("rewards", MATCHING, SPLIT | {"policy": [1, 0]}, "policy", "cannot have drawn"),
    ("rewards", MATCHING | {"length_penalty": 1}, SPLIT | {"counts": [1, 1]}, "lengths", "missing"),
    ("rewards", NASH_RS, SPLIT | {"policy_logprobs": [-1, -2]}, "reference", '"exact"'),
    ("rewards", NASH_RS, SPLIT | {"opponents": [1, 1]}, "opponents", "every response"),
    ("rewards", NASH_RS, SPLIT | {"opponents": [0, 0.5]}, "opponents", "0 or 1"),
    ("rewards", {"objective": "win_rate"}, SPLIT | {"opponents": [0, 1]}, "opponents", "nash_rs"),
]


def refusal(client, to, prompts, options):
    response = client.post(f"/v1/{to}", json={"prompts": prompts, **options})
    assert response.status_code == 422, response.text
    return response.json()


@pytest.mark.parametrize(("to", "options", "field", "cause"), BAD_OPTIONS)
def test_a_bad_option(client, to, options, field, cause):
    problem = refusal(client, to, [SPLIT], options)
    assert problem["field"] == field
    assert cause in problem["detail"]


@pytest.mark.parametrize(("to", "options", "prompt", "field", "cause"), BAD_PROMPTS)
def test_a_bad_prompt_fails_the_request_or_itself(client, post, to, options, prompt, field, cause):
    problem = refusal(client, to, [{"id": "bad", **prompt}], options)
    assert (problem["id"], problem["field"]) == ("bad", field)
    assert cause in problem["detail"]
    (reported,) = post(prompt, to=to, on_error="report", **options)["results"]
    assert cause in reported["error"]["message"]


@pytest.mark.parametrize(
    ("prompts", "cause"),
    [
        ([{"responses": ["a" * 8], "rewards": [0]}] * 40, "136,000,000 bytes of draws"),
        ([{"responses": ["a" * 1500], "rewards": [0]}], "bytes of draws"),
    ],
)
def test_too_large_an_answer_is_refused(client, prompts, cause):
    assert cause in refusal(client, "samples", prompts, {"count": 100_000})["detail"]
