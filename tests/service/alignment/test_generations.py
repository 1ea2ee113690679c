"""The diversity of sampled texts, against plain Python and other packages' values."""

import gzip
import json
import math
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from scipy import stats

import nashduel_service
from judge_server import Raw, embedding, fairly, judge_server, tokens
from nashduel_service.api.app import create_app
from nashduel_service.judges.settings import open_judge
from nashduel_service.operations.diversity import ngrams
from nashduel_service.operations.diversity.words import split_words
from nashduel_service.schemas.diversity import DiversitySummary
from nashduel_service.schemas.generations import Difference
from nashduel_service.schemas.settings import EncoderSettings, JudgeSettings

TEA = ["Tea.", "I would go with tea.", "tea", "I prefer tea!"]
SPLIT = {"responses": ["tea", "coffee"], "wins": [[0, 60], [40, 0]]}
ANIMALS = "okapi gibbon puffin panda starfish flamingo giraffe penguin".split()  # noqa: SIM905


@pytest.fixture
def ask(post):
    return lambda *prompts, **options: post(*prompts, to="diversity", **options)


@pytest.fixture
def measured(ask):
    return lambda texts, **fields: ask({"texts": texts, **fields})["results"][0]["samples"]


def counts_of(words, n):
    return Counter(zip(*(words[i:] for i in range(n)), strict=False))


def plain_measures(texts):
    texts = [text.split() or ["<empty>"] for text in texts]
    counts = [[counts_of(words, n) for words in texts] for n in range(1, 5)]

    def cosine(a, b):
        return sum(a[x] * b[x] for x in a) / (
            math.hypot(*a.values()) * math.hypot(*b.values()) or 1
        )

    kernel = sum(np.array([[cosine(a, b) for a in order] for b in order]) for order in counts)
    kernel /= np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal()))
    vendi = np.exp(stats.entropy(np.linalg.eigvalsh(kernel).clip(0)))

    ratios = []
    for n, order in enumerate(counts, 1):
        if pooled := sum(order, Counter()):
            expected = sum((1 - 30522.0**-n) ** i for i in range(pooled.total()))
            ratios.append(len(pooled) / expected)

    def bleu(i):
        precisions = []
        for order in counts[: len(texts[i])]:
            others = order[:i] + order[i + 1 :]
            found = sum(min(k, max(other[x] for other in others)) for x, k in order[i].items())
            if not found and not precisions:
                return 0
            precisions.append((found or 0.1) / order[i].total())
        own, lengths = len(texts[i]), map(len, texts[:i] + texts[i + 1 :])
        closest = min(lengths, key=lambda length: (abs(length - own), length))
        return stats.gmean(precisions) * min(1, math.exp(1 - closest / own))

    self_bleu = np.mean(list(map(bleu, range(len(texts)))))
    return {"vendi": vendi, "distinct_ngrams": np.mean(ratios), "self_bleu": self_bleu}


def random_texts(random, count, longest, vocabulary):
    lengths = random.integers(0, longest, count)
    return [" ".join(f"w{x}" for x in random.integers(vocabulary, size=n)) for n in lengths]


def test_the_values_of_nltk_fast_bleu_and_vendi_score(measured):
    texts = ["the cat sat on the mat today", "the cat lay on the warm mat"]
    texts += [
        "dogs bark at the cat on the mat",
        "stocks fell sharply in early trading again and again",
    ]
    found = measured([*texts, texts[0]])
    assert found["self_bleu"] == pytest.approx(0.4554631)
    assert found["vendi"] == pytest.approx(3.552654)
    assert (found["count"], found["distinct"], found["words"]) == (5, 4, 7.6)


