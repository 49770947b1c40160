"""Fetching and building as the controller does, from real Git servers on loopback."""

import asyncio
import io
import socket
import tarfile

import orjson
import psutil
import pytest

from e2e.harness.commands import run
from e2e.harness.delivery import config_map
from e2e.harness.gitserver import over_http, over_ssh
from e2e.harness.waiting import eventually
from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.builder import Builder
from kubefed_py.delivery.models import Git, RunReason, StepError
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.source import archive, artifact
from kubefed_py.delivery.source.git import Repository
from kubefed_py.errors import KubeFedError
from kubefed_py.sandbox import pki
from tests.builders import delivery

FILES = {"a.yaml": config_map("a"), ".gitattributes": "* export-ignore"}
PLAIN = {"recipe": {}, "variables": {}, "identities": []}


@pytest.fixture
async def server(tmp_path):
    async with over_http(tmp_path / "git") as server:
        yield server


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    yield tmp_path / "scratch"
    assert not list((tmp_path / "scratch").iterdir())


@pytest.fixture
def builder(kustomize, scratch):
    return Builder(Settings(kustomize=kustomize, scratch=scratch))


def resolve(builder, url, secret=None, **ref):
    return builder.resolve(
        delivery("a", "b"), Repository(Git.parse({"url": url, "ref": ref}), secret or {}), 60
    )


async def names(builder, commit):
    built = await builder.build(delivery("a", "b"), commit, PLAIN, 60)
    return [obj["metadata"]["name"] for obj, *_ in orjson.loads(built)]


async def test_each_kind_of_reference_beats_the_next(builder, server):
    repository, hashes = await server.repository(FILES), {}
    for name in ("v1.2.0", "1.10.0", "v2.0.0", "v1.11.0-rc.1", "latest", "pull", "branch", "head"):
        await repository.commit({"b.yaml": config_map(name)})
        hashes[name] = await repository.git("rev-parse", "HEAD")
        await repository.git("tag", "--annotate", "--message=Tag", name)
    await repository.git("branch", "live", hashes["branch"])
    await repository.git("update-ref", "refs/pull/7/head", hashes["pull"])
    ref = {}
    for field, value, at, prefix in (
        ("branch", None, "head", "master@"),
        ("branch", "live", "branch", "live@"),
        ("tag", "latest", "latest", "latest@"),
        ("semver", ">= 1.2, < 2", "1.10.0", "1.10.0@"),
        ("name", "refs/pull/7/head", "pull", "refs/pull/7/head@"),
        ("commit", hashes["v1.2.0"], "v1.2.0", ""),
    ):
        ref[field] = value
        commit = await resolve(builder, repository.url, **ref)
        assert commit.revision == f"{prefix}sha1:{hashes[at]}"
        if field in ("tag", "commit"):
            assert await names(builder, commit) == ["a", at]


async def test_a_range_picks_the_tag_that_flux_would(builder, server, monkeypatch):
    repository = await server.repository(FILES)
    tags = ("v1.1.0", "v1.2.0-rc.1", "v3", "v0.1.0+a", "v0.1.0+c", "v0.1.0+b")
    for day, tag in enumerate(tags, 1):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2020-01-0{day}T00:00:00Z")
        await repository.commit({})
        await repository.git("tag", "--annotate", "--message=Tag", tag)
    for filters in ("false", "true"):
        await repository.git("config", "uploadpack.allowFilter", filters)
        assert (await resolve(builder, repository.url, semver="<1")).wanted.endswith("+b")
    for within, tag in ((">=1.0.0-0", "v1.2.0-rc.1"), (">=1.0.0-0, !=1.2.0-rc.1", "v1.1.0")):
        assert (await resolve(builder, repository.url, semver=within)).wanted == f"refs/tags/{tag}"


async def test_without_a_ref_master_beats_the_default_branch(builder, server):
    repository = await server.repository(FILES)
    await repository.git("switch", "--create", "trunk")
    revision = await repository.commit({"b.yaml": config_map("b")})
    assert await names(builder, await resolve(builder, repository.url)) == ["a"]
    await repository.git("branch", "--delete", "master")
    commit = await resolve(builder, repository.url)
    assert commit.revision == revision.replace("master", "trunk")
    assert await names(builder, commit) == ["a", "b"]
    with pytest.raises(StepError, match="has no refs/heads/master"):
        await resolve(builder, repository.url, branch="master")
    await repository.git("symbolic-ref", "HEAD", "refs/heads/unborn")
    with pytest.raises(StepError, match="neither master nor a default branch"):
        await resolve(builder, repository.url)


