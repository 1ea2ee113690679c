"""The REST service from Python. It loads neither JAX nor FastAPI."""

from nashduel_service.client import schema as s
from nashduel_service.client.drivers import Awaiting, Blocking
from nashduel_service.client.endpoints import Get, Post, PostPrompts
from nashduel_service.client.failures import ServiceError, UnavailableError
from nashduel_service.client.schema import Prompt
from nashduel_service.errors import InputError

__all__ = ["AsyncClient", "Client", "InputError", "Prompt", "ServiceError", "UnavailableError"]


class _Endpoints:
    """Each is `/v1/` and its name, with hyphens for underscores."""

    info = Get(s.Info)
    analyze = PostPrompts(s.AnalyzeRequest, s.AnalyzeAnswer)
    tournaments = PostPrompts(s.TournamentRequest, s.TournamentAnswer)
    nash = PostPrompts(s.NashRequest, s.NashAnswer)
    bradley_terry = PostPrompts(s.BradleyTerryRequest, s.BradleyTerryAnswer)
    targets = PostPrompts(s.TargetRequest, s.TargetAnswer)
    samples = PostPrompts(s.SampleRequest, s.SampleAnswer)
    rewards = PostPrompts(s.RewardRequest, s.RewardAnswer)
    diversity = PostPrompts(s.DiversityRequest, s.DiversityAnswer)
    preferences = PostPrompts(s.PreferenceRequest, s.PreferenceAnswer)
    leaderboard = Post(s.LeaderboardRequest, s.Leaderboard)
    simulations = Post(s.SimulationRequest, s.Simulations)
    payoff_checks = Post(s.PayoffChecksRequest, s.PayoffChecks)


class Client(_Endpoints, Blocking):
    """One method an endpoint: `Client(url).analyze(prompts, tau=0.1)` returns the REST body.

    A job may be of any size. Threads can share a client, and it survives a fork or a pickle.
    """


class AsyncClient(_Endpoints, Awaiting):
    """The methods of `Client`, as asyncio coroutines."""
