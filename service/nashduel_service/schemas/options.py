"""The options that every operation takes, and how options are checked."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NoReturn, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nashduel_service.errors import Fault, InputError, quote, shorten
from nashduel_service.limits import MAX_RESPONSES, MAX_WEIGHT

Unranked = Literal["skip", "last"]
Voting = Literal["order", "margin"]
MAX_JUDGES = 32


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            parsed = cls.model_validate(values)
        except ValidationError as error:
            raise InputError(cls._explain(error)) from None
        parsed.check()
        return parsed

    @classmethod
    def _explain(cls, error: ValidationError) -> Fault:
        first = error.errors(include_input=False, include_url=False)[0]
        place, message = first["loc"], first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden" and len(place) == 1:
            message = f"unknown option; the options are {', '.join(cls.model_fields)}"
        if first["type"] == "missing" and len(place) == 1:
            choices = get_args(cls.model_fields[str(place[0])].annotation)
            named = choices and all(isinstance(choice, str) for choice in choices)
            message = f"is missing; give one of {', '.join(choices)}" if named else "is missing"
        return Fault(message, shorten(".".join(map(str, place))))

    def check(self) -> None:
        """Refuse options that are each valid, and do not go together."""

    def refuse_unused(self, names: Iterable[str], user: str, remedy: str = "remove it") -> None:
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                refuse(name, f"{user} does not use this option; {remedy}")


class PanelMember(Parameters):
    name: str = Field(min_length=1, max_length=100, description="Its name in the results.")
    weight: float = Field(1.0, gt=0, le=MAX_WEIGHT, description="Relative to the other judges'.")
    votes: Voting | None = Field(
        None,
        description="For a judge that gives scores: the higher score gets its whole vote "
        "(`order`), or the sigmoid of the difference (`margin`). By default `order` among "
        "several judges, whose scales differ, and `margin` alone.",
    )


class PanelJudge(PanelMember):
    """A judge that the caller ran."""

    gives: Literal["scores", "verdicts"] = Field(
        "scores",
        description="Whether its answers are in each prompt's `judge_scores` or its `verdicts`.",
    )


class Options(Parameters):
    unranked: Unranked = Field(
        "skip",
        description="A response that a ranking or a labeller's scores leave out is not compared "
        "(`skip`), or ties for last place (`last`).",
    )
    missing: Literal["fit", "tie"] = Field(
        "fit",
        description="The game fills an uncompared pair from the other votes (`fit`), "
        "or with ½ (`tie`).",
    )
    max_pairs: int | None = Field(
        None,
        ge=1,
        le=MAX_RESPONSES**2,
        description="The most pairs of a prompt that the judge compares; by default all. They are "
        "spread evenly over its distinct texts.",
    )
    calls_per_response: float | None = Field(
        None,
        ge=1,
        le=MAX_RESPONSES,
        description="Each chat judge's calls for a prompt, as a multiple of its distinct texts. "
        "A pair is asked in one order, and a fit with a position bias gives the rest. By default "
        "all pairs are asked in both orders.",
    )
    panel: list[PanelJudge] | None = Field(
        None,
        min_length=1,
        max_length=MAX_JUDGES,
        description="The judges whose answers the prompts bring as `judge_scores` and `verdicts`: "
        "each with a `name`, and optionally `weight`, `gives` and `votes`.",
    )
    on_error: Literal["fail", "report"] = Field(
        "fail",
        description="A bad prompt fails the whole request (`fail`), "
        "or gets an `error` in place of its result (`report`).",
    )
    drop_flagged: bool = Field(
        False, description="Leave out the labellers whom `labellers` flags in this input."
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        parsed = super().parse(values)
        parsed._check_judging()
        return parsed

    def _check_judging(self) -> None:
        if self.max_pairs and self.calls_per_response:
            refuse("calls_per_response", "give calls_per_response or max_pairs, not both")
        names = [judge.name for judge in self.panel or []]
        for place, judge in enumerate(self.panel or []):
            if judge.name in names[:place]:
                refuse(
                    f"panel.{place}.name", f"{quote(judge.name)} appears twice; names must differ"
                )
            if judge.votes and judge.gives != "scores":
                refuse(f"panel.{place}.votes", "is only for a judge that gives scores; remove it")

    @property
    def whole_input_option(self) -> str | None:
        """The option, if any, that makes a prompt's result depend on the input's other prompts.

        Such an input is never merged with another caller's, or shared out among processes.
        """
        names = "misfit", "learn_prior", "drop_flagged"
        return next((name for name in names if getattr(self, name, False)), None)

    def check_objective(
        self, objective: str, used: Collection[str], options: Mapping[str, Collection[str]]
    ) -> None:
        """Refuse the options that belong to other objectives."""
        others = sorted({name for names in options.values() for name in names}.difference(used))
        if not getattr(self, "prior", None):  # 0 only selects the observed estimate
            others = [name for name in others if name != "prior"]
        own = f" (it takes {', '.join(used)})" if used else ""
        self.refuse_unused(others, objective, f"remove it{own}, or choose another objective")
        if objective == "nash_rs" and getattr(self, "tau", None) == 0:
            refuse("tau", "nash_rs divides by tau; give a number above 0")


def refuse(option: str, message: str) -> NoReturn:
    raise InputError(Fault(message, option))
