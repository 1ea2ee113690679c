"""`calls_per_response`: which pairs are asked, and what the fit makes of them."""

from collections import Counter

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from judge_server import Raw, fairly, first_wins, tokens
from nashduel_service.schemas.pairing import ordered_pairs

TEXTS = [letter * (1 + place % 4) for place, letter in enumerate("abcdefgh")]
FULL = np.array([[fairly(a, b) for b in TEXTS] for a in TEXTS])


def asked_matrix(pairs, n):
    asked = np.zeros((n, n), int)
    np.add.at(asked, tuple(np.array(pairs).T), 1)
    return asked


@pytest.mark.parametrize("budget", [1, 1.5, 2, 4, 7, None])
def test_pairs_are_linked_balanced_and_within_the_budget(budget):
    for n in (*range(2, 20), 64, 128):
        asked = asked_matrix(ordered_pairs(n, 0, budget), n)
        assert asked.sum() == min(int((budget or n) * n), n * (n - 1))
        assert (asked.max(), asked.trace(), connected_components(asked)[0]) == (1, 0, 1)
        assert np.abs(asked.sum(axis=0) - asked.sum(axis=1)).max() == (budget == 1.5 and n > 2)
        # No pair is asked twice while another has not been asked.
        assert np.ptp((asked + asked.T)[~np.eye(n, dtype=bool)]) <= 1


@pytest.mark.parametrize("budget", [1, 2, 4, None])
def test_with_opponents_each_pair_has_one_of_each_side(budget):
    for members, opponents in [(1, 1), (8, 1), (1, 5), (4, 4), (16, 3), (3, 7)]:
        n = members + opponents
        asked = asked_matrix(ordered_pairs(members, opponents, budget), n)
        first, second = asked[:members, members:].sum(), asked[members:, :members].sum()
        assert first + second == asked.sum() == min((budget or n) * n, 2 * members * opponents)
        assert (asked.max(), connected_components(asked)[0]) == (1, 1)
        assert min(first, second) >= asked.sum() / 3


def test_a_quarter_of_the_calls_give_the_full_matrix_of_a_consistent_judge(serve, server):
    service, group = serve(), {"texts": [*TEXTS, TEXTS[0]]}
    result = service.result(group, calls_per_response=2)
    assert len({frozenset(asked[1:]) for asked in server.asked}) == len(server.asked) == 16
    assert Counter(x.a for x in server.asked) == Counter(x.b for x in server.asked)
    np.testing.assert_allclose(np.array(result["probabilities"])[:8, :8], FULL, atol=0.01)
    assert result["probabilities"][8] == result["probabilities"][0]
    assert result["coverage"] == pytest.approx(16 / 28)
    assert result["order_bias"] == pytest.approx(2 * first_wins("a", "b") - 1, abs=0.02)

    shuffled = service.result({"texts": TEXTS[::-1]}, to="nash", calls_per_response=2)
    assert (shuffled["coverage"], len(server.asked)) == (pytest.approx(16 / 28), 16)


def test_a_budget_that_covers_every_pair_changes_nothing(serve, server):
    service, group = serve(), {"texts": TEXTS[:4]}
    assert service.result(group, calls_per_response=4) == service.result(group)


def test_a_judge_that_always_says_the_first_teaches_nothing(serve, server):
    server.behave = lambda _: tokens({"A": 0.0})
    group = {"texts": [*TEXTS, TEXTS[0], TEXTS[0]]}
    result = serve().result(group, to="rewards", objective="win_rate", calls_per_response=2)
    assert set(result["rewards"]) == {0.5}
    assert result["order_bias"] > 0.99


def test_all_calls_go_out_at_once_and_the_budget_is_what_the_limit_counts(serve, server):
    service = serve({"judge_calls": 16})
    assert "calls_per_response" in service.ask({"texts": TEXTS}).json()["detail"]
    assert service.ask({"texts": TEXTS}, calls_per_response=2.2).status_code == 422
    server.open.clear()
    server.screen = lambda _: server.open.set() if len(server.bodies) == 16 else None
    assert service.ask({"texts": TEXTS}, calls_per_response=2).is_success


