"""`nashduel serve` and `nashduel openapi`."""

import gc
import json
from typing import Annotated, Any

import typer

from nashduel_service.cli.shared import CacheDir, setting
from nashduel_service.limits import Limits


def _limit(name: str, description: str) -> Any:
    return setting(f"MAX_{name}", description, min=1)


def serve(
    host: Annotated[str, setting("HOST", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, setting("PORT", "The port to listen on.", min=0, max=65535)] = 8000,
    max_body_bytes: Annotated[int, _limit("BODY_BYTES", "In a request.")] = Limits.body_bytes,
    max_prompts: Annotated[int, _limit("PROMPTS", "In a request.")] = Limits.prompts,
    max_matrix_cells: Annotated[
        int, _limit("MATRIX_CELLS", "Responses squared, summed over a request's prompts.")
    ] = Limits.matrix_cells,
    max_ranked_pairs: Annotated[
        int, _limit("RANKED_PAIRS", "Pairs within rankings and ratings, summed over a request.")
    ] = Limits.ranked_pairs,
    max_concurrent_requests: Annotated[
        int, _limit("CONCURRENT_REQUESTS", "Requests computed at once; the others wait.")
    ] = Limits.large_requests,
    cache_dir: CacheDir = None,
) -> None:
    """Serve the REST API, with its documentation at /docs."""
    import uvicorn

    from nashduel_service.api.app import create_app
    from nashduel_service.engine.compilation import cache_on_disk
    from nashduel_service.engine.device import compute_in_calling_thread

    cache_on_disk(cache_dir)
    compute_in_calling_thread()
    app = create_app(
        Limits(
            body_bytes=max_body_bytes,
            prompts=max_prompts,
            matrix_cells=max_matrix_cells,
            ranked_pairs=max_ranked_pairs,
            large_requests=max_concurrent_requests,
        )
    )
    # A large body sets off full collections, which would otherwise walk all of JAX's objects.
    gc.freeze()
    uvicorn.run(app, host=host, port=port)


def openapi() -> None:
    """Print the REST API's OpenAPI schema."""
    from nashduel_service.api.app import create_app

    typer.echo(json.dumps(create_app().openapi(), indent=2, ensure_ascii=False).encode())
