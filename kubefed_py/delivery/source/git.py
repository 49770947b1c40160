"""Fetching one commit with the real git."""

import asyncio
import base64
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from yarl import URL

from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.delivery.models import Git, GitReference
from kubefed_py.delivery.source import programs
from kubefed_py.delivery.source.archive import LARGEST_SOURCE
from kubefed_py.delivery.source.versions import Range
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.proxies import proxy_for
from kubefed_py.redact import masked

_URL = re.compile(
    r"(?:https?://|ssh://(?:\w[-.\w]*@)?)(?:\w[-.\w]*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?/[!-~]*",
    re.ASCII,
)
_REFERENCE = re.compile(r"refs/[^\x00-\x20\x7f~^:?*\[\\]+")
_LISTED = re.compile(r"^([0-9a-f]{40})\t(\S+?)(?:\^\{\})?$", re.MULTILINE)
_DEFAULT_BRANCH = re.compile(r"^ref: (\S+)\tHEAD$", re.MULTILINE)
_LONGEST_LISTING = 8 * 2**20
_TAGS = "refs/tags/"
_MASTER = "refs/heads/master"
_SSH_KEYS = ("identity", "known_hosts")
_CLIENT_KEYS = {"tls.crt": "http.sslCert", "tls.key": "http.sslKey"}
_SSH = (
    "ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o StrictHostKeyChecking=yes "
    "-o GlobalKnownHostsFile=/dev/null -o UpdateHostKeys=no"
)


@dataclass(frozen=True)
class Commit:
    """A revision that is known, but not yet fetched."""

    filtered: ClassVar[bool] = False
    repository: "Repository"
    wanted: str
    """A full reference or a hash."""
    hash: str

    @property
    def revision(self) -> str:
        """The revision as Flux spells it."""
        name = re.sub("^refs/(heads|tags)/", "", self.wanted)
        return f"sha1:{self.hash}" if name == self.hash else f"{name}@sha1:{self.hash}"

    @property
    def fingerprint(self) -> str:
        return self.hash

    async def download(self, folder: Path) -> Path:
        """Fetch the commit into `folder`, and return the path of its archive."""
        # A branch may have moved on by now. Older servers give a tag's commit only by its name.
        wanted = self.wanted if self.wanted.startswith(_TAGS) else self.hash
        await self.repository.fetch(folder, wanted)
        # The archive is to hold what a checkout would, whatever the repository's attributes say.
        (folder / "info").mkdir(exist_ok=True)
        (folder / "info/attributes").write_text("* -export-ignore -export-subst\n")
        # The prefix gives even an empty commit an entry, without which tarfile refuses it.
        archive = await self.repository.git(folder, "archive", "--prefix=./", self.hash)
        return archive.rename(folder / "source.tar")


