"""Judges that live in the trainer, the data set's columns, and the metrics that are logged."""

import logging
import math
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import httpx
import numpy as np
import pytest

from judge_server import fairly, first_wins
from nashduel_service.client import Client, InputError
from nashduel_service.integrations import PairwiseJudge, Scorer
from nashduel_service.integrations.fixed_reference import FixedReferenceReward
from nashduel_service.integrations.trl import GroupReward
from nashduel_service.schemas.settings import JudgeSettings
from servers import metric, wait_for

TEXTS = ["a", "bb", "a", "ccc"]
SEVEN = ["x" * length for length in range(1, 8)]


def length(completions):
    return [len(text) for text in completions]


def by_length(a, b):
    return list(map(first_wins, a, b))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.fixture
def score(service):
    """Gives the rewards and the log. `data` has a value for each group."""

    def score(texts=TEXTS, prompts=("q",), data=(), client=service, **options):
        size, log = len(texts) // len(prompts), defaultdict(list)
        reward = GroupReward(client, objective="win_rate", group_size=size, **options)
        columns = {"prompts": prompts, **dict(data)}
        return reward(
            completions=texts,
            completion_ids=[[0]] * len(texts),
            log_metric=lambda name, value: log[name.removeprefix("nashduel/")].append(value),
            **{name: [x for x in cells for _ in range(size)] for name, cells in columns.items()},
        ), log

    return score


def test_a_lone_scorers_margins_are_logits_and_the_services_judge_is_not_asked(score, judge):
    before, lengths = len(judge.asked), np.array(length(TEXTS))
    rewards, log = score(judges=length)
    assert rewards == pytest.approx(sigmoid(lengths[:, None] - lengths).mean(axis=1))
    assert log["judges/length/score"] == [1.75]
    assert len(judge.asked) == before
    assert score(judges=Scorer(length, votes="order"))[0] == pytest.approx(
        [2 / 8, 5 / 8, 2 / 8, 7 / 8]
    )


def test_a_panel_votes_by_order_and_weight_and_its_cycle_is_logged(score):
    def judge(name, weight, *scores):
        table = dict(zip("abc", scores, strict=True))
        return Scorer(lambda completions: map(table.get, completions), name=name, weight=weight)

    panel = [judge("x", 4, 2, 1, 0), judge("y", 3, -9, 500, 70), judge("z", 2, 0.2, 0.1, 0.3)]
    rewards, log = score(list("abc"), judges=panel)
    beats = np.array([[4.5, 6, 4], [3, 4.5, 7], [5, 2, 4.5]]) / 9
    assert rewards == pytest.approx(beats.mean(axis=1))
    assert log["panel_cycles"] == [1]
    assert log["judges/x/agreement"] == pytest.approx([2 / 3])  # each is outvoted on one pair
    assert score(list("aab"), judges=panel)[1]["panel_cycles"] == [0]


def test_a_pairwise_judge_keeps_to_the_budget_and_its_position_bias_is_removed(score):
    asked = []

    def judge(a, b):
        asked.append(list(zip(a, b, strict=True)))
        return np.array(by_length(a, b))

    rewards, _ = score([*SEVEN, "x"], judges=PairwiseJudge(judge), calls_per_response=2)
    (pairs,) = asked
    assert len(set(map(frozenset, pairs))) == len(pairs) == 14
    assert Counter(a for a, _ in pairs) == Counter(b for _, b in pairs) == Counter(SEVEN * 2)
    lengths = np.array(length([*SEVEN, "x"]))
    np.testing.assert_allclose(rewards, sigmoid(lengths[:, None] - lengths).mean(axis=1), atol=0.05)


def test_the_services_judge_has_a_budget_by_default(score, judge):
    def calls(prompt, **options):
        score(SEVEN, [prompt], **options)
        return sum(asked.prompt == prompt for asked in judge.asked)

    assert calls("budget") == 4 * 7
    assert calls("all", calls_per_response=None) == 7 * 6
    assert calls("ring", max_pairs=7) == 2 * 7


