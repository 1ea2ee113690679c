"""Fills a template, with everything escaped and nothing left for the browser to fetch."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.metadata import version
from importlib.resources import files
from string import ascii_uppercase
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from nashduel_service.report import figures, rows, text

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    amount=text.amount,
    counted=text.counted,
    nats=text.nats,
    number=text.number,
    percent=text.percent,
    readable=text.readable,
    score=text.score,
)
_TEMPLATES.globals.update(
    interval=text.interval,
    rating_axis=figures.rating_axis,
    rows=rows,
    LETTERS=ascii_uppercase,
)


class Origin(NamedTuple):
    """Where a report's numbers came from."""

    name: str
    notes: Iterable[str]
    """How the input was read, and what was left out."""


def render(template: str, origin: Origin, scripts: Sequence[str] = (), **values: Any) -> str:
    """`scripts` name files beside the templates, which run after `tables.js`."""
    folder = files(__package__) / "templates"
    script = "\n".join((folder / name).read_text("utf-8") for name in ("tables.js", *scripts))
    return _TEMPLATES.get_template(template).render(
        origin=origin,
        version=version("nashduel"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        **values,
    )
