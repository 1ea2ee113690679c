"""Is the misfit real? The full measurement of the level is `make misfit-level`."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import false_discovery_control, kstest

import nashduel_service
from labelling import rankings, votes
from misfit_level import DESIGNS, p_values
from nashduel_service.engine.buckets import ChunkPlan
from nashduel_service.engine.engine import Engine, shared_engine
from nashduel_service.operations.analyze import ANALYZE
from nashduel_service.operations.misfit import misfit_of_counts, misfit_of_prompts, nulls
from nashduel_service.operations.misfit.choice import choose_nulls
from nashduel_service.operations.misfit.observations import read_prompts
from nashduel_service.operations.misfit.p_values import gamma_tail
from nashduel_service.schemas.misfit import Cumulants

PARADOX = {"wins": [[0, 1, 0], [0, 0, 1], [1, 0, 0]]}
CYCLIC = {"id": "cyclic", "wins": [[0, 40, 10], [10, 0, 40], [40, 10, 0]]}
FITTING = {"id": "fitting", "wins": [[0, 30, 35], [20, 0, 30], [15, 20, 0]]}
FEW = {"id": "few", "wins": [[0, 2, 1], [1, 0, 2], [2, 1, 0]]}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "prompts", "data_sets"),
    [("sparse votes", 150, 30), ("sparse rankings", 60, 12)],
)
def test_p_values_are_uniform_where_a_reward_model_is_true(name, prompts, data_sets):
    assert kstest(p_values(DESIGNS[name][0], prompts, data_sets), "uniform").pvalue > 0.01


def test_single_prompts_hold_their_level(rng):
    examined = misfit_of_prompts(shared_engine(), votes(rng, 120, 6, 200, ties=0.2))
    assert kstest(examined.p_value, "uniform").pvalue > 0.01
    np.testing.assert_allclose(examined.q_value, false_discovery_control(examined.p_value))
    assert examined.pooled.discoveries == 0


def test_a_planted_cycle_is_found_among_sparse_votes(rng):
    test = misfit_of_prompts(
        shared_engine(), votes(rng, 1000, 8, 1.5, ties=0.2, cycle=1.5), max_replicates=2
    ).pooled
    assert test.p_value < 1e-3
    assert test.misspecification.observed > test.misspecification.noise


def test_rankings_and_votes_have_their_own_noise_floors(rng):
    ranked = misfit_of_prompts(shared_engine(), rankings(rng, 1, 5, 200, 5, spread=0.0)).pooled
    voted = misfit_of_prompts(shared_engine(), votes(rng, 1, 5, 200, spread=0.0)).pooled
    assert ranked.misspecification.noise == pytest.approx(4 * 3 / (12 * 200), rel=0.15)
    assert voted.misspecification.noise == pytest.approx(4 * 3 / (4 * 200), rel=0.15)


def test_a_table_gets_the_same_test_as_its_prompt(post):
    test = misfit_of_counts(shared_engine(), np.array(CYCLIC["wins"], float))
    assert test.p_value == pytest.approx(post(CYCLIC, misfit=True)["summary"]["misfit"]["p_value"])


def test_the_order_of_rows_changes_nothing_and_the_seed_does(rng):
    marks = rankings(rng, 8, 6, 4, 5, ties=0.3).ballots[0]
    columns = {"prompt": marks.prompt, "labeller": marks.position, "response": marks.response}
    frame = pl.DataFrame(columns | {"score": marks.score})
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    first, second, third = (
        nashduel_service.analyze(rows, misfit=True, seed=seed).summary.misfit
        for rows, seed in [(frame, 0), (shuffled, 0), (frame, 1)]
    )
    assert first == second != third


def test_the_engines_padding_does_not_change_a_seeds_result(rng, monkeypatch):
    batches = votes(rng, 12, 5, 3), votes(rng, 3, 5, 30)
    expected = [misfit_of_prompts(shared_engine(), x, max_replicates=9).pooled for x in batches]

    def one_by_one(self, sizes):
        return (ChunkPlan(np.array([prompt]), 32, 8) for prompt in reversed(range(len(sizes))))

    monkeypatch.setattr(Engine, "plan", one_by_one)
    for batch, test in zip(batches, expected, strict=True):
        found = misfit_of_prompts(shared_engine(), batch, max_replicates=9).pooled
        assert found.p_value == pytest.approx(test.p_value)
        assert found.cyclic_triples == test.cyclic_triples


def test_only_prompts_with_the_votes_are_tested_alone(post):
    answer = post(FITTING, FEW, CYCLIC, misfit=True)
    fitting, few, cyclic = (result["misfit"] for result in answer["results"])
    assert few == {"noise": None, "p_value": None, "q_value": None, "real": False}
    assert (fitting["real"], cyclic["real"]) == (False, True)
    assert cyclic["q_value"] == pytest.approx(2 * cyclic["p_value"])
    test = answer["summary"]["misfit"]
    assert (test["prompts"], test["tested_alone"], test["discoveries"]) == (3, 2, 1)
    assert test["misspecification"]["observed"] == pytest.approx(
        answer["summary"]["mean_misspecification"], rel=1e-4
    )
    assert test["finding"].startswith("The misfit is real")
    assert test["finding"] in answer["summary"]["finding"]


def test_paradoxes_that_the_scores_explain_are_found_by_their_number(post):
    test = post(*[PARADOX] * 8, misfit=True)["summary"]["misfit"]
    assert test["too_many_cycles"]
    assert test["p_value"] < 0.01


@pytest.mark.parametrize(
    ("prompts", "reason"),
    [
        ([{"probabilities": [[0.5, 1, 0], [0, 0.5, 1], [1, 0, 0.5]]}], "no sample size"),
        ([{"wins": [[0, 2.3, 1], [1, 0, 2], [2, 1, 0]]}], "no sample size"),
        ([{"rankings": [["a", "b", "c"]]}, {"wins": [[0, 5], [4, 0]]}], "could show a cycle"),
        ([], "could show a cycle"),
        ([PARADOX], "scores alone decide"),
    ],
)
def test_some_data_cannot_tell(post, prompts, reason):
    test = post(*prompts, misfit=True)["summary"]["misfit"]
    assert test["p_value"] is None
    assert reason in test["finding"]


def test_the_tests_of_a_jobs_pieces_add_up():
    cyclic, fitting = (
        misfit_of_counts(shared_engine(), np.array(x["wins"], float)) for x in (CYCLIC, FITTING)
    )
    both = cyclic + fitting + misfit_of_counts(shared_engine(), np.zeros((3, 3)))
    assert cyclic.p_value < both.p_value < fitting.p_value
    assert (both.prompts, both.discoveries, both.with_cycle.observed) == (2, 1, 1)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_splitting_a_job_keeps_its_verdict(post, size):
    cyclic = {"wins": [[0, 80, 20], [20, 0, 80], [80, 20, 0]]}
    prompts = [cyclic] + [{"wins": [[0, 50, 50], [50, 0, 50], [50, 50, 0]]}] * 19
    whole, joined = _tested(post, prompts), _tested(post, prompts, size)
    assert whole.p_value < 1e-12
    assert joined.p_value == pytest.approx(whole.p_value, rel=1e-6, abs=0)
    assert joined.finding == whole.finding


def test_paradoxes_are_counted_across_pieces(post):
    assert _tested(post, [PARADOX] * 2, 1).p_value is None
    joined = _tested(post, [PARADOX] * 8, 1)
    assert joined.too_many_cycles
    assert joined.p_value < 0.01


def _tested(post, prompts, size=100):
    pieces = (prompts[start : start + size] for start in range(0, len(prompts), size))
    first, *rest = (
        ANALYZE.schema.summary.model_validate(post(*piece, misfit=True)["summary"], extra="ignore")
        for piece in pieces
    )
    return sum(rest, first).misfit


@pytest.mark.parametrize("skew", [-1, 0.02, 0.3, 2.8, 20])
def test_the_clients_tail_is_the_services(skew):
    rows = [(2 * z, 4, 8 * skew) for z in (-200, -1, -0.01, 0, 0.011, 0.5, 2, 5, 12)]
    found = [Cumulants(excess=x, variance=v, third=t).tail() for x, v, t in rows]
    np.testing.assert_allclose(found, gamma_tail(np.array(rows, float)), rtol=1e-6)


@pytest.mark.parametrize(("responses", "ballots"), [(40, 9), (60, 8), (64, 9)])
def test_a_few_wide_rankings_get_a_chain(rng, responses, ballots):
    design = read_prompts(rankings(rng, 1, responses, ballots, responses), "skip", rng).data
    chosen = choose_nulls(design, 199)
    assert chosen.by_chain.all()
    assert chosen.replicates >= 40


def test_prompts_without_a_null_are_counted_and_named(rng):
    left_out = misfit_of_prompts(shared_engine(), rankings(rng, 1, 70, 3, 70)).pooled
    assert (left_out.p_value, left_out.prompts, left_out.too_sparse) == (None, 0, 1)
    assert "1 prompt has too few votes or rankings" in left_out.finding
    joined = (
        left_out + misfit_of_counts(shared_engine(), np.array(CYCLIC["wins"], float)) + left_out
    )
    assert joined.finding.startswith("The misfit is real")
    assert "Left out: 2 prompts have too few" in joined.finding


def test_equal_responses_are_simulated_as_nearly_equal(rng):
    design = read_prompts(rankings(rng, 40, 8, 12, 8, spread=0.0), "skip", rng).data
    noise = np.mean(nulls.fit_rewards(shared_engine(), design, 0.1) ** 2)
    assert np.mean(nulls.calibrated_rewards(shared_engine(), design, 8, rng) ** 2) < 0.4 * noise


@pytest.mark.parametrize(("prompt", "ending"), [(CYCLIC, "did. There"), (FITTING, "did not.")])
def test_one_prompt_is_spoken_of_as_one(post, prompt, ending):
    finding = post(prompt)["summary"]["finding"]
    assert finding.startswith(f"The prompt could show a cycle, and {ending}")


def test_it_is_off_unless_asked_for(post):
    answer = post(CYCLIC)
    assert answer["summary"]["misfit"] is None
    assert "misfit" not in answer["results"][0]


def test_it_is_budgeted(client):
    refused = client.post("/v1/analyze", json={"prompts": [FEW] * 5000, "misfit": True})
    assert refused.status_code == 422


def test_completed_rankings_count_toward_its_limits(client):
    prompt = {"responses": list(range(300)), "rankings": [[0]] * 1000}
    body = {"prompts": [prompt], "misfit": True, "unranked": "last"}
    assert "ranked pairs for one misfit test" in client.post("/v1/analyze", json=body).text


def test_the_command_line_gives_the_same_finding(nashduel, post, save):
    path = save("a,b,wins_a,wins_b\nx,y,40,10\ny,z,40,10\nz,x,40,10\n")
    test = nashduel("analyze", path, "--misfit", "--json").json()["summary"]["misfit"]
    assert test == post(CYCLIC, misfit=True)["summary"]["misfit"]
    assert "Chance alone" in nashduel("analyze", path, "--misfit").out


def test_forms_mix_and_unranked_responses_can_tie_for_last(post):
    partial = {"rankings": [["a", "b"], ["b", "c"], ["c", "d", "a"], ["d"]]}
    written_out = [["a", "b", ["c", "d"]], ["b", "c", ["a", "d"]], ["c", "d", "a", "b"]]
    whole = {"rankings": [*written_out, ["d", ["a", "b", "c"]]]}
    rated = {"scores": [[5, 3, None, 1], [2, 4, 4, 1], [1, 2, 3, 4], [3, 1, 2, 2]]}
    first, second = (
        post(ranked, rated, FEW, {}, misfit=True, unranked="last", on_error="report")["summary"]
        for ranked in (partial, whole)
    )
    assert first["misfit"] == second["misfit"]
    assert (first["misfit"]["prompts"], first["failed"]) == (3, 1)
