"""Do the labellers share one taste, is anyone careless, and can a judge replace them?"""

from collections import Counter
from collections.abc import Iterator
from statistics import median_low

from nashduel_service.report.findings import CANNOT_TELL, Finding
from nashduel_service.report.text import counted, percent, readable, some_of
from nashduel_service.schemas.labellers import (
    UNNAMED_JUDGE,
    Flag,
    JudgeScore,
    Labeller,
    Labellers,
    Rate,
)

FLAG_NAMES = {"random": "random", "side_bias": "side bias", "length_bias": "length bias"}
# A judge is as good as a person if its agreement is surely no further below a person's.
_MARGIN = 0.03
_NAMES_SHOWN = 5


def of_crowd(answer: Labellers) -> Finding:
    statuses: Counter[str] = Counter(labeller.status for labeller in answer.labellers)
    verdict = CANNOT_TELL
    if statuses["undecided"] < len(answer.labellers) or len(answer.groups) > 1:
        verdict = _crowd_verdict(answer, statuses)
    reasons = [_about_groups(answer), *_about_flags(answer, statuses), _about_agreement(answer)]
    return Finding("Do the labellers share one taste, and is anyone careless?", verdict, reasons)


def _crowd_verdict(answer: Labellers, statuses: Counter[str]) -> str:
    flagged, total = statuses["flagged"], len(answer.labellers)
    tastes = [f"form {len(answer.groups)} groups of taste"] * (len(answer.groups) > 1)
    tastes += ["split by the length that they prefer"] * _splits_by_length(answer)
    taste = f"They {' and '.join(tastes)}" if tastes else "No split shows"
    few = f"{flagged:,} of {total:,} {'is' if flagged == 1 else 'are'}" if flagged else "none is"
    verdict = f"{taste}, and {few} flagged."
    if unexplained := statuses["unexplained"]:
        verdict += f" {counted(unexplained, 'unflagged labeller')} may be careless."
    return verdict


def _splits_by_length(answer: Labellers) -> bool:
    """The fit takes a taste for short or long texts as a bias, so it forms no group."""
    return sum("length_bias" in x.spared for x in answer.labellers) > 1


def of_judge(answer: Labellers, judge: JudgeScore) -> Finding:
    name = "the judge" if judge.name == UNNAMED_JUDGE else readable(judge.name)
    question = f"Can {name} replace these labellers?"
    if not judge.agreement:
        return Finding(question, CANNOT_TELL, ["Nobody picked a winner of the pairs that it saw."])
    reasons = [f"It makes the same choice as a labeller {_rate(judge.agreement)} of the time."]
    if judge.people and judge.ceiling:
        reasons[0] += f" Another labeller does {_rate(judge.people)}"
        # Unless a pair has four people, the majority of the others is no better than one of them.
        differs = abs(judge.ceiling.value - judge.people.value) > 1e-6
        reasons[0] += f", and the majority of the others {_rate(judge.ceiling)}" * differs + "."
    else:
        reasons.append("Too few of its pairs were seen by two people to say how often they agree.")
    if apart := sum(x.status in ("unexplained", "contrary") for x in answer.labellers):
        reasons.append(f"That leaves out {counted(apart, 'unflagged labeller')} of no group.")
    own = judge.as_labeller
    if "side_bias" in own.flags and own.side_bias:
        reasons.append(f"It favours the side shown {'first' if own.side_bias > 0 else 'second'}.")
    if "length_bias" in own.flags and own.length_bias:
        texts = "longer" if own.length_bias > 0 else "shorter"
        reasons.append(f"It favours {texts} texts more than the people do.")
    sides = len(answer.groups) > 1 and own.group is not None
    if len(answer.groups) > 1:
        rates = (f"{_rate(x)} with group {g}" for g, x in enumerate(judge.group_agreement) if x)
        side = f"group {own.group}" if sides else "no group clearly"
        reasons.append(f"It sides with {side}: its agreement is {', '.join(rates)}.")
    return Finding(question, _judge_verdict(judge, sides), reasons)


