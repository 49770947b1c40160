import asyncio

from structlog.testing import capture_logs

from kubefed_py.telemetry import logs


def test_a_connection_that_dies_while_closing_leaves_no_traceback():
    with capture_logs() as lines:
        logs.unhandled({"message": "Fatal error", "transport": 1, "exception": OSError("closed")})
    assert lines == [{"event": "Fatal error", "error": "closed", "log_level": "debug"}]


async def test_nor_does_a_handshake_that_nobody_waits_for_unlike_a_task():
    task = asyncio.current_task()
    with capture_logs() as lines:
        for future in (asyncio.Future(), task):
            logs.unhandled({"message": "Lost", "future": future, "exception": ConnectionError()})
    assert [line["log_level"] for line in lines] == ["debug", "error"]


def test_anything_else_keeps_its_traceback():
    error = ValueError("a bug")
    with capture_logs() as lines:
        logs.unhandled({"message": "Task failed", "exception": error})
    assert lines == [{"event": "Task failed", "exc_info": error, "log_level": "error"}]