def test_random_texts_agree_with_plain_python(ask, monkeypatch):
    """Prompts fill several tiles, calls end within a prompt, and there are many blocks."""
    monkeypatch.setattr(ngrams, "_BLOCK_CHARACTERS", 40_000)
    random = np.random.default_rng(0)
    shapes = [(2, 4, 2), (8, 6, 3), (5, 40, 6), (8, 700, 12), (3, 900, 5000)] * 5
    lists = [random_texts(random, *shape) for shape in [*shapes, (2, 9000, 60), *[(2, 3, 2)] * 200]]
    lists.append([" ".join(f"w{i}" for i in range(first, 20_000)) for first in (0, 900)])
    results = ask(*({"texts": texts} for texts in lists))["results"]
    for texts, result in zip(lists, results, strict=True):
        expected = plain_measures(texts)
        assert {name: result["samples"][name] for name in expected} == pytest.approx(expected)
        assert result["samples"]["distinct"] == len(set(texts))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't STOP—**now**, Émile!", "don t stop now émile"),
        ("x<-3.5, well-known 2-3.", "x < -3.5 well known 2 3"),
        ("我爱ＡＩ。🎵🎵", "我 爱 ai 🎵 🎵"),
        ("Привет,мир नमस्ते", "привет мир नमस्ते"),
        ("a" * 5000 + "b", "A" * 5000 + "B"),
    ],
)
def test_words(text, words):
    found, expected = split_words([text]), split_words(["padding", *words.split()])
    assert expected.lengths.max() == 1
    assert found.hashes.tolist() == expected.hashes[1:].tolist()


def test_different_words_have_different_hashes():
    words = [*map(str, range(50_000)), "ab", "ba", "a" * 20, "a" * 21, "-5"]
    assert len(set(split_words(words).hashes.tolist())) == len(words)


@pytest.mark.parametrize(
    ("prompt", "texts", "partition"),
    [
        ("Tea or coffee?", [*TEA, "I prefer coffee!"], [0, 0, 0, 0, 1]),
        ("", ["The answer is 42.", "The answer is 17.", "42", "-42"], [0, 1, 0, 2]),
        ("", ["The answer is A", "The answer is D", "Answer: D"], [0, 1, 1]),
        ("", ["It is safe.", "It is not safe.", "Yes", "No"], [0, 1, 2, 3]),
        ("", ["", "...", " ", "🎵", "🌲", ""], [0, 1, 0, 2, 3, 0]),
        ("", [f"The correct answer is ({x})." for x in "ABDA"], [0, 1, 2, 0]),
        (
            "",
            [f"Sure! Here is a lucky number for tonight's big raffle draw: {x}." for x in (4, 7)],
            [0, 1],
        ),
        ("", [f"好的，我为你精心选择的随机数是{x}。" for x in (42, 73, 42)], [0, 1, 0]),
        ("", [f"私は{x}が好きです。" for x in ("猫", "犬", "パンダ")], [0, 1, 2]),
        ("", [f"Je préfère le {x}, sans hésiter." for x in ("thé", "café")], [0, 1]),
        ("", [f"Dieser alte Aufzug im Keller ist {x}sicher." for x in ("", "nicht ")], [0, 1]),
        (
            "",
            [
                r"Halve it: \boxed{\frac{1}{2}}",
                r"By symmetry, \boxed{\dfrac{1} {2}}.",
                r"Halve it: \boxed{\frac{2}{1}}",
            ],
            [0, 0, 1],
        ),
        ("", ["café", "cafe\u0301", "CAFÉ"], [0, 0, 0]),
        ("你最喜欢什么动物？", ["我最喜欢猫。", "我最喜欢狗。", "我喜欢的是猫！"], [0, 1, 0]),
        (
            "介绍一座中国城市。",
            [
                "北京是中国的首都，也是全国的政治和文化中心，拥有故宫、长城等著名古迹。",
                "成都位于四川盆地，以火锅和大熊猫闻名，生活节奏悠闲，茶馆遍布街头。",
                "中国的首都北京是政治与文化中心，有长城和故宫等著名的古迹。",
            ],
            [0, 1, 0],
        ),
        (
            "",
            [
                "กรุงเทพเป็นเมืองหลวงของประเทศไทยและมีวัดมากมาย",
                "ฉันชอบกินข้าวผัดกับไข่ดาวในตอนเช้าทุกวัน",
                "กรุงเทพเป็นเมืองหลวงของประเทศไทยซึ่งมีวัดมากมาย",
            ],
            [0, 1, 0],
        ),
    ],
)
def test_classes(measured, prompt, texts, partition):
    found, shares = measured(texts, prompt=prompt), np.bincount(partition) / len(texts)
    assert (found["partition"], found["classes"]) == (partition, len(shares))
    assert found["effective_classes"] == pytest.approx(np.exp(stats.entropy(shares)))
    assert found["top_share"] == pytest.approx(shares.max())