def _rate(found: Rate) -> str:
    """A share with its interval."""
    if found.lower is None or found.upper is None:
        return f"{found.value:.1%}"
    return f"{found.value:.1%} ({found.lower:.1%} to {found.upper:.1%})"


def _judge_verdict(judge: JudgeScore, takes_sides: bool) -> str:
    gap = judge.difference
    if not gap or gap.lower is None or gap.upper is None:
        return CANNOT_TELL
    if gap.upper < 0:
        return "No. It agrees with them less than they agree with one another."
    if gap.lower < -_MARGIN:
        return CANNOT_TELL
    biased = ", but it is biased" * bool({"side_bias", "length_bias"} & {*judge.as_labeller.flags})
    if takes_sides:
        return f"Only one group of them, whose taste it shares{biased}."
    return f"It agrees with them about as well as one of them does, or better{biased}."


def _about_groups(answer: Labellers) -> str:
    if len(answer.groups) == 1:
        if len(answer.fit.log_losses) < 2:
            return "There are too few labellers or votes to look for groups of taste."
        held_out = "Apart from length, held-out" if _splits_by_length(answer) else "Held-out"
        return f"{held_out} votes support no second group. A small or mild one could be missed."
    *first, last = (percent(group.share) for group in answer.groups)
    return (
        f"The labellers who belong to a group are split {', '.join(first)} and {last}. Each group "
        "is consistent on held-out votes, so their disagreement is not noise."
    )


def _about_flags(answer: Labellers, statuses: Counter[str]) -> Iterator[str]:
    if leaning := [x for x in answer.labellers if x.spared and "random" not in x.spared]:
        yield f"Not flagged, since it may be a taste that they share: {_faults(leaning)}."
    if flagged := [x for x in answer.labellers if x.flags]:
        share = percent(sum(x.votes for x in flagged) / answer.fit.votes)
        yield f"Flagged labellers gave {share} of the votes: {_faults(flagged)}."
    if unexplained := [x for x in answer.labellers if "random" in x.spared]:
        names = some_of([readable(x.name) for x in unexplained], _NAMES_SHOWN)
        yield (
            f"Not flagged, though {_faults(unexplained)} against any group: {names}. The votes "
            "cannot tell carelessness from a rare taste. Read their work, or give them pairs "
            "whose answer you know."
        )
    if undecided := sorted(x.votes for x in answer.labellers if x.status == "undecided"):
        votes = "a median of " * (len(undecided) > 1) + counted(median_low(undecided), "vote")
        yield (
            f"Shown to do better than chance: {statuses['attentive'] + statuses['contrary']:,}. "
            f"For {counted(len(undecided), 'labeller')} with {votes}, the data cannot tell."
        )


def _faults(labellers: list[Labeller]) -> str:
    faults = Counter(_fault(x, flag) for x in labellers for flag in x.flags or x.spared)
    return ", ".join(f"{n:,} {verb[n > 1]} {rest}" for (verb, rest), n in faults.most_common())


def _fault(labeller: Labeller, flag: Flag) -> tuple[tuple[str, str], str]:
    """A verb in the singular and the plural, and the words after it."""
    if flag == "random":
        return ("does", "do"), "little or no better than chance"
    more = getattr(labeller, flag) > 0
    side, texts = ("first", "longer") if more else ("second", "shorter")
    return ("favours", "favour"), f"the {side} side" if flag == "side_bias" else f"{texts} texts"


def _about_agreement(answer: Labellers) -> str:
    found = answer.agreement
    if found.alpha is None:
        cause = (
            "every vote on a shared pair is alike" if found.pairs else "no two saw the same pair"
        )
        return f"Agreement cannot be measured: {cause}."
    ends = "" if found.lower is None else f" ({found.lower:.2f} to {found.upper:.2f})"
    pairs = counted(found.pairs, "pair")
    sentence = f"Overall agreement (Krippendorff's alpha) is {found.alpha:.2f}{ends} on {pairs}"
    if found.alpha_without_flagged not in (None, found.alpha):
        sentence += f", and {found.alpha_without_flagged:.2f} without those flagged"
    return f"{sentence}. Chance gives 0, and full agreement 1."
