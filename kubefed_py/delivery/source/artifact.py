"""The archive that one of Flux's sources publishes."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import aiohttp

from kubefed_py.delivery.source.archive import LARGEST_SOURCE
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.transport import cause_of
from kubefed_py.objects import Json, dig

_ALGORITHMS = ("sha256", "sha384", "sha512")
# A NetworkPolicy drops packets. Giving up well within the fetch's own limit lets us say so.
_CONNECT_TIMEOUT = 10.0


@dataclass(frozen=True)
class Artifact:
    """A Flux source's `status.artifact`."""

    filtered: ClassVar[bool] = True
    revision: str
    fingerprint: str
    """Its digest."""
    url: str

    @classmethod
    def of(cls, source: Json) -> "Artifact | None":
        fields = [dig(source, "status", "artifact", name) for name in ("revision", "digest", "url")]
        return cls(*map(str, fields)) if all(fields) else None

    async def download(self, folder: Path) -> Path:
        """Download the archive into `folder`, check its digest, and return its path."""
        algorithm, _, expected = self.fingerprint.partition(":")
        if algorithm not in _ALGORITHMS:
            raise KubeFedError(f"the artifact's digest must be one of {', '.join(_ALGORITHMS)}")
        digest = hashlib.new(algorithm)
        archive = folder / "source.tar.gz"
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT)
        try:
            async with (
                aiohttp.ClientSession(auto_decompress=False, timeout=timeout) as session,
                session.get(self.url, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise KubeFedError(f"the artifact's server answered {response.status}")
                with archive.open("wb") as file:
                    async for chunk in response.content.iter_any():
                        digest.update(chunk)
                        file.write(chunk)
                        if file.tell() > LARGEST_SOURCE:
                            limit = f"{LARGEST_SOURCE // 2**20} MiB"
                            raise KubeFedError(f"the artifact has over {limit}; use a smaller one")
        except aiohttp.ClientError as error:
            raise KubeFedError(
                f"the artifact cannot be downloaded: {cause_of(error)}; "
                "check that the controller can reach the source's status.artifact.url. "
                "Flux's default NetworkPolicy admits only its own namespace: "
                "set the chart's delivery.fluxNetworkPolicy.enabled"
            ) from None
        if digest.hexdigest() != expected:
            raise KubeFedError(
                "the artifact does not match its digest; have the source make it anew"
            )
        return archive
