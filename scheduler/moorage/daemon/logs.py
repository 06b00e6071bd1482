"""The log, on standard error: for people on a terminal, and JSON lines anywhere else."""

import logging
import sys
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, Processor

from moorage.model.text import printable

_encode = msgspec.json.Encoder(enc_hook=str).encode


def configure() -> None:
    terminal = sys.stderr.isatty()
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
        structlog.processors.format_exc_info,  # Plain tracebacks: one with locals could show credentials.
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
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
    logging.captureWarnings(True)
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)  # It also raises what it logs.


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
        structlog.get_logger().log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)
