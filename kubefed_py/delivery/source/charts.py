"""Fetching a packaged chart from a Helm repository or an OCI registry."""

import asyncio
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from yarl import URL

from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.delivery.source import index, programs, versions
from kubefed_py.delivery.source.registry import Registry
from kubefed_py.delivery.source.server import DOCKER_HUB, REPOSITORY, Server, save
from kubefed_py.objects import Json

_NAME = re.compile(r"\w[-.\w]*(/\w[-.\w]*)*", re.ASCII)
_SHA256 = re.compile(r"(?:sha256:)?([0-9a-f]{64})")
_MOST_LOOKUPS = 2048


class _Lookup(NamedTuple):
    """What an index said of one chart and range, and how to tell that it is unchanged."""

    etag: str | None
    digest: str
    answer: Json


# The least recently used is first. The server is still asked each time, with the asker's Secret.
_lookups: dict[tuple[URL, str, str, int], _Lookup] = {}


@dataclass(frozen=True)
class PackagedChart:
    """A version of a chart that is known, but not yet fetched."""

    filtered: ClassVar[bool] = True
    revision: str
    """The chart's version."""
    fingerprint: str
    """The archive's digest."""
    url: URL = field(repr=False)
    server: Server = field(repr=False, compare=False)

    async def download(self, folder: Path) -> Path:
        """Download the archive into `folder`, check its digest, and return its path."""
        archive = folder / "source.tar.gz"
        if await _download(self.server, self.url, archive) != self.fingerprint:
            problem = f"the archive of {self.revision} does not match its digest"
            raise FieldError(REPOSITORY, f"{problem}; have the chart published anew")
        return archive


@dataclass(frozen=True)
class ChartRepository:
    """A chart in a repository or a registry, a range of its versions, and the credentials."""

    url: str
    name: str
    version: str | None
    credentials: Mapping[str, str] = field(repr=False)
    insecure: bool = False

    async def resolve(self, folder: Path) -> PackagedChart:
        """Return the highest version in range now."""
        url, wanted = self._parsed_url(), (self.version or "").strip() or "*"
        if not _NAME.fullmatch(self.name):
            raise FieldError("spec.chart.name", "may have only letters, digits and - _ . /")
        try:
            versions.Range.parse(wanted)
        except InvalidError as error:
            raise FieldError("spec.chart.version", str(error)) from None
        if url.scheme == "oci":
            return await self._in_registry(url, wanted)
        return await self._in_index(url, wanted, folder)

    def _parsed_url(self) -> URL:
        try:
            url = URL(self.url)
            if url.scheme in ("http", "https", "oci") and url.host and "@" not in url.raw_authority:
                return url
        except ValueError:
            pass
        shapes = "https://HOST/PATH or oci://HOST/PATH"
        raise FieldError(REPOSITORY, f"must look like {shapes}, with credentials only in secretRef")

    async def _in_registry(self, url: URL, wanted: str) -> PackagedChart:
        url = url.with_scheme("http" if self.insecure else "https") / self.name
        url = url.with_host(DOCKER_HUB[0]) if url.host in DOCKER_HUB else url
        registry = Registry(url, self.credentials)
        # One version needs no listing, which can be long or forbidden.
        is_exact = wanted.count(".") >= 2 and versions.parse(wanted)
        version, digest = wanted, await registry.layer(wanted) if is_exact else None
        if digest is None:
            if not (tags := await registry.versions()):
                problem = f"the registry has no chart {url.path.strip('/')!r}"
                raise FieldError("spec.chart.name", f"{problem}; the name is added to repository")
            # Neither Helm nor Flux takes a tag like 1 or 1.2 for a version.
            tags = [tag for tag in tags if tag.count(".") >= 2]
            version = await asyncio.to_thread(index.choose, tags, wanted)
            digest = await registry.layer(version)
        if digest is None:
            problem = f"the tag {version} has no OCI manifest; check that it is a chart"
            raise FieldError("spec.chart.name", problem)
        return PackagedChart(version, digest, registry.blob(digest), registry)

    async def _in_index(self, url: URL, wanted: str, folder: Path) -> PackagedChart:
        server = Server(url, self.credentials, insecure=self.insecure)
        server.authorization = server.basic()
        address = (url / "index.yaml").with_query(url.query)
        answer = await self._look_up(server, address, wanted, folder)
        if "error" in answer:
            raise FieldError(*answer["error"])
        entry = index.Entry(*answer["entry"])
        try:
            archive = address.join(given := URL(entry.url))
        except ValueError:
            raise FieldError(
                REPOSITORY, f"index.yaml has no valid URL for {entry.version}"
            ) from None
        if archive.scheme == "oci":
            cure = f"use oci://{archive.host}{archive.parent.path}"
            raise FieldError(REPOSITORY, f"index.yaml says that the chart is in a registry; {cure}")
        if url.query and not given.absolute:  # as in Helm, since it may be a signature
            archive = archive.with_query(url.query)
        if found := _SHA256.fullmatch(entry.digest.lower()):
            return PackagedChart(entry.version, f"sha256:{found[1]}", archive, server)
        digest = await _download(server, archive, folder / "chart.tgz")
        return PackagedChart(entry.version, digest, archive, server)

    async def _look_up(self, server: Server, address: URL, wanted: str, folder: Path) -> Json:
        """Return what the index says, reading it only if it has changed."""
        key = address, self.name, wanted, hash(frozenset(self.credentials.items()))
        known, file = _lookups.get(key), folder / "index.yaml"
        headers = {"Accept-Encoding": "gzip"}
        if known and known.etag:
            headers["If-None-Match"] = known.etag
        async with server.get(address, headers) as response:
            if known and response.status == 304:
                etag, digest = known.etag, known.digest
            else:
                etag, digest = response.headers.get("ETag"), await save(response, file, file.name)
        if known and known.digest == digest:
            answer = known.answer
        else:
            answer = await _read_index(file, self.name, wanted)
        _lookups.pop(key, None)
        _lookups[key] = _Lookup(etag, digest, answer)
        if len(_lookups) > _MOST_LOOKUPS:
            del _lookups[next(iter(_lookups))]
        return answer


async def _read_index(file: Path, name: str, wanted: str) -> Json:
    request = json.dumps([file.name, name, wanted]).encode()
    ended = await programs.run_module(file.parent, index.__name__, stdin=request)
    if ended.code:
        raise FieldError(REPOSITORY, "its index.yaml needs too much memory; use a smaller one")
    answer: Json = json.loads(ended.output.read_bytes())
    return answer


async def _download(server: Server, url: URL, file: Path) -> str:
    async with server.get(url) as response:
        return await save(response, file, "the chart's archive")
