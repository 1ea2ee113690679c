"""Logs as one JSON object a line, on standard error."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[1]:
            entry["error"] = _describe(record.exc_info[1])
        return msgspec.json.encode(entry).decode()


def log_as_json(level: str) -> None:
    """`level` is that of the service and its server. Libraries log only warnings and errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("nashduel_service", "uvicorn"):
        logging.getLogger(name).setLevel(level.upper())


def _describe(error: BaseException) -> dict[str, Any]:
    """Where an error came from, but not its message, which may quote a caller's data."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{frame.f_code.co_filename}:{line} {frame.f_code.co_name}" for frame, line in frames]
    return {"type": type(error).__name__, "traceback": places}
