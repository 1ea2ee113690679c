"""How well samples are classed: `python benchmarks/classes.py [--encoder] [--weights]`.

It reads NoveltyBench's data from `../shared/data/generations`. `--encoder` adds the default
encoder, which takes some minutes. `--weights` prints the constants of `equivalence.py`, fitted to
all of the labelled pairs. Every accuracy is of pairs that the fit and its tuning never saw.
"""

import gzip
import json
import sys
from collections import defaultdict
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold

from nashduel_service import diversity
from nashduel_service.data.tally import Grid
from nashduel_service.engine.engine import shared_engine
from nashduel_service.models.identity import open_encoder
from nashduel_service.operations.diversity import classifier, equivalence
from nashduel_service.operations.diversity.generations import difference
from nashduel_service.operations.diversity.ngrams import count_shared
from nashduel_service.ragged import Ragged, Segments
from nashduel_service.schemas.generations import CheckpointComparison
from nashduel_service.schemas.settings import EncoderSettings

DATA = Path(__file__).parents[2] / "shared" / "data" / "generations"
MODELS = {"Gemini 1.5 Pro": "gemini-1.5-pro", "OLMo 2 7B Instruct": "olmo2-7b-instruct"}
FOLDS, REPEATS, DEALS, TRIALS = 10, 5, 100, 4000
# The cell of a pair's 2 × 2 matrix that compares its two texts.
ACROSS = np.s_[1::4]


def read(name):
    with gzip.open(DATA / f"{name}.jsonl.gz") as lines:
        return list(map(json.loads, lines))


def fit(features, labels):
    """The classes weigh the same, and the penalty is chosen on folds of these pairs alone."""
    model = LogisticRegression(class_weight="balanced", solver="newton-cholesky")
    search = GridSearchCV(model, {"C": [0.3, 1, 3, 10]}, scoring="roc_auc", cv=5)
    return search.fit(features, labels).best_estimator_


def counted(prompts, texts):
    """The pairs, and their features."""
    groups = Segments(np.full(len(prompts), 2))
    texts = Ragged(np.array(texts, object), groups)
    shared = count_shared(shared_engine(), np.array(prompts, object), texts)
    pairs = equivalence.PairsOfTexts(shared, Grid.of(groups))
    return pairs, np.column_stack([x[ACROSS] for x in pairs.features()]).astype(float)


def labelled_pairs(encoder):
    rows = read("equivalent-pairs")
    prompts, labels = [row["prompt"] for row in rows], np.array([row["similar"] for row in rows])
    assert len(set(prompts)) == len(rows), "folds of pairs would share prompts"
    texts = [row[f"generation_{side}"] for row in rows for side in (0, 1)]
    pairs, features = counted(prompts, texts)
    lowered, caseless_features = counted(prompts, list(map(str.lower, texts)))
    if encoder:
        groups = Segments(np.full(len(rows), 2))
        distances, _ = classifier.distances_and_cosines(encoder, np.array(texts, object), groups)
        log_distances = equivalence.log_distances(distances[ACROSS])

    def predict(train):
        """Each method's name, model, pairs and log-odds."""
        model, caseless = (fit(x[train], labels[train]) for x in (features, caseless_features))
        choices = model.decision_function(features), caseless.decision_function(features)
        odds = np.where(pairs.have_case()[ACROSS], *choices)
        yield "Words", model, pairs, odds
        yield (
            "Words, in lowercase",
            caseless,
            lowered,
            caseless.decision_function(caseless_features),
        )
        if encoder:
            both = np.column_stack([odds, log_distances])
            model = LogisticRegression(class_weight="balanced").fit(both[train], labels[train])
            yield "Words and the encoder", model, pairs, model.decision_function(both)

    held_out = defaultdict(lambda: np.zeros((REPEATS, len(labels))))
    for repeat in range(REPEATS):
        for train, test in KFold(FOLDS, shuffle=True, random_state=repeat).split(labels):
            for name, _, own, odds in predict(train):
                held_out[name][repeat, test] = own.with_rules(odds.repeat(4))[ACROSS][test]

    print(
        "| Classes by | Balanced accuracy | Over the splits | AUC |\n| --- | ---: | ---: | ---: |"
    )
    for name, repeats in held_out.items():
        scores = [balanced_accuracy_score(labels, odds > 0) for odds in repeats]
        area = np.mean([roc_auc_score(labels, odds) for odds in repeats])
        spread = f"{min(scores):.1%} to {max(scores):.1%}"
        print(f"| {name} | {np.mean(scores):.1%} | {spread} | {area:.3f} |")
    if "--weights" in sys.argv:
        for name, model, *_ in predict(np.arange(len(labels))):
            print(name, np.append(model.coef_, model.intercept_).round(3).tolist())