def test_a_group_of_128_works_under_the_default_limits(serve, server):
    texts = [f"{number:03}".ljust(3 + number % 5) for number in range(128)]
    options = {"to": "rewards", "objective": "win_rate", "calls_per_response": 4}
    rewards = serve().result({"texts": texts}, **options)["rewards"]
    assert len(server.asked) == 512
    expected = [np.mean([fairly(a, b) for b in texts]) for a in texts]
    assert rewards == pytest.approx(expected, abs=0.005)


def test_opponents_share_the_budget(serve, server):
    prompt = {"texts": TEXTS, "opponents": [0] * 5 + [1] * 3}
    p = np.array(serve().result(prompt, calls_per_response=2)["probabilities"])
    assert [(x.a in TEXTS[5:]) + (x.b in TEXTS[5:]) for x in server.asked] == [1] * 16
    np.testing.assert_allclose(p[:5, 5:], FULL[:5, 5:], atol=0.01)


@pytest.mark.parametrize(("budget", "compared"), [(1, 7 + 6), (3, 18)])
def test_a_refused_text_ranks_last_and_the_rest_stay_linked(serve, server, budget, compared):
    server.behave = lambda asked: Raw(400) if TEXTS[3] in asked else None
    options = {"to": "rewards", "objective": "win_rate", "calls_per_response": budget}
    result = serve().result({"texts": TEXTS}, **options)
    assert result["refused"] == ["3"]
    expected = (np.delete(np.delete(FULL, 3, 0), 3, 1).sum(axis=1) + 1) / 8
    assert np.delete(result["rewards"], 3) == pytest.approx(expected, abs=0.02)
    assert sum(TEXTS[3] not in x and x.a != x.b for x in server.asked) <= compared


def test_a_fit_does_not_hide_that_verdicts_are_missing(serve, server):
    service, options = serve(retries=0), {"to": "rewards", "objective": "win_rate"}

    def rewards(prompt, **more):
        return service.result(prompt, calls_per_response=2, **options, **more)["rewards"]

    assert None not in rewards({"texts": TEXTS}, min_verdicts=4)
    assert rewards({"texts": TEXTS}, min_verdicts=5) == [None] * 8
    server.behave = lambda asked: Raw(500) if "lost" in asked else None
    assert rewards({"texts": [*TEXTS[1:], "lost"]}) == [None] * 8


def test_a_requests_own_verdicts_get_the_same_fit(serve):
    service, lengths = serve(), np.array(list(map(len, TEXTS)))
    options = {"panel": [{"name": "mine", "gives": "verdicts"}]}
    rows = [[0, a, b, expit(lengths[a] - lengths[b] + 1)] for a, b in ordered_pairs(8, 0, 2)]
    result = service.result({"responses": TEXTS, "verdicts": rows}, **options)
    np.testing.assert_allclose(result["probabilities"], FULL, atol=0.01)

    # One order of one pair could be all position bias.
    prompts = ({"responses": ["a", "b"], "verdicts": x} for x in ([[0, 0, 1, 0.9]], []))
    for result in service.ask(*prompts, **options).json()["results"]:
        assert (result["probabilities"][0][1], result["coverage"]) == (None, 0)


def letters_beside_a_scorer(service, quality, sign, weight):
    rows = [[1, a, b, int(quality[a] > quality[b])] for a, b in ordered_pairs(len(quality), 0, 2)]
    prompt = {"judge_scores": [(sign * quality).tolist()], "verdicts": rows}
    panel = [{"name": "scores"}, {"name": "letters", "gives": "verdicts", "weight": weight}]
    return service.result(prompt, to="rewards", objective="win_rate", panel=panel)


def test_a_budget_keeps_a_panels_weights_and_invents_no_disagreement(serve):
    service, random = serve(), np.random.default_rng(0)
    for quality in (random.permutation(16) for _ in range(4)):
        slightly_heavier = letters_beside_a_scorer(service, quality, -1, 1.15)
        assert np.corrcoef(slightly_heavier["rewards"], quality)[0, 1] > 0.6
        agreed = letters_beside_a_scorer(service, quality, 1, 1)
        assert agreed["panel"] == {"disagreement": 0, "cycle": False}
        assert [x["agreement"] for x in agreed["judges"]] == [1, 1]
