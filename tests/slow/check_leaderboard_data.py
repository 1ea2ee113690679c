"""The published leaderboards that need kernels of other shapes: `make check-leaderboard`."""

import numpy as np
import polars as pl
import statsmodels.api as sm
from pytest import approx  # noqa: PT013

from nashduel_service import leaderboard

STYLE = ["chars", "headers", "list_items", "bold"]


def test_arena(public_data):
    path = public_data / "arena" / "arena-2024-08-14.csv"
    board = leaderboard(path)
    leader = board.items[0]
    assert (leader.name, leader.reward) == ("chatgpt-4o-latest", approx(1.4504, abs=5e-5))
    assert (leader.nash, leader.best_rank) == (1, 1)
    assert board.fit.log_loss == approx(0.6554, abs=5e-5)
    assert leaderboard(path, ties="davidson").fit.log_loss == approx(1.0100, abs=5e-5)


def test_style_covariates_match_statsmodels(public_data):
    frame = pl.read_csv(public_data / "llmfao" / "votes-with-style.csv.gz")
    anchor, *names = sorted({*frame["left"], *frame["right"]})
    sides = [(pl.col("left") == x).cast(float) - (pl.col("right") == x).cast(float) for x in names]
    x = frame.select(*map(pl.Expr.alias, sides, names), *STYLE).to_numpy()
    y = frame["winner"].replace_strict({"left": 1.0, "tie": 0.5, "right": 0.0}).to_numpy()
    clusters = {"groups": frame["prompt"].to_numpy(), "use_correction": False}
    for data, intervals, covariance in (
        (frame, "model", {}),
        (frame, "sandwich", {"cov_type": "cluster", "cov_kwds": clusters}),
        (frame.drop("prompt"), "sandwich", {"cov_type": "HC0"}),
    ):
        theirs = sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-12, **covariance)
        board = leaderboard(
            data, covariates=STYLE, anchor=anchor, intervals=intervals, misfit=False
        )
        items = {item.name: (item.reward, item.stderr) for item in board.items}
        ours = [items[name] for name in names]
        ours += [(found.coefficient, found.stderr) for found in board.covariates]
        np.testing.assert_allclose(ours, np.transpose([theirs.params, theirs.bse]), atol=1e-6)