@pytest.mark.parametrize(
    ("url", "ref", "message"),
    [
        ("ssh://-v@{address}/a", {}, "spec.git.url"),
        ("http://user:hunter2@{address}/a", {}, "only in secretRef"),
        ("{url}\n", {}, "spec.git.url"),
        ("{url}-absent", {}, "not found"),
        ("{url}", {"name": "--upload-pack=true"}, "is no reference"),
        ("{url}", {"branch": "*"}, "is no reference"),
        ("{url}", {"branch": "main"}, "has no refs/heads/main"),
        ("{url}", {"semver": "nonsense"}, "semver: 'nonsense' is no range"),
        ("{url}", {"semver": "2.x"}, "no tag is in the range"),
    ],
)
async def test_refused_addresses(builder, server, url, ref, message):
    repository = await server.repository(FILES)
    await repository.git("tag", "v1.0.0")
    address = server.url.removeprefix("http://")
    with pytest.raises(StepError, match=message) as caught:
        await resolve(builder, url.format(url=repository.url, address=address), **ref)
    assert caught.value.reason is RunReason.ARTIFACT_FAILED
    assert "hunter2" not in str(caught.value)


async def test_a_token_and_a_ca(builder, tmp_path):
    async with over_http(tmp_path / "git", tls=True) as server:
        url, server.authorization = (await server.repository({})).url, "Bearer right"
        with pytest.raises(StepError, match="certificate"):
            await resolve(builder, url, {"bearerToken": "right"})
        with pytest.raises(StepError, match=r"spec\.git\.secretRef") as caught:
            await resolve(builder, url, {"bearerToken": "hunter2", "ca.crt": server.ca})
        assert "hunter2" not in str(caught.value)
        commit = await resolve(builder, url, {"bearerToken": "right\n", "ca.crt": server.ca})
        assert await names(builder, commit) == []


async def test_ca_file_and_a_client_certificate(builder, tmp_path):
    clients = pki.Authority("clients")
    other = clients.certificate.decode()
    pair = dict(zip(("tls.crt", "tls.key"), map(bytes.decode, clients.issue("us")), strict=True))
    async with over_http(tmp_path / "git", tls=True, client_ca=other) as server:
        url, trust = (await server.repository(FILES)).url, {"caFile": server.ca}
        assert await names(builder, await resolve(builder, url, trust | pair)) == ["a"]
        for secret, message in (
            (trust, "git ls-remote"),
            (trust | pair | {"ca.crt": other}, "certificate"),
            (trust | {"tls.crt": pair["tls.crt"]}, "set both"),
        ):
            with pytest.raises(StepError, match=message):
                await resolve(builder, url, secret)


async def test_ssh_with_a_passphrase_and_no_user(builder, server, tmp_path):
    async with over_ssh(await server.repository(FILES)) as (url, secret):
        (key := tmp_path / "key").touch(mode=0o600)
        key.write_text(secret["identity"])
        await run("ssh-keygen", "-p", "-a", "1", "-N", "open up", "-f", key)
        url, locked = url.replace("git@", ""), secret | {"identity": key.read_text()}
        for each in (locked, secret):
            commit = await resolve(builder, url, each | {"password": "open up"})
            assert commit.revision.startswith("master@")
        with pytest.raises(StepError, match="password does not open identity"):
            await resolve(builder, url, locked | {"password": "wrong"})


@pytest.mark.parametrize("drops", [False, True], ids=["refused", "dropped"])
async def test_an_unreachable_artifact_names_the_network_policy(builder, monkeypatch, drops):
    with socket.socket() as closed, socket.socket() as earlier:
        closed.bind(("127.0.0.1", 0))
        if drops:  # a full backlog answers nothing
            monkeypatch.setattr(artifact, "_CONNECT_TIMEOUT", 0.05)
            closed.listen(0)
            earlier.connect(closed.getsockname())
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/a.tar.gz"
        cause = "timed out" if drops else "refused"
        with pytest.raises(StepError, match=rf"{cause}; .*delivery\.fluxNetworkPolicy\.enabled"):
            await names(builder, artifact.Artifact("a", "sha256:0", url))


