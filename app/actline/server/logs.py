"""One line for each event, as JSON or for people. No request header or body is ever logged."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

import msgspec

_logger = logging.getLogger("actline")


def log(event: str, level: int = logging.INFO, **fields: Any) -> None:
    _logger.log(level, event, extra={"fields": fields})


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, event = record.levelname.lower(), record.getMessage().strip()
        fields = getattr(record, "fields", {})
        if record.exc_info:
            fields = fields | {"traceback": self.formatException(record.exc_info)}
        if self._as_json:
            line = {"time": time, "level": level, "event": event, "pid": record.process, **fields}
            return msgspec.json.encode(line).decode()
        return " ".join([time[11:19], level, event, *(f"{k}={v}" for k, v in fields.items())])


def log_config(log_format: str) -> dict[str, Any]:
    """For `logging.config.dictConfig`, which uvicorn calls in each worker."""
    as_json = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"lines": {"()": Formatter, "as_json": as_json}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"actline": {"level": "INFO"}, "uvicorn.error": {"level": "WARNING"}},
    }