def partitions(same_answer):
    print(
        f"\n| Model, by {same_answer} | Classes | NoveltyBench's | Rank correlation | Pairs agree |"
    )
    print("| --- | ---: | ---: | ---: | ---: |")
    a, b = np.array(list(combinations(range(10), 2))).T
    found = {}
    for name, file in MODELS.items():
        results = diversity(DATA / f"{file}.jsonl.gz", same_answer=same_answer).results
        ours = results["samples"].struct["partition"].to_list()
        found[name] = np.array([ours, [row["partition"] for row in read(file)]])
    for name, both in (found | {"Both": np.hstack(list(found.values()))}).items():
        ours, theirs = both.max(axis=2) + 1
        agree = np.equal(*(both[..., a] == both[..., b])).mean()
        correlation = spearmanr(ours, theirs).statistic
        means = f"{ours.mean():.2f} | {theirs.mean():.2f}"
        print(f"| {name} | {means} | {correlation:.2f} | {agree:.0%} |")


def dealt(rows, count, random):
    """Each measure of both checkpoints, by prompt and by deal of its samples between them."""
    deals = [random.permutation(row["generations"]).tolist() for row in rows for _ in range(DEALS)]
    frame = pl.DataFrame({
        "id": list(map(str, range(len(deals)))),
        "prompt": [row["prompt"] for row in rows for _ in range(DEALS)],
        "texts": [texts[:count] for texts in deals],
        "baseline_texts": [texts[count:] for texts in deals],
    })  # fmt: skip
    sides = diversity(frame).results["comparison"].struct
    return {
        name: np.reshape([sides[x].struct[name] for x in ("baseline", "current")], (2, -1, DEALS))
        for name in CheckpointComparison.model_fields
    }


def false_alarms():
    """A trial compares two parts of one model's samples: one deal for each of some prompts."""
    random = np.random.default_rng(0)
    print("\n| Model | Samples | Prompts | False verdicts | Worst single interval |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for (name, file), count in product(MODELS.items(), (5, 3)):
        measures = dealt(read(file), count, random)
        for prompts in (100, 20, 6):
            changes, outside = [], []
            for _ in range(TRIALS):
                chosen = random.choice(100, prompts, replace=False), random.choice(DEALS, prompts)
                comparison = CheckpointComparison(
                    **{key: difference(*x[:, *chosen]) for key, x in measures.items()}
                )
                changes.append(comparison.verdict(0).outcome != "no_clear_change")
                outside.append([abs(measure.direction()) for _, measure in comparison])
            rates = f"{np.mean(changes):.1%} | {np.mean(outside, axis=0).max():.1%}"
            print(f"| {name} | {count} and {10 - count} | {prompts} | {rates} |", flush=True)


if __name__ == "__main__":
    with_encoder = "--encoder" in sys.argv
    labelled_pairs(open_encoder(EncoderSettings(), 256) if with_encoder else None)
    for method in ["words"] + ["encoder"] * with_encoder:
        partitions(method)
    false_alarms()
