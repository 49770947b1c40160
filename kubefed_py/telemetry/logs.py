"""Structured logs on stderr, one JSON object a line."""

import asyncio
import logging
import sys
from typing import Any

import structlog
from structlog.typing import FilteringBoundLogger, Processor

log: FilteringBoundLogger = structlog.get_logger()


def configure(*, debug: bool) -> None:
    """Send the controller's logs, and its libraries' warnings, to stderr."""
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        # Plain tracebacks: the richer kinds print local variables, which may hold secrets.
        structlog.processors.format_exc_info,
    ]
    renderer = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger("debug" if debug else "info"),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler()
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared)
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING)


def only_errors() -> None:
    """Log only errors. This is for a command, which says the rest in its own words."""
    structlog.configure(
        processors=[structlog.processors.format_exc_info, structlog.processors.JSONRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger("error"),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def unhandled(context: dict[str, Any]) -> None:
    """Log what reached the event loop's exception handler. A traceback always means our bug."""
    error = context.get("exception")
    is_handshake = type(context.get("future")) is asyncio.Future and isinstance(error, OSError)
    if "transport" in context or is_handshake:
        # A connection that dies while closing, or after we gave up on it, fails no request.
        log.debug(context["message"], error=str(error))
    else:
        log.error(context["message"], exc_info=error)
