"""The REST service from Python. It loads neither JAX nor FastAPI."""

from nashduel_service.client import schema as s
from nashduel_service.client.endpoints import Get, Post, PostPrompts
from nashduel_service.client.retries import ServiceError, UnavailableError
from nashduel_service.client.schema import Prompt
from nashduel_service.client.transport import AsyncTransport, SyncTransport
from nashduel_service.errors import InputError
from nashduel_service.schemas.labellers import Labellers, LabellersOptions
from nashduel_service.schemas.leaderboard import Leaderboard, LeaderboardOptions
from nashduel_service.schemas.payoffs import PayoffChecks, PayoffChecksRequest
from nashduel_service.schemas.plans import Plan, PlanOptions
from nashduel_service.schemas.service import Info
from nashduel_service.schemas.simulations import SimulationRequest, Simulations

__all__ = ["AsyncClient", "Client", "InputError", "Prompt", "ServiceError", "UnavailableError"]


class _Endpoints:
    """Each is `/v1/` and its name, with hyphens for underscores."""

    info = Get(s.Info, Info, "The service's version, device, limits and judge.")
    analyze = PostPrompts(s.AnalyzeRequest, s.AnalyzeAnswer)
    tournaments = PostPrompts(s.TournamentRequest, s.TournamentAnswer)
    nash = PostPrompts(s.NashRequest, s.NashAnswer)
    bradley_terry = PostPrompts(s.BradleyTerryRequest, s.BradleyTerryAnswer)
    targets = PostPrompts(s.TargetRequest, s.TargetAnswer)
    samples = PostPrompts(s.SampleRequest, s.SampleAnswer)
    rewards = PostPrompts(s.RewardRequest, s.RewardAnswer)
    diversity = PostPrompts(s.DiversityRequest, s.DiversityAnswer)
    preferences = PostPrompts(s.PreferenceRequest, s.PreferenceAnswer)
    labellers = Post(
        s.LabellersRequest,
        s.Labellers,
        LabellersOptions,
        Labellers,
        "Who voted: agreement, skill and biases, flags for the careless, and groups of taste.",
    )
    leaderboard = Post(
        s.LeaderboardRequest,
        s.Leaderboard,
        LeaderboardOptions,
        Leaderboard,
        "One rating for each item over all prompts, with intervals and the Nash lottery.",
    )
    plans = Post(
        s.PlanRequest,
        s.Plan,
        PlanOptions,
        Plan,
        "The next comparisons to collect, where they will change the answer most.",
    )
    simulations = Post(
        s.SimulationRequest,
        s.Simulations,
        SimulationRequest,
        Simulations,
        "How often random labellers give a winner or a cycle.",
    )
    payoff_checks = Post(
        s.PayoffChecksRequest,
        s.PayoffChecks,
        PayoffChecksRequest,
        PayoffChecks,
        "Which guarantees of the Nash policy a payoff keeps.",
    )


class Client(_Endpoints, SyncTransport):
    """One method an endpoint: `Client(url).analyze(prompts, tau=0.1)` returns the REST body.

    A job may be of any size. Threads can share a client, and it survives a fork or a pickle.

    Args:
        url: The service's address. It may end in a gateway's path prefix.
        api_key: Sent as a bearer key; by default `NASHDUEL_API_KEY`.
        timeout: The seconds that one request may stay silent; by default 15 more than the
            service's own limit.
        deadline: The seconds for a whole call, with all its requests and retries.
        retries: Of each request. Ten span about a minute.
        batch_size: The most prompts in a request.
        concurrency: The requests of one call that are in flight at once.
        http: Arguments for httpx's client, such as `verify`, `proxy` and `headers`.
    """


class AsyncClient(_Endpoints, AsyncTransport):
    """The arguments and methods of `Client`, with each method an asyncio coroutine."""