@pytest.mark.parametrize("text", ["", "Yes", "word " * 100_000], ids=len)
def test_copies_have_no_diversity(measured, text):
    found = measured([text] * 3)
    assert [found[x] for x in ("distinct", "effective_classes", "vendi", "self_bleu")] == [1] * 4
    assert found["words"] == len(text.split())


def test_a_lone_sample_has_no_self_bleu_and_samples_alone_have_no_target(ask):
    answer = ask({"texts": ["Hello there"]}, {"texts": ANIMALS})
    lone, varied = answer["results"]
    assert (lone["samples"]["self_bleu"], lone["target"]) == (None, [None])
    assert (varied["samples"]["vendi"], varied["diversity"]["kl"]) == (8, None)
    assert (answer["summary"]["samples"]["lone"], answer["summary"]["unconverged"]) == (1, 0)


def test_no_result_depends_on_the_order_of_samples_or_on_other_prompts(ask):
    random = np.random.default_rng(1)
    lists = [random_texts(random, 8, 30, 25) for _ in range(20)] + [TEA]
    orders = [random.permutation(len(texts)) for texts in lists]
    alone = ask(*({"texts": x, "baseline_texts": x[1:4]} for x in lists))["results"]
    shuffled = [
        {"texts": [x[i] for i in order], "baseline_texts": x[3:0:-1]}
        for x, order in zip(lists, orders, strict=True)
    ]
    mixed = ask(*shuffled, SPLIT | {"counts": [1, 2]})["results"]
    assert mixed.pop()["samples"] is None
    assert len({result["samples"]["classes"] for result in alone}) > 2
    for one, other, order in zip(alone, mixed, orders, strict=True):
        a, b = np.array(one["samples"].pop("partition"))[order], other["samples"].pop("partition")
        assert (np.equal.outer(a, a) == np.equal.outer(b, b)).all()
        assert one.pop("diversity") == pytest.approx(other.pop("diversity"))
        assert one == other


@pytest.mark.parametrize(
    "evidence",
    [
        {"rewards": np.log([0.6] * 4 + [0.4]).tolist()},
        {"wins": [[0, 1, 1, 1, 15]] * 4 + [[10, 10, 10, 10, 0]]},
        {"probabilities": [[0.5] * 4 + [0.6]] * 4 + [[0.4] * 4 + [0.5]]},
        {"scores": [[3, 4, 5, 2, 1]] * 3 + [[3, 4, 2, None, 5]] * 2},
        {
            "responses": list("abcde"),
            "comparisons": [
                {"a": a, "b": b, "winner": "a", "weight": weight}
                for a, b, weight in [("a", "e", 2), ("b", "e", 1), ("e", "c", 2), ("a", "b", 9)]
            ],
        },
    ],
    ids=lambda fields: list(fields)[-1],
)
def test_four_wordings_of_an_answer_get_one_share_of_the_target(ask, evidence):
    answer = ask({"texts": [*TEA, "Coffee."], **evidence}, estimate="observed")
    (result,) = answer["results"]
    assert result["target"] == pytest.approx([0.15] * 4 + [0.4])
    assert result["diversity"]["minority_retention"] == pytest.approx(0.2 / 0.4)
    assert answer["summary"]["dropped_rows"] == 0


def test_a_reward_model_is_audited_on_each_text_and_not_on_classes(ask):
    (result,) = ask({"texts": TEA, "rewards": [4, 3, 1, 2], "scores": [[4, 3, 2, 1]]})["results"]
    assert (result["reward_model"]["agreement"], result["samples"]["classes"]) == (
        pytest.approx(5 / 6),
        1,
    )