def test_the_services_judge_can_join_the_panel(score):
    shorter = Scorer(lambda completions: [-len(text) for text in completions], name="brief")
    rewards, log = score(["a", "bb"], judges=shorter, with_service_judge=True)
    assert rewards[0] == pytest.approx((0.5 + (1 + fairly("a", "bb")) / 2) / 2, abs=0.02)
    assert {"judges/brief/agreement", "judges/umpire/agreement"} <= log.keys()


def test_a_callable_is_called_once_on_distinct_texts_in_its_prompts_form(score):
    calls = []

    def model(**arguments):
        calls.append(arguments)
        return [1.0] * len(arguments["prompts"])

    chats = [[{"role": "user", "content": text}] for text in "qr"]
    data = {"rubric": ["short", None], "level": [1, 2], "baseline_texts": [["a", "z"], []]}
    score(["a", "a", "a", "b"], chats, data, judges=model)
    (arguments,) = calls
    assert arguments["prompts"] == [chats[index] for index in (0, 1, 1, 0)]
    assert arguments["completions"] == [[{"role": "assistant", "content": x}] for x in "aabz"]
    assert arguments["rubric"] == ["short", None, None, "short"]
    assert arguments["level"] == [1, 2, 2, 1]


def test_a_column_that_differs_within_a_group_is_never_taken_from_its_first_row():
    reward = GroupReward(None, objective="win_rate", group_size=2, judges=lambda turns: turns)
    with pytest.raises(InputError, match=r"missing .*'turns'"):
        reward(["q", "q", "r", "r"], TEXTS, [[0]] * 4, turns=[1, 1, 1, 2])


def test_a_judge_that_fails_on_a_text_fails_that_group_and_is_not_left_out(score, caplog):
    def flaky(completions):
        return [math.nan if text == "ccc" else 0 for text in completions]

    for judges in (flaky, [length, flaky]):
        rewards, log = score(["a", "bb", "a", "ccc"], ["q", "r"], judges=judges)
        assert [reward is None for reward in rewards] == [False, False, True, True]
        assert log["failed_groups"] == [0, 1]
    assert "the judge 'flaky' failed on 1 of 4" in caplog.text
    with pytest.raises(InputError, match="no answer from the judge 'dead'\\)"):
        score(judges=[length, PairwiseJudge(lambda a: [None] * len(a), name="dead")])


def test_the_refusals_of_one_member_of_a_panel_are_logged_under_its_name(score, caplog):
    rewards, log = score(["a", "bb", "runaway"], judges=length, with_service_judge=True)
    assert None not in rewards
    assert (log["judges/umpire/refused_texts"], log["judges/length/refused_texts"]) == ([1], [0])
    assert log["judges/length/coverage"] == [1]
    assert "the judge 'umpire' refused 1 texts" in caplog.text


async def _awaited(completions):
    return []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"judges": lambda completions: [1]}, "must return 3 numbers"),
        ({"judges": lambda completions: np.ones((3, 1))}, "in a flat list"),
        ({"judges": lambda completions: [1, 2, math.inf]}, "inf, not a finite score"),
        ({"judges": lambda prompt, text: 1}, "passed by name, and can be .*prompts, completions"),
        ({"judges": PairwiseJudge(lambda a, b: [2] * len(a))}, "not a probability"),
        ({"judges": _awaited}, "not async"),
        ({"judges": "length"}, "must be a callable"),
        ({"judges": [length, length]}, "two judges are named 'length'"),
        ({"judges": length, "max_pairs": 3}, "use calls_per_response"),
        ({"calls_per_response": 2, "max_pairs": 3}, "not both"),
        ({"calls_per_response": 0}, "at least 1"),
        ({"columns": {"rubrik": "x"}}, "columns has 'rubrik'"),
        ({"columns": {"rubric": "criteria"}}, "no column 'criteria' for the rubric"),
    ],
)
def test_a_mistake_is_named_before_any_request(score, options, cause):
    with pytest.raises(InputError, match=cause):
        score(client=None, **options)