@dataclass(frozen=True)
class Repository:
    """A Git repository, and the credentials for it."""

    spec: Git
    secret: Mapping[str, str] = field(repr=False)
    where: str = "spec.git"
    """The field that `spec` is, for messages."""

    async def resolve(self, folder: Path) -> Commit:
        """Return the commit that `ref` names now. It costs one request, or none for a hash."""
        if not _URL.fullmatch(self.spec.url):
            raise FieldError(
                f"{self.where}.url",
                "must look like https://HOST/PATH or ssh://USER@HOST/PATH, "
                "with credentials only in secretRef",
            )
        ref = self.spec.ref or GitReference()
        if ref.commit:
            return Commit(self, ref.commit, ref.commit)
        if ref.semver and not ref.name:
            return await self._highest_tag(folder, ref.semver)
        if not (ref.name or ref.tag or ref.branch):
            return await self._default_branch(folder)
        wanted = ref.name or (_TAGS + ref.tag if ref.tag else f"refs/heads/{ref.branch}")
        if not _REFERENCE.fullmatch(wanted):
            raise FieldError(
                f"{self.where}.ref", f"{wanted!r} is no reference, like refs/heads/main"
            )
        if not (found := _hashes(await self._list(folder, wanted, f"{wanted}^{{}}")).get(wanted)):
            raise FieldError(
                f"{self.where}.ref", f"the repository has no {wanted}; name one that it has"
            )
        return Commit(self, wanted, found)

    async def _default_branch(self, folder: Path) -> Commit:
        """Return the head of master, as Flux does, or else of the repository's default branch."""
        listing = await self._list(folder, _MASTER, "HEAD")
        hashes = _hashes(listing)
        if _MASTER in hashes:
            return Commit(self, _MASTER, hashes[_MASTER])
        if "HEAD" not in hashes:
            raise FieldError(
                f"{self.where}.ref",
                "the repository has neither master nor a default branch; name one",
            )
        branch = _DEFAULT_BRANCH.search(listing)
        return Commit(self, branch[1] if branch else "HEAD", hashes["HEAD"])

    async def _highest_tag(self, folder: Path, within: str) -> Commit:
        try:
            wanted = Range.parse(within)
        except InvalidError as error:
            raise FieldError(f"{self.where}.ref.semver", str(error)) from None
        hashes = _hashes(await self._list(folder, f"{_TAGS}*"))
        # Flux takes no tag like v1 or v1.2 for a version.
        names = [name.removeprefix(_TAGS) for name in hashes if name.count(".") >= 2]
        highest = await asyncio.to_thread(wanted.highest, names)
        tags = {hashes[tag]: tag for name in highest if (tag := _TAGS + name) in hashes}
        if not tags:
            raise FieldError(
                f"{self.where}.ref.semver", f"no tag is in the range {within!r}; correct it"
            )
        found = await self._newest(folder, tags) if len(tags) > 1 else next(iter(tags))
        return Commit(self, tags[found], found)

    async def _newest(self, folder: Path, tags: Mapping[str, str]) -> str:
        """Return the hash that was committed last, of those by which `tags` are keyed."""
        await self.fetch(folder, *tags.values(), options=["--filter=tree:0"])
        output = await self.git(folder, "rev-list", "--no-walk=sorted", *tags)
        return output.read_text().split()[0]

    async def _list(self, folder: Path, *patterns: str) -> str:
        listing = await self.git(folder, "ls-remote", "--symref", "--", self.spec.url, *patterns)
        if listing.stat().st_size > _LONGEST_LISTING:
            raise FieldError(f"{self.where}.ref", "the repository has too many tags; name one")
        return listing.read_text("utf-8", "replace")

    async def fetch(self, folder: Path, *wanted: str, options: Sequence[str] = ()) -> None:
        """Make `folder` a repository that holds these commits, without their history."""
        await self.git(folder, "init", "--quiet", "--bare", "--template=", ".")
        shallow = ("--quiet", "--depth=1", "--no-tags", *options)
        await self.git(folder, "fetch", *shallow, "--", self.spec.url, *wanted)

    async def git(self, folder: Path, *arguments: str) -> Path:
        """Run git, and return the file that holds its output."""
        if not shutil.which("git"):
            raise KubeFedError("the controller cannot find git; install it")
        async with self._environment(folder) as env:
            ended = await programs.run(folder, "git", *arguments, env=env)
        if ended.code == 0:
            return ended.output
        # The limit on a file's size kills git, or its child that stores the pack.
        if ended.code < 0 or "invalid index-pack output" in ended.stderr:
            limit = f"{LARGEST_SOURCE // 2**20} MiB"
            raise KubeFedError(f"the commit came incomplete, or has over {limit}; check its size")
        # What the server says may be any page that the controller can reach, or our own request.
        lines = [line for line in ended.stderr.splitlines() if not line.startswith("remote:")]
        message = masked(" ".join(lines), self._confidential())
        if "could not read Username" in message:
            message = f"the server wants other credentials; check {self.where}.secretRef"
        raise KubeFedError(f"git {arguments[0]}: {message}")

    def _confidential(self) -> list[str]:
        keys = ("password", "bearerToken", "identity", "tls.key")
        values = [self.secret.get(key, "") for key in keys]
        return [*values, self._authorization().partition(" ")[2]]

    def _authorization(self) -> str:
        if token := self.secret.get("bearerToken", "").strip():
            if not token.isprintable():
                raise FieldError(f"{self.where}.secretRef", "bearerToken must be one line")
            return f"Bearer {token}"
        pair = [self.secret.get(key, "").strip() for key in ("username", "password")]
        return f"Basic {base64.b64encode(':'.join(pair).encode()).decode()}" if any(pair) else ""

    def _proxy(self) -> str | None:
        """Return the proxy as git spells it. Left alone, git reads the variables by other rules."""
        try:
            proxy = proxy_for(URL(self.spec.url), os.environ)
        except ValueError:
            raise FieldError(f"{self.where}.url", "its host or port is not valid") from None
        if proxy is None:
            return None
        scheme = "socks5h" if proxy.scheme == "socks5" else proxy.scheme
        # With its port, since git's default is 1080 for every scheme.
        return f"{scheme}://{proxy.raw_authority}"

    @asynccontextmanager
    async def _environment(self, folder: Path) -> AsyncIterator[dict[str, str]]:
        """Yield git's environment. Credentials stay off the command line and the scratch disk."""
        env = {
            "GIT_DIR": str(folder),
            "GIT_ALLOW_PROTOCOL": "http:https:ssh",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TERMINAL_PROMPT": "0",
        }
        # One pack, so that the limit on a file's size is one on the whole fetch.
        config = {"fetch.unpackLimit": "1", "gc.auto": "0", "maintenance.auto": "false"}
        if proxy := self._proxy():
            config["http.proxy"] = proxy
        with tempfile.TemporaryDirectory() as private:
            if self.spec.url.startswith("ssh:"):
                env["GIT_SSH_COMMAND"] = await self._ssh_command(Path(private))
            else:
                config |= self._http_config(Path(private))
            for number, (name, value) in enumerate(config.items()):
                env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
            yield env | {"GIT_CONFIG_COUNT": str(len(config))}

    async def _ssh_command(self, private: Path) -> str:
        if not all(map(self.secret.get, _SSH_KEYS)):
            raise FieldError(f"{self.where}.secretRef", "SSH needs identity and known_hosts")
        identity, hosts = (self._stored(private, key) for key in _SSH_KEYS)
        if passphrase := self.secret.get("password"):
            # In batch mode ssh asks for no passphrase, so our copy of the key loses it.
            unlock = ("ssh-keygen", "-p", "-N", "", "-f", identity)
            if (await programs.run(private, *unlock, env={}, stdin=passphrase.encode())).code:
                raise FieldError(
                    f"{self.where}.secretRef", "password does not open identity; check both"
                )
        user = [] if URL(self.spec.url).user else ["-l", "git"]
        return f"{_SSH} {shlex.join([*user, '-i', identity, '-o', f'UserKnownHostsFile={hosts}'])}"

    def _http_config(self, private: Path) -> dict[str, str]:
        config = {
            setting: self._stored(private, key)
            for key, setting in _CLIENT_KEYS.items()
            if self.secret.get(key)
        }
        if len(config) == 1:
            raise FieldError(
                f"{self.where}.secretRef", "has only one of tls.crt and tls.key; set both"
            )
        if authorization := self._authorization():
            config["http.extraHeader"] = f"Authorization: {authorization}"
        if config:
            config["http.followRedirects"] = "false"  # the credentials would follow too
        if authority := next(filter(self.secret.get, ("ca.crt", "caFile")), None):
            config["http.sslCAInfo"] = self._stored(private, authority)
        return config

    def _stored(self, private: Path, key: str) -> str:
        """Write one of the Secret's values to a new file, and return its path."""
        (file := private / key).touch(mode=0o600)
        file.write_text(f"{self.secret[key].strip()}\n", "utf-8")
        return str(file)


def _hashes(listing: str) -> dict[str, str]:
    """Return the commit of each reference. An annotated tag is listed last with its commit."""
    return {name: at for at, name in _LISTED.findall(listing)}
