"""Fetches and builds for the controller, within limits of time."""

import asyncio
import json
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

import orjson

from kubefed_py.delivery.models import HELM_RELEASES, DeliveryKey, RunReason, StepError
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.source import programs
from kubefed_py.delivery.worker import REFUSED
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json
from kubefed_py.telemetry import metrics

_PREFIX = "kubefed-build-"
_BUILDS_AT_ONCE = 2
_FETCHES_AT_ONCE = 4
# Whatever a timeout allows, others wait for the slot that a fetch or a build takes.
_LONGEST_STEP = 300.0


class SourceRevision(Protocol):
    """One revision of a source: a commit, a Flux artifact or a packaged chart."""

    @property
    def revision(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """It differs whenever the files do."""

    @property
    def filtered(self) -> bool:
        """Whether `.sourceignore` has been applied."""

    async def download(self, folder: Path) -> Path:
        """Put an archive of the files into `folder`, and return its path."""


class SourceRepository(Protocol):
    """A Git repository or a chart repository."""

    async def resolve(self, folder: Path) -> SourceRevision: ...


class _Failure(NamedTuple):
    """Why the worker has made no build."""

    reason: str
    message: str
    is_permanent: bool


class _Slots:
    """A limit on concurrent work. A namespace gets half, so its dead servers hold up no other."""

    def __init__(self, count: int) -> None:
        self._all, self._half = asyncio.Semaphore(count), count // 2
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def acquired(self, key: DeliveryKey) -> AsyncIterator[None]:
        async with self._shares.setdefault(key.namespace, asyncio.Semaphore(self._half)), self._all:
            yield


class Builder:
    """Fetches and builds sources. It keeps each delivery's last build, or failure."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Apart, so that a run with nothing to build waits for no build.
        self._lookups = _Slots(_FETCHES_AT_ONCE)
        self._sources = _Slots(_FETCHES_AT_ONCE)
        self._builds = asyncio.Semaphore(_BUILDS_AT_ONCE)
        self._last: dict[DeliveryKey, tuple[tuple[object, Json], bytes | _Failure]] = {}

    async def sweep(self) -> None:
        """Remove what a killed process left. The system's temporary folder is not ours alone."""
        for folder in self._settings.scratch.glob(f"{_PREFIX}*") if self._settings.scratch else ():
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def forget(self, key: DeliveryKey) -> None:
        self._last.pop(key, None)

    def last_build(self, key: DeliveryKey, source: SourceRevision) -> tuple[Json, bytes] | None:
        """Return the request and the output of the last build, if that was of this source."""
        match self._last.get(key):
            case (fingerprint, request), bytes() as output if fingerprint == source.fingerprint:
                return request, output
        return None

    async def resolve(
        self, key: DeliveryKey, repository: SourceRepository, timeout: float
    ) -> SourceRevision:
        async with (
            self._lookups.acquired(key),
            self._scratch() as folder,
            _step(RunReason.ARTIFACT_FAILED, "fetch", timeout),
        ):
            return await repository.resolve(folder)

    async def build(
        self,
        key: DeliveryKey,
        source: SourceRevision,
        request: Json,
        timeout: float,
    ) -> bytes:
        """Return what the worker makes of `request`, building only if an input has changed.

        Raises StepError.
        """
        inputs = (source.fingerprint, request)
        known, answer = self._last.get(key, (None, b""))
        if known != inputs:
            async with self._sources.acquired(key):
                answer = await self._fetch_and_build(source, {**request, "kind": key.kind}, timeout)
        if isinstance(answer, bytes) or answer.is_permanent:
            self._last[key] = inputs, answer
        if isinstance(answer, _Failure):
            raise StepError(RunReason(answer.reason), answer.message)
        return answer

    async def _fetch_and_build(
        self, source: SourceRevision, request: Json, timeout: float
    ) -> bytes | _Failure:
        files = {"kustomize": _program("kustomize", self._settings.kustomize)}
        if request["kind"] == HELM_RELEASES.kind:
            files["helm"] = _program("helm", self._settings.helm)
        async with self._scratch() as folder:
            async with _step(RunReason.ARTIFACT_FAILED, "fetch", timeout):
                files["archive"] = str(await source.download(folder))
            async with self._builds, _step(RunReason.BUILD_FAILED, "build", timeout):
                metrics.BUILDS.inc()
                return await _in_worker(folder, {**request, **files, "filtered": source.filtered})

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Path]:
        try:
            folder = tempfile.mkdtemp(prefix=_PREFIX, dir=self._settings.scratch)
        except OSError as error:
            message = f"the controller has no scratch folder: {error.strerror}; see --scratch-dir"
            raise StepError(RunReason.ARTIFACT_FAILED, message) from None
        try:
            yield Path(folder).absolute()
        finally:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _program(name: str, given: str) -> str:
    """Return the full path of a program. `given` is the value of its flag."""
    if not (found := shutil.which(given)):
        cure = f"install it, or pass --{name}"
        raise StepError(RunReason.BUILD_FAILED, f"the controller cannot find {name}; {cure}")
    return str(Path(found).absolute())


@asynccontextmanager
async def _step(reason: RunReason, what: str, timeout: float) -> AsyncIterator[None]:
    """Limit the time of a fetch or a build, and turn its failures into a StepError."""
    limit = min(timeout, _LONGEST_STEP)
    try:
        async with asyncio.timeout(limit):
            yield
    except TimeoutError:
        raise StepError(reason, f"the {what} took over {limit:g}s; see spec.timeout") from None
    except OSError as error:
        raise StepError(reason, f"the {what} failed: {error.strerror}") from None
    except KubeFedError as error:
        raise StepError(reason, str(error)) from None


async def _in_worker(folder: Path, request: Json) -> bytes | _Failure:
    # Unlike orjson, this carries a Secret's bytes that are not UTF-8.
    ended = await programs.run_module(
        folder, "kubefed_py.delivery.worker", stdin=json.dumps(request).encode()
    )
    if ended.code not in (0, REFUSED):  # a traceback could quote a secret
        raise KubeFedError("the build was stopped; try it with `kubefedctl build`")
    output = await asyncio.to_thread(ended.output.read_bytes)
    return _Failure(**orjson.loads(output)) if ended.code else output
