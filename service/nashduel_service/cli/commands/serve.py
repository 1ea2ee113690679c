"""`nashduel serve` and `nashduel openapi`."""

import json
import os

import typer

from nashduel_service.cli import flags
from nashduel_service.cli.progress import show_progress
from nashduel_service.schemas.settings import (
    API_KEYS_VARIABLE,
    JudgeSettings,
    Limits,
    ServiceSettings,
)


@flags.with_flags(
    settings=flags.setting_flags(ServiceSettings),
    limits=flags.setting_flags(Limits, "max_", "Limits"),
    judge=flags.JUDGE,
)
def serve(
    *,
    settings: ServiceSettings,
    cache_dir: flags.CacheDir = None,
    limits: Limits,
    judge: JudgeSettings,
) -> None:
    """Serve the REST API, with its documentation at /docs.

    NASHDUEL_API_KEYS holds bearer keys, comma-separated. It has no flag, which others could see.
    """
    from nashduel_service.api.keys import Keys
    from nashduel_service.api.server import check_exposure, prepare_to_serve, run

    keys = Keys(os.environ.get(API_KEYS_VARIABLE, "").split(","), settings.api_keys_file)
    if not keys.required and not settings.allow_unauthenticated:
        check_exposure(settings.host)
    with show_progress() as progress:
        engine = prepare_to_serve(settings.log_level, cache_dir)

        from nashduel_service.api.app import create_app
        from nashduel_service.api.readiness import Readiness
        from nashduel_service.judges.settings import open_judge

        opened = open_judge(judge, engine)
        warmed = settings.warm_operations.replace(",", " ").split()
        readiness = Readiness(
            warmed, settings.warm_responses, opened, engine, settings.idle_warm_responses
        )
        app = create_app(
            limits, keys, readiness, opened, settings.judge_cache_bytes, engine, judge.encoder
        )
    if progress.console.is_terminal and warmed and settings.warm_responses:
        progress.console.print("Compiling the common kernels. The log says when they are ready.")
    run(app, readiness, settings.host, settings.port, limits.request_timeout)


def openapi() -> None:
    """Print the REST API's OpenAPI schema."""
    with show_progress():
        from nashduel_service.api.app import create_app

        schema = create_app().openapi()
    typer.echo(json.dumps(schema, indent=2, ensure_ascii=False).encode())