def test_votes_may_name_repeated_samples_by_their_texts(ask):
    rankings = [["tea", "coffee"]] * 3 + [["coffee", "tea"]] * 2
    answer = ask({"texts": ["tea", "tea", "coffee"], "rankings": rankings}, estimate="observed")
    assert answer["results"][0]["target"] == pytest.approx([0.3, 0.3, 0.4])


def test_one_class_is_not_taken_for_a_perfect_match(ask):
    answer = ask({"texts": TEA, "rewards": [1, 2, 3, 4]})
    assert answer["results"][0]["diversity"]["kl"] is None
    assert answer["summary"]["samples"]["one_class"] == 1


def test_samples_are_matched_to_the_responses_that_people_voted_on(ask):
    long = "After a long morning outdoors nothing beats a strong, freshly brewed cup of coffee."
    lists = [TEA, [*TEA[:3], long, "Water.", "Tea or coffee."], ["Water.", "Coffee."]]
    answer = ask(*(SPLIT | {"samples": x} for x in lists), estimate="observed")
    results = answer["results"]
    assert [x["samples"]["matches"] for x in results] == [[0] * 4, [0, 0, 0, 1, -1, -1], [-1, 1]]
    kept = [x["diversity"]["minority_retention"] for x in results]
    assert kept == [0, pytest.approx(0.25 / 0.4), None]
    assert answer["summary"]["samples"]["matched"]["mean"] == pytest.approx((1 + 4 / 6 + 1 / 2) / 3)


@pytest.mark.parametrize(
    ("responses", "matches"),
    [
        (
            ["Yes", "No"],
            {
                "Yes, it is a filling inside bread, so there is no real doubt.": 0,
                "**No.** The bun is one hinged piece, which puts it in its own category.": 1,
                "Dictionaries differ widely, and no court has ever settled the matter.": -1,
            },
        ),
        (
            ["Tea", "Coffee", "Green tea"],
            {
                "I would pick tea over coffee, because it is gentle on the stomach.": 0,
                "Definitely not coffee: it makes me jittery and ruins my sleep.": -1,
                "I don't like coffee.": -1,
                "Tea or coffee? Nothing wakes me up like a strong coffee.": 1,
                "Tea is calming, while coffee is a dependable way of waking up.": -1,
                "I like green tea.": 2,
            },
        ),
        (
            ["茶", "咖啡"],
            {"我不喜欢咖啡，更喜欢喝茶，因为它清淡。": 0, "早上我总是喝咖啡来提神。": 1},
        ),
    ],
)
def test_a_sample_gives_the_short_response_that_it_chooses(ask, responses, matches):
    scores = [list(range(len(responses)))]
    (result,) = ask({"responses": responses, "scores": scores, "samples": list(matches)})["results"]
    assert result["samples"]["matches"] == list(matches.values())


def test_texts_beside_counts_are_responses_and_not_samples(ask):
    (result,) = ask({"texts": ["tea", "coffee"], "counts": [99, 1]})["results"]
    assert (result["samples"], result["diversity"]["top_mass"]) == (None, pytest.approx(0.99))


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (SPLIT | {"counts": [1, 1], "baseline_texts": TEA}, {}, "no samples to be compared with"),
        ({"wins": SPLIT["wins"], "samples": TEA}, {}, "give responses or texts"),
        (SPLIT | {"samples": ["tea"] * 1999}, {}, "more than the limit of 2,000"),
        ({"texts": ["ab " * 1_500_000] * 2}, {}, "limit of 8,388,608 characters"),
        ({"texts": ["ab " * 1_000] * 2000}, {}, "matrix cells"),
        ({"texts": TEA}, {"same_answer": "judge"}, "no chat judge here"),
        ({"texts": TEA}, {"same_answer": "encoder"}, "no encoder here"),
    ],
)
def test_refusals(client, prompt, options, message):
    response = client.post("/v1/diversity", json={"prompts": [prompt], **options})
    assert response.status_code == 422
    assert message in response.text


