"""The log, on standard error: for people on a terminal, and JSON lines anywhere else."""

import logging
import sys
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, Processor

from moorage.model.text import printable, without_credentials

_encode = msgspec.json.Encoder(enc_hook=str).encode
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "event", "level", "logger", "self"}


def configure(level: str = "info") -> None:
    least = logging.getLevelNamesMapping()[level.upper()]
    terminal = sys.stderr.isatty()
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
        structlog.processors.format_exc_info,  # Plain tracebacks: one with locals could show credentials.
        _drop_credentials,
    ]
    if terminal:
        console = structlog.dev.ConsoleRenderer(
            sort_keys=False, exception_formatter=structlog.dev.plain_traceback
        )
        processors += [_escape_fields, console]
    else:
        processors.append(_as_json)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(least),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=least, handlers=[_Forward()], force=True)
    logging.captureWarnings(True)


def _drop_credentials(_logger: Any, _method: str, fields: EventDict) -> EventDict:
    for name, value in fields.items():
        text = str(value)
        if ("@" in text or "?" in text) and (clean := without_credentials(text)) != text:
            fields[name] = clean
    return fields


def _escape_fields(_logger: Any, _method: str, fields: EventDict) -> EventDict:
    for name, value in fields.items():
        if name == "exception":
            fields[name] = "\n".join(f"  {printable(line)}" for line in value.split("\n"))
        elif isinstance(value, str):
            fields[name] = printable(value)
    return fields


def _as_json(_logger: Any, _method: str, fields: EventDict) -> str:
    try:
        return _encode(fields).decode()
    except UnicodeEncodeError:  # Half a surrogate pair, as in a file name that is not UTF-8.
        return _encode({name: printable(str(value)) for name, value in fields.items()}).decode()


class _Forward(logging.Handler):
    """Gives what libraries and plugins log through `logging` the same form."""

    def emit(self, record: logging.LogRecord) -> None:
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # A slip in a log line must not fail the hook that wrote it.
            message = str(record.msg)
        extra = {name: value for name, value in vars(record).items() if name not in _NOT_EXTRA}
        structlog.get_logger().log(level, message, **extra, logger=record.name, exc_info=record.exc_info)
