"""One chart's tags and layers in an OCI registry."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from kubefed_py.api.model import FieldError
from kubefed_py.delivery.source.server import REPOSITORY, SECRET, Server, read_json
from kubefed_py.objects import maps_in

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
# The second is from before Helm 3.7.
_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')
_MOST_PAGES = 500
_MOST_TAGS = 50_000
_LONGEST_TAG = 128


class Registry(Server):
    """A registry, which says in a 401 how to log in to it."""

    def __init__(self, url: URL, secret: Mapping[str, str]) -> None:
        """`url` is that of the chart, such as https://ghcr.io/org/charts/web."""
        super().__init__(url, secret)
        self._name = url.path.strip("/")
        self._api = url.with_path(f"/v2/{self._name}")

    async def versions(self) -> list[str]:
        """Return the tags as versions. An unknown chart has none."""
        url, versions = self._api / "tags/list", list[str]()
        for _ in range(_MOST_PAGES):
            async with self.get(url) as response:
                if response.status == 404:
                    return []
                tags = (await read_json(response, "the list of tags")).get("tags")
                following = response.links.get("next")
            names = map(str, tags) if isinstance(tags, list) else ()
            versions += [tag.replace("_", "+") for tag in names if len(tag) <= _LONGEST_TAG]
            if not following:
                return versions
            if len(versions) > _MOST_TAGS:
                break
            url = URL(following["url"])
        raise FieldError("spec.chart.version", "the chart has too many tags; name one version")

    async def layer(self, version: str) -> str | None:
        """Return the digest of a version's archive, or None if there is no such tag."""
        url = self._api / "manifests" / version.replace("+", "_")
        async with self.get(url, {"Accept": _MANIFEST}) as response:
            if response.status == 404:
                return None
            manifest = await read_json(response, f"the manifest of {version}")
        for layer in maps_in(manifest.get("layers")):
            if layer.get("mediaType") in _LAYERS and _DIGEST.fullmatch(str(layer.get("digest"))):
                return str(layer["digest"])
        raise FieldError("spec.chart.name", f"{self._name}:{version} is no Helm chart; name one")

    def blob(self, digest: str) -> URL:
        return self._api / "blobs" / digest

    @asynccontextmanager
    async def get(
        self, url: URL, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with super().get(url, headers) as response:
            if response.status != 401 or not self.is_own(response.url):
                yield response
                return
            challenge = response.headers.get("WWW-Authenticate", "")
        is_bearer = challenge.lower().startswith("bearer ")
        self.authorization = await self._token(challenge) if is_bearer else self.basic()
        async with super().get(url, headers) as response:
            yield response

    async def _token(self, challenge: str) -> str:
        """Return the Authorization header that the registry's token service gives us."""
        given = {key.lower(): quoted or bare for key, quoted, bare in _PARAMETER.findall(challenge)}
        query = {"scope": f"repository:{self._name}:pull"}
        if "service" in given:
            query["service"] = given["service"]
        try:
            realm = URL(given.get("realm", "")).update_query(query)
        except ValueError:
            raise FieldError(REPOSITORY, "the registry names no valid token service") from None
        self.check_scheme(realm)
        service = Server(realm, self.secret)
        service.authorization = self.basic()
        async with service.get(realm) as response:
            reply = await read_json(response, "a token")
        token = reply.get("token") or reply.get("access_token")
        if not (isinstance(token, str) and token.isascii() and token.isprintable()):
            raise FieldError(SECRET, f"{realm.host} gave no token; check the credentials")
        return f"Bearer {token}"
