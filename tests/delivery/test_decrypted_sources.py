"""No plaintext is on the host without a FederatedSecret that owns it, or longer than it is used."""

from contextlib import suppress
from functools import partial

import pytest

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.delivery.apply import sources
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.built import Built
from kubefed_py.delivery.models import StepError
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.objects import Key
from tests.builders import delivery
from tests.delivery.memory_host import MemoryHost

OWNER, DB, SOURCE = delivery("team", "app"), Key("team", "db"), Key("team", "db.decrypted")
FOLLOWS = {"templateFrom": {"name": SOURCE.name}}
PLAIN = Built(SECRETS.manifest(DB), [], [], [], [])
ENCRYPTED = PLAIN._replace(spec=FOLLOWS, annotations={names.DECRYPTED_ANNOTATION: "note"})
OTHER = PLAIN._replace(obj=CONFIG_MAPS.manifest(DB))


async def run(host, *build, then_forbidden=()):
    built = Compiler(partial(enabled_type, DEFAULT_TYPES), {}, OWNER).compile(build)
    writer = host.writer(OWNER)
    changes = await writer.dry_run(built, {})
    decrypted = sources.SourceWriter(writer, {"note": {"type": "Opaque", "data": {"a": "Yg=="}}})
    await decrypted.dry_run(built, changes)
    host.forbidden.update(then_forbidden)
    return await writer.apply(changes, decrypted.write)


@pytest.mark.parametrize(
    ("refused", "writes"),
    [
        ("FederatedSecret", []),
        ("Secret", ["FederatedSecret"]),
        ("FederatedConfigMap", ["FederatedSecret", "Secret"]),
        (None, ["FederatedSecret", "Secret", "FederatedConfigMap"]),
    ],
)
async def test_a_source_has_its_owner_wherever_a_run_stops(refused, writes):
    host = MemoryHost()
    with suppress(StepError):
        await run(host, OTHER, ENCRYPTED, then_forbidden=[("create", refused)])
    assert host.writes == writes
    if source := await host.find(SECRETS, SOURCE):
        [owner] = source["metadata"]["ownerReferences"]
        assert owner["uid"] == host.objects["FederatedSecret", DB]["metadata"]["uid"]


@pytest.mark.parametrize(
    ("now", "is_ours", "stays"),
    [
        pytest.param(PLAIN, True, False, id="nothing is encrypted any more"),
        pytest.param(ENCRYPTED, True, True, id="it is in use"),
        pytest.param(PLAIN._replace(spec=FOLLOWS), True, True, id="a manifest follows it"),
        pytest.param(PLAIN, False, True, id="someone else's Secret has the name"),
    ],
)
async def test_an_unused_source_is_deleted(now, is_ours, stays):
    host = MemoryHost()
    await (run(host, ENCRYPTED) if is_ours else host.create(SECRETS, SECRETS.manifest(SOURCE)))
    await sources.delete_unused(host.writer(OWNER), await run(host, now, OTHER))
    assert bool(await host.find(SECRETS, SOURCE)) == stays


async def test_a_source_that_may_not_be_deleted_is_named():
    host = MemoryHost()
    await run(host, ENCRYPTED)
    stored = await run(host, PLAIN, then_forbidden=[("delete", "Secret")])
    with pytest.raises(StepError, match=r"team/db\.decrypted.*let the account"):
        await sources.delete_unused(host.writer(OWNER), stored)
