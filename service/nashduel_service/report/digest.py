"""What a report needs of an analysis, collected batch by batch in bounded memory."""

from collections import defaultdict

import numpy as np

from nashduel_service.data.batch import Batch
from nashduel_service.data.tally import Tally
from nashduel_service.engine.engine import Engine
from nashduel_service.operations.bradley_terry import EXACT_FIT
from nashduel_service.operations.common.columns import Columns, to_frame
from nashduel_service.report.listing import Listing, Room
from nashduel_service.report.misfit import Sample
from nashduel_service.report.policies import Variety, policies

# In nats. The first bin takes all below the first edge, and no prompt can reach the last edge.
BIN_EDGES = np.outer(10.0 ** np.arange(-2, 7), [1, 2, 5]).ravel()


class Digest:
    def __init__(self, room: Room | None = None) -> None:
        self.variety: defaultdict[str, Variety] = defaultdict(Variety)
        """By policy, over the prompts that could show a disagreement."""
        self.histogram = np.zeros(len(BIN_EDGES), np.int64)
        """The prompts that could show a cycle, by their misfit."""
        self.sample = Sample()
        self.listing = Listing(room)
        self.judged = 0
        """The prompts whose preferences are a model's, and not their own."""

    def add(self, engine: Engine, batch: Batch, counted: Tally, columns: Columns) -> None:
        self.judged += int(batch.for_judge.sum())
        self.sample.add(batch, counted.could_show_cycle)
        # One vote or one ranking gives an exact fit, and says nothing of diversity.
        if not len(batch) or (self.listing.is_full and not counted.could_disagree.any()):
            return
        results = to_frame(columns)
        compared = policies(engine, batch, counted.wins, results)
        for name, policy in compared.items():
            self.variety[name].add(policy, batch, counted.could_disagree)

        misfit = results["bradley_terry"].struct["misspecification"].to_numpy()
        misfit = np.where(misfit > EXACT_FIT, misfit, 0)
        bins = BIN_EDGES.searchsorted(misfit[counted.could_show_cycle], side="right")
        self.histogram += np.bincount(bins, minlength=len(BIN_EDGES))
        shares = {name: policy.shares for name, policy in compared.items()}
        self.listing.add(batch, counted.wins, misfit, results, shares)
