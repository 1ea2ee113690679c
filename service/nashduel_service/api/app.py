"""The application: its routes, its schema and its threads."""

from importlib.metadata import metadata

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.responses import RedirectResponse
from starlette.routing import Route

from nashduel_service.api.admission import Admission
from nashduel_service.api.handler import RequestHandler
from nashduel_service.api.intake import operation_intake, whole_operation_intake
from nashduel_service.api.keys import Keys
from nashduel_service.api.metrics import Metrics
from nashduel_service.api.middleware import DOCS_FILES, OPEN_PATHS, RequestMiddleware
from nashduel_service.api.openapi import OpenApiBuilder
from nashduel_service.api.problems import answer_with_problems
from nashduel_service.api.readiness import Readiness
from nashduel_service.api.scheduler import open_pools
from nashduel_service.api.status import add_status_routes
from nashduel_service.engine.engine import Engine, shared_engine
from nashduel_service.judges.panel import Panel
from nashduel_service.judges.scheduler import JudgeScheduler
from nashduel_service.judges.stores import Cache
from nashduel_service.operations.catalogue import OPERATIONS, WHOLE_OPERATIONS
from nashduel_service.operations.diversity import DIVERSITY
from nashduel_service.schemas.settings import JUDGE_CACHE_BYTES, EncoderSettings, Limits


def create_app(
    limits: Limits | None = None,
    keys: Keys | None = None,
    readiness: Readiness | None = None,
    judge: Panel | None = None,
    judge_cache_bytes: int = JUDGE_CACHE_BYTES,
    engine: Engine | None = None,
    encoder: EncoderSettings | None = None,
) -> FastAPI:
    """Without `keys` anyone is served, and without `readiness` it is ready at once."""
    engine, scheduler = engine or shared_engine(), None
    limits, metrics, package = limits or Limits(), Metrics(engine), metadata("nashduel")
    if judge:
        scheduler = JudgeScheduler(judge, Cache(judge_cache_bytes), limits.judge_calls_in_flight)
        metrics.watch(scheduler)
    admission, published, intakes = Admission(limits, metrics), OpenApiBuilder(), {}
    diversity = DIVERSITY.using(scheduler, encoder or EncoderSettings(), download=False)
    for name, operation in {**OPERATIONS, "diversity": diversity}.items():
        intakes[name] = operation_intake(engine, operation, admission, scheduler)
        published.add_operation(name, operation)
    for name, whole in WHOLE_OPERATIONS.items():
        intakes[name] = whole_operation_intake(engine, whole, admission)
        published.add_whole_operation(name, whole)

    shared = admission, open_pools(limits, metrics), metrics
    routes = [
        Route(f"/v1/{name}", RequestHandler(name, intake, *shared), methods=["POST"], name=name)
        for name, intake in intakes.items()
    ]
    # The log gives the bare address. The link is relative, for a gateway's prefix.
    routes.append(Route("/", lambda _: RedirectResponse("docs")))
    app: FastAPI = FastAPIOffline(
        title=package["Name"],
        version=package["Version"],
        summary=package["Summary"],
        routes=routes,
        redoc_url=None,
        static_url=DOCS_FILES,
        # Its spans would hold the messages of errors, which quote callers' data.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    readiness = readiness or Readiness(engine=engine)
    readiness.is_busy = admission.is_busy
    add_status_routes(app, engine, limits, readiness, metrics, judge)
    answer_with_problems(app)
    # FastAPI keeps the schema that it returns here.
    published.complete(app.openapi())
    app.add_middleware(
        RequestMiddleware, keys or Keys(), metrics, OPEN_PATHS | app.openapi()["paths"].keys()
    )
    return app
