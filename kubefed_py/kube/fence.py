"""The fence, which stops a process's writes once it no longer leads."""

from collections.abc import Callable
from contextvars import ContextVar

from aiohttp import BytesPayload
from aiohttp.abc import AbstractStreamWriter

from kubefed_py.kube.errors import RequestError

may_write: ContextVar[Callable[[], bool]] = ContextVar("may_write", default=lambda: True)
"""Set in a task, it binds that task and all that it starts."""


class FencedBody(BytesPayload):
    """A request body that checks `may_write` again as it is sent, as connecting takes time."""

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self._may_write = may_write.get()
        self._check()

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        self._check()
        await super().write_with_length(writer, content_length)

    def _check(self) -> None:
        if not self._may_write():
            raise RequestError("not sent, as this process no longer leads")