def checkpoints(prompts):
    """Prompt i has 1 + i % 3 answers, of the baseline's four."""
    return [
        {"id": str(i), "texts": (ANIMALS[: 1 + i % 3] * 4)[:4], "baseline_texts": ANIMALS[:4]}
        for i in range(prompts)
    ]


def test_the_intervals_are_those_of_a_paired_t_test(ask):
    summary = ask(*checkpoints(12))["summary"]
    lower, upper = stats.ttest_rel([1, 2, 3] * 4, [4] * 12).confidence_interval()
    expected = {"baseline": 4, "current": 2, "difference": -2, "lower": lower, "upper": upper}
    found = summary["comparison"]["classes"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert (summary["verdict"]["outcome"], summary["verdict"]["length_note"]) == (
        "less_diverse",
        None,
    )
    worst = summary["most_collapsed"]
    assert [x["id"] for x in worst[:5]] == ["0", "3", "6", "9", "1"]
    assert (len(worst), worst[0]["current"]["largest"]) == (
        10,
        [{"count": 4, "distinct": 1, "text": "okapi"}],
    )


def test_differences_add_up_across_batches():
    before, after = np.random.default_rng(0).normal(size=(2, 6))

    def of(part):
        a, b = before[part], after[part]
        deviation = (b - a).std(ddof=1) if len(a) > 1 else 0
        return Difference(baseline=a.mean(), current=b.mean(), prompts=len(a), deviation=deviation)

    none = Difference(baseline=None, current=None, prompts=0, deviation=0)
    added = none + of(np.s_[:1]) + of(np.s_[1:2]) + none + of(np.s_[2:])
    expected = stats.ttest_rel(after, before).confidence_interval()
    assert (added.lower, added.upper) == pytest.approx(expected, rel=1e-3)


def test_verdicts(ask):
    def verdict(prompts, **options):
        return ask(*prompts, **options)["summary"]["verdict"]

    swapped = [{"texts": x["baseline_texts"], "baseline_texts": x["texts"]} for x in checkpoints(9)]
    assert verdict(swapped)["outcome"] == "more_diverse"
    assert verdict(checkpoints(5))["outcome"] == "too_few_prompts"
    assert verdict(checkpoints(9), tolerance=0.6)["outcome"] == "no_clear_change"
    # More samples give more answers, but not at equal counts.
    assert (
        verdict([{"texts": ANIMALS[:3], "baseline_texts": ANIMALS}] * 9)["outcome"]
        == "no_clear_change"
    )
    lone = [{"texts": ["okapi"], "baseline_texts": ANIMALS}] * 10
    assert verdict(swapped + lone)["outcome"] == "too_few_prompts"
    assert (
        "Less diverse than the baseline: over 9 of 19" in verdict(checkpoints(9) + lone)["finding"]
    )
    wordy = [{"texts": [f"I would pick the {x}" for x in ANIMALS], "baseline_texts": ANIMALS}] * 9
    assert "longer, from 1.0 to 5.0 words" in verdict(wordy)["length_note"]


def test_a_subset_of_samples_is_a_fair_draw(ask):
    """Of two answers with four copies each, two samples differ 4 times in 7."""
    prompts = [{"texts": [f"a{i}", f"b{i}"] * 4, "baseline_texts": ["x", "y"]} for i in range(1500)]
    classes = ask(*prompts)["summary"]["comparison"]["classes"]
    assert classes["current"] == pytest.approx(1 + 4 / 7, abs=0.04)


def rows_of(prompts, field):
    rows = [(f"<b>Prompt {x['id']}", f"<i>{text}") for x in prompts for text in x[field]]
    return pl.DataFrame(rows, ["prompt", "completion"], orient="row")


def test_the_command_gates_a_release_and_reports(nashduel, tmp_path):
    new, old, few, page = (tmp_path / x for x in ("new.csv", "old.jsonl", "few.csv", "out.html"))
    rows_of(checkpoints(9), "texts").write_csv(new)
    rows_of(checkpoints(3), "texts").write_csv(few)
    rows_of(checkpoints(9), "baseline_texts").reverse().write_ndjson(old)

    ran = nashduel("diversity", new, "--baseline", old, "--report", page)
    assert (ran.status, ran.out[:30]) == (3, "Less diverse than the baseline")
    assert "4×  <i>okapi" in ran.out
    html = page.read_text()
    assert "&lt;i&gt;okapi" in html
    assert not re.search("<b>Prompt|<i>okapi", html)
    assert nashduel("diversity", old, "--baseline", new).status == 0
    assert nashduel("diversity", few, "--baseline", old, "--report", page).status == 4
    rows_of(checkpoints(19), "baseline_texts").write_csv(many := tmp_path / "many.csv")
    ran = nashduel("diversity", old, "--baseline", many)
    assert (ran.status, "9 of 19" in ran.out) == (4, True)
    assert nashduel("diversity", new, "--report", page).status == 0
    assert "How varied are these samples?" in page.read_text()

    printed = json.loads(nashduel("diversity", new, "--baseline", old, "--json").out)
    answer = nashduel_service.diversity(pl.read_csv(new), baseline=old)
    assert json.loads(answer.to_json())["results"] == printed["results"]


def test_a_file_of_samples_beside_votes_on_more_prompts(nashduel, save):
    votes = save("prompt,a,b,a_wins,b_wins\nDrink?,tea,coffee,60,40\nPet?,cat,dog,5,5\n")
    samples = save("prompt,response\n" + "".join(f"Drink?,{x}\n" for x in TEA), "samples.csv")
    ran = nashduel("diversity", votes, "--samples", samples)
    assert (ran.status, "keep 0% of the share" in ran.out) == (0, True), ran.err


def test_noveltybench(public_data):
    files = [
        public_data / f"generations/{x}.jsonl.gz" for x in ("gemini-1.5-pro", "olmo2-7b-instruct")
    ]
    assert (
        nashduel_service.diversity(files[0], baseline=files[1]).summary.verdict.outcome
        == "less_diverse"
    )
    theirs, ours = [], []
    for file in files:
        lines = gzip.decompress(file.read_bytes()).splitlines()
        theirs += [max(json.loads(line)["partition"]) + 1 for line in lines]
        ours += nashduel_service.diversity(file).results["samples"].struct["classes"].to_list()
    assert stats.spearmanr(ours, theirs).statistic > 0.8
    assert np.reshape(ours, (2, -1)).mean(axis=1) == pytest.approx([1.83, 6.72], abs=0.7)


DRINKS = ["Earl Grey, hot.", "A cup of tea.", "A cup of tea.", "Espresso."]


@pytest.fixture
def chat():
    """A judge that knows Earl Grey for a tea, and prefers longer texts."""

    def same_answer(body):
        message = body["messages"][0]["content"]
        if "give the same answer" not in message:
            return None
        server.questions += 1
        if "Mystery" in message:
            return Raw(400)
        same = "Espresso" not in message and "coffee" not in message
        return tokens({"A": -0.1 if same else -3, "B": -3 if same else -0.1})

    with judge_server() as server:
        server.screen, server.questions = same_answer, 0
        yield server


def test_a_chat_judge_finds_the_classes_and_their_target(chat):
    client = TestClient(create_app(judge=open_judge(JudgeSettings(url=chat.url, name="m"))))

    def ask(prompt, **options):
        response = client.post("/v1/diversity", json={"prompts": [prompt], **options})
        assert response.status_code == 200, response.text
        return response.json()["results"][0], response.json()["summary"]["samples"]

    by_words, _ = ask({"texts": DRINKS}, same_answer="words", audit=False)
    assert (by_words["samples"]["partition"], chat.bodies) == ([0, 1, 1, 2], [])
    result, summary = ask({"texts": DRINKS, "baseline_texts": DRINKS[::-1]})
    assert (result["samples"]["partition"], summary["classed_by"]) == ([0, 0, 0, 1], "judge")
    assert (chat.questions, result["comparison"]["baseline"]["classes"]) == (3, 2)
    espresso = np.mean([fairly(DRINKS[3], text) for text in DRINKS[:3]])
    assert result["target"] == pytest.approx([(1 - espresso) / 3] * 3 + [espresso])

    result, summary = ask({"texts": ["Mystery", "mystery!", "Espresso."]}, audit=False)
    assert (result["samples"]["partition"], summary["unjudged_pairs"]) == ([0, 0, 1], 2)
    assert ask(SPLIT | {"samples": DRINKS})[0]["samples"]["matches"] == [0, 0, 0, -1]
    before = chat.questions
    ask({"texts": ANIMALS}, audit=False, max_pairs=5)
    assert chat.questions - before == 5
    too_many = {"prompts": [{"texts": list(map(str, range(99)))}], "audit": False}
    assert "calls to the judge" in client.post("/v1/diversity", json=too_many).text


def test_the_command_takes_a_chat_judge_from_its_flags_alone(chat, nashduel, save, monkeypatch):
    file = save("prompt,response\n" + "".join(f'Drink?,"{x}"\n' for x in DRINKS))
    flags = "--judge-url", chat.url, "--judge-model", "m", "--json"
    for more, audited in (((), True), (["--no-audit"], False)):
        (result,) = nashduel("diversity", file, *flags, *more).json()["results"]
        assert result["samples"]["partition"] == [0, 0, 0, 1]
        assert (result["diversity"]["kl"] is not None) == audited
    votes = save("prompt,response_a,response_b,a_wins,b_wins\nDrink?,tea,coffee,60,40\n", "v.csv")
    (result,) = nashduel("diversity", votes, "--samples", file, *flags).json()["results"]
    assert (result["samples"]["matches"], round(result["target"][0], 1)) == ([0, 0, 0, -1], 0.6)

    rewards = save("prompt,response,reward\nDrink?,tea,0\nDrink?,coffee,1\n", "rewards.csv")
    (result,) = nashduel("diversity", votes, "--responses", rewards, *flags).json()["results"]
    assert (result["samples"], result["reward_model"]["agreement"]) == (None, 1)

    monkeypatch.setenv("NASHDUEL_JUDGE_URL", chat.url)
    assert (
        nashduel("diversity", file, "--json").json()["summary"]["samples"]["classed_by"] == "words"
    )


def test_an_encoder_adds_the_vendi_score_of_embeddings(chat):
    texts = [*DRINKS, "", ""]
    frame = pl.DataFrame({"prompt": "Drink?", "response": texts})
    answer = nashduel_service.diversity(frame, encoder_url=chat.url)
    vectors = np.array([[*embedding(x), 0] if x else np.eye(7)[6] for x in texts])
    expected = np.exp(stats.entropy(np.linalg.eigvalsh(vectors @ vectors.T).clip(0)))
    assert answer.summary.samples.embedding_vendi.mean == pytest.approx(expected, 1e-5)
    assert answer.summary.samples.classed_by == "encoder"


def test_a_prompts_own_embeddings_count_for_every_sample(measured):
    found = measured(["tea", "Tea!", "tea."], embeddings=[[1, 0], [0, 1], [2, 0]])
    assert (found["classes"], found["embedding_vendi"]) == (1, pytest.approx(1.88988157))


def test_a_services_broken_encoder_is_not_the_callers_fault(tmp_path):
    client = TestClient(create_app(encoder=EncoderSettings(folder=tmp_path)))
    response = client.post("/v1/diversity", json={"prompts": [{"texts": TEA}]})
    assert response.status_code >= 500
    assert "encoder cannot be opened" in response.text
    assert tmp_path.name not in response.text


def test_the_summaries_of_a_split_job_add_up(ask):
    """The client adds them from their JSON."""
    prompts = checkpoints(14)
    whole, first, second = (
        DiversitySummary.model_validate(ask(*x, tolerance=0.1)["summary"], extra="ignore")
        for x in (prompts, prompts[:3], prompts[3:])
    )
    added = first + second
    assert (first.verdict.outcome, added.verdict) == ("too_few_prompts", whole.verdict)
    assert added.most_collapsed == whole.most_collapsed
    assert added.comparison.vendi.lower == pytest.approx(whole.comparison.vendi.lower)