async def test_ssh_needs_the_key_and_a_known_host(builder, server):
    repository = await server.repository(FILES)
    async with over_ssh(repository) as (url, secret), over_ssh(repository) as (_, other):
        assert await names(builder, await resolve(builder, url, secret)) == ["a"]
        for key, message in (("identity", "Permission denied"), ("known_hosts", "Host key")):
            with pytest.raises(StepError, match=message):
                await resolve(builder, url, {**secret, key: other[key]})
        with pytest.raises(StepError, match="needs identity and known_hosts"):
            await resolve(builder, url)


async def test_too_large_a_commit(builder, server):
    repository = await server.repository({})
    with (repository.folder / "zeros").open("wb") as file:
        file.truncate(archive.LARGEST_SOURCE + 1)
    await repository.commit({})
    with pytest.raises(StepError, match="over 100 MiB"):
        await names(builder, await resolve(builder, repository.url))


async def test_too_deep_a_commit(builder, server):
    repository = await server.repository({"a/" * archive.DEEPEST_PATH + "b.yaml": ""})
    with pytest.raises(StepError, match="over 100 parts") as caught:
        await names(builder, await resolve(builder, repository.url))
    assert caught.value.reason is RunReason.ARTIFACT_FAILED


class Stalled:
    """A source that answers when it is told to."""

    fingerprint = ""

    def __init__(self):
        self.asked, self.answer = 0, asyncio.Event()

    async def download(self, _):
        self.asked += 1
        await self.answer.wait()
        raise KubeFedError("no")

    resolve = download


@pytest.mark.parametrize("step", ["resolve", "build"])
@pytest.mark.parametrize(("namespaces", "at_once"), [("aaaaaa", 2), ("aaaaab", 3), ("abcdef", 4)])
async def test_fetches_take_turns(builder, step, namespaces, at_once):
    source, rest = Stalled(), (PLAIN,) if step == "build" else ()
    calls = [getattr(builder, step)(delivery(each, "x"), source, *rest, 60) for each in namespaces]
    ends = asyncio.gather(*calls, return_exceptions=True)

    async def have_begun():
        assert source.asked

    await eventually(have_begun)
    waiting = source.asked
    source.answer.set()
    assert list(map(str, await ends)) == ["no"] * len(namespaces)
    assert waiting == at_once


async def test_a_build_that_never_ends_is_killed(server, scratch, tmp_path):
    program, record = tmp_path / "kustomize", tmp_path / "pid"
    program.write_text(f"#!/bin/sh\necho $$ >{record}\nexec /bin/sleep 600\n")
    program.chmod(0o755)
    builder = Builder(Settings(kustomize=str(program), scratch=scratch))
    commit = await resolve(builder, (await server.repository(FILES)).url)
    with pytest.raises(StepError, match=r"took over 0\.001s"):
        await builder.build(delivery("a", "b"), commit, PLAIN, 0.001)

    async def running():
        assert record.exists()
        assert record.read_text()
        return psutil.Process(int(record.read_text()))

    building = asyncio.create_task(names(builder, commit))
    process = await eventually(running)
    building.cancel()
    await asyncio.wait([building])

    async def ended():
        assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    await eventually(ended)


def entry(name, kind=tarfile.REGTYPE, link="", size=0):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size = kind, link, size
    return info


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry("../escaped")], "leaves the source"),
        ([entry("a", tarfile.SYMTYPE, ".."), entry("a/escaped")], "cannot be unpacked"),
        ([entry("a", tarfile.LNKTYPE, "../source.tar")], "is no file"),
        ([entry("a", tarfile.FIFOTYPE)], "is no file"),
        ([entry("a", size=6), entry("b", size=6)], "use a smaller one"),
        ([entry("a/" * 1100, tarfile.DIRTYPE)], "over 100 parts"),
    ],
)
def test_archives_that_are_refused(tmp_path, monkeypatch, entries, message):
    monkeypatch.setattr(archive, "LARGEST_SOURCE", 10)
    with tarfile.open(tmp_path / "source.tar", "w") as packed:
        for each in entries:
            packed.addfile(each, io.BytesIO(bytes(each.size)))
    with pytest.raises(InvalidError, match=message):
        archive.unpack(tmp_path / "source.tar", tmp_path / "root")
    assert not (tmp_path / "escaped").exists()