def test_the_rubric_and_the_reference_answer_reach_the_services_judge(score, judge):
    def message(prompt, **options):
        data = {"rubric": [["Be kind", "Be right"]], "answer": [42017], "plain": [prompt]}
        score(["a", "bb"], ["<templated>"], data, **options)
        return judge.bodies[-1]["messages"][0]["content"]

    named = message("Guess", columns={"reference_answer": "answer", "prompt": "plain"})
    for part in ("Be kind\nBe right", "42017", "Guess"):
        assert part in named
    assert "<templated>" not in named
    assert "Be kind" not in message("Guess", columns={"rubric": None})


@pytest.mark.parametrize("judges", [(), PairwiseJudge(by_length)], ids=["service", "callable"])
def test_the_win_rate_against_baselines_is_logged_and_changes_no_reward(score, judges):
    data = {"baseline_texts": [["bb", "dddd"], math.nan]}
    rewards, log = score(TEXTS * 2, ["q", "r"], data, judges=judges, calls_per_response=None)
    expected = fmean(fairly(text, baseline) for text in TEXTS for baseline in ("bb", "dddd"))
    assert log["baseline_win_rate"] == pytest.approx([expected])
    assert rewards[:4] == rewards[4:]


def test_a_lone_completion_has_a_win_rate_and_no_reward(score):
    rewards, log = score(["bb"], data={"baseline_texts": ["a"]})
    assert rewards == [None]
    assert log["baseline_win_rate"] == pytest.approx([fairly("bb", "a")], abs=0.02)


def test_diversity_sees_a_collapse_that_exact_matches_miss_and_asks_no_judge(score, judge):
    same = [f"The capital of Peru is the city of Lima{end}" for end in (".", "!", "", ", yes")]
    varied = ["Green tea", "A walk by the sea", "Quantum gravity", ""]
    before = len(judge.bodies)
    _, log = score(same + varied, ["q", "r"], judges=length)
    assert (log["distinct_texts"], log["classes"], log["top_share"]) == ([4, 4], [1, 4], [1, 0.25])
    assert log["vendi"][0] < 2 < log["vendi"][1]
    assert log["self_bleu"][0] > log["self_bleu"][1]
    assert len(judge.bodies) == before
    assert "vendi" not in score(judges=length, log_diversity=False)[1]


def test_a_metric_that_fails_is_reported_and_the_run_goes_on(score, service, caplog):
    class OnlyRewards(httpx.HTTPTransport):
        def handle_request(self, request):
            works = request.url.path in ("/v1/info", "/v1/rewards")
            return super().handle_request(request) if works else httpx.Response(500)

    with (
        Client(service.url, http={"transport": OnlyRewards()}) as client,
        caplog.at_level(logging.WARNING),
    ):
        rewards, _ = score(data={"baseline_texts": ["a"]}, client=client)
    assert None not in rewards
    assert "baselines was not logged" in caplog.text
    assert "diversity was not logged" in caplog.text


def test_the_fixed_reference_reward_takes_callables_and_a_rubric(service):
    def model(completions, rubric):
        return [text.count(wanted) for text, wanted in zip(completions, rubric, strict=True)]

    reward = FixedReferenceReward(service, judges=model)
    expected = fmean(sigmoid(np.array([2, 0, -1])))
    assert reward("q", "aa", ["b", "aa", "aaa"], rubric="a") == pytest.approx(expected)


def test_the_calls_that_wait_for_a_busy_judge_are_a_metric(score, service, judge):
    def waiting():
        return metric(http, "judge_calls_waiting", judge="umpire")

    judge.open.clear()
    with httpx.Client(base_url=service.url) as http, ThreadPoolExecutor() as threads:
        try:
            scored = threads.submit(score, SEVEN, ["busy"])
            wait_for(lambda: waiting() == 4 * 7 - JudgeSettings.concurrency, 30)
        finally:
            judge.open.set()
        scored.result()
        assert waiting() == 0
