"""The report of an analysis."""

from collections.abc import Sequence
from typing import NamedTuple

from nashduel_service.ragged import Ints
from nashduel_service.report import rows
from nashduel_service.report.digest import BIN_EDGES, COLLAPSED, RLHF_BETA, Digest
from nashduel_service.report.findings import Step
from nashduel_service.report.findings.analysis import of_analysis
from nashduel_service.report.misfit import AnswerWithMisfit
from nashduel_service.report.page import Origin, render
from nashduel_service.report.text import counted
from nashduel_service.schemas.analysis import AnalyzeSummary


class Bin(NamedTuple):
    low: float
    high: float
    prompts: int


def analysis_page(
    tested: AnswerWithMisfit,
    digest: Digest,
    vote_rows: Sequence[tuple[str, str, str]],
    origin: Origin,
    steps: Sequence[Step] = (),
) -> str:
    """`vote_rows` say what votes on pairs show: each has a label, a count and a share."""
    summary = tested.answer.summary
    assert isinstance(summary, AnalyzeSummary)
    finding = of_analysis(summary)
    if sure := summary.uncertainty:
        note = (
            f"Allowing for chance, {sure.clear_winner:,} prompts have a clear favourite, "
            f"{sure.near_tie:,} are too close to call, and {sure.need_votes:,} need more votes. "
            f"{rows.FAVOURITE}"
        )
        finding = finding._replace(reasons=[*finding.reasons, note])
    if digest.judged:
        judged = counted(digest.judged, "prompt")
        note = f"A trained model judged {judged}, in place of any votes. This describes that model."
        finding = finding._replace(reasons=[note, *finding.reasons])
    return render(
        "analysis.html",
        origin,
        scripts=["prompts.js", "prompt.js"],
        finding=finding,
        steps=steps,
        summary=summary,
        counts=rows.counts(summary) if summary.prompts else [],
        bins=_bins(digest.histogram),
        variety={name: totals for name, totals in digest.variety.items() if totals.prompts},
        listed=digest.listing.finish(tested.real),
        vote_rows=vote_rows,
        rlhf_beta=RLHF_BETA,
        collapsed=COLLAPSED,
    )


def _bins(histogram: Ints) -> list[Bin]:
    """From the first that has a prompt to the last."""
    bins = list(map(Bin, [0, *BIN_EDGES], BIN_EDGES, histogram.tolist()))
    filled = histogram.nonzero()[0]
    return bins[filled[0] : filled[-1] + 1] if len(filled) else []
