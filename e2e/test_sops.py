"""`spec.decryption`: from files that the real sops has encrypted, to Secrets and nothing else."""

import gzip
import json
from base64 import b64decode

import pytest
from pyrage.x25519 import Identity

from e2e.harness.delivery import ACCOUNT, binding, config_map, tenant_in
from e2e.harness.faults import encoded
from e2e.harness.federated import KINDS, on
from e2e.harness.sops import Sops
from e2e.harness.waiting import eventually
from e2e.test_secrecy import MARK, is_marked
from kubefed_py.api import names
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.delivery.models import KUSTOMIZATIONS, NAME_LABEL
from kubefed_py.kube.builtin import EVENTS, ROLE_BINDINGS, ROLES, SECRETS

FEDERATED = KINDS["Secret"].federated
DECRYPTION = {"provider": "sops", "secretRef": {"name": "age"}}
DOCKER = "kubernetes.io/dockerconfigjson"


@pytest.fixture
async def tenant(fleet, namespace, tmp_path):
    await fleet.controller.restart("-v", "4")
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        yield tenant
    await fleet.controller.restart()


def secret(name, **fields):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, **fields}


async def assert_no_leak(fleet, namespace, *texts):
    """Search all that the host and the controller show for the values, and for the key."""
    host = fleet.host
    owners = await host.items(KUSTOMIZATIONS, namespace)
    texts = [*texts, json.dumps(owners), fleet.controller.log()]
    for resource in (EVENTS, ROLLOUTS, FEDERATED, KINDS["ConfigMap"].federated):
        texts.append(json.dumps(await host.items(resource, namespace)))
    texts.append(await fleet.controller.fetch("metrics", "/metrics"))
    uids = ",".join(each["metadata"]["uid"] for each in owners)
    for label in (names.RECORD_LABEL, names.REVISION_LABEL):
        records = await host.items(SECRETS, names.SYSTEM_NAMESPACE, f"{label} in ({uids})")
        assert records
        texts += (
            gzip.decompress(b64decode(v)).decode() for r in records for v in r["data"].values()
        )
    assert not [text for text in texts if is_marked(text) or "AGE-SECRET-KEY" in text]


async def test_encrypted_files_become_secrets_and_show_nowhere_else(fleet, tenant, tmp_path):
    host, members, namespace = fleet.host, fleet.members[:2], tenant.namespace
    sops = await Sops.fetch(tmp_path)
    source = tenant.key("db.decrypted")
    printed = []

    def db(version, **fields):
        return sops.manifests(secret("db", stringData={"password": f"{MARK}-{version}"}, **fields))

    async def hold(version):
        for member in members:
            expected = {"data/password": encoded(f"{MARK}-{version}")}
            await member.has(SECRETS, tenant.key("db"), expected)

    async def run(files, *expected):
        revision = await repository.commit(files)
        await app.request()
        return await app.reports(*expected or ["ReconciliationSucceeded", revision])

    async def ctl(*arguments, **options):
        result = await fleet.kubefedctl(*arguments, "-n", namespace, check=False, **options)
        printed.append(result.out + result.err)
        return result

    async def preview(command, *flags):
        root = f"--source-root={repository.folder}"
        return await ctl(command, "-f", "-", root, *flags, stdin=json.dumps(await app.get()))

    # A wrong key, a missing right and a name that is taken each change nothing.
    keys = SECRETS.manifest(tenant.key("age"), stringData={"a.agekey": str(Identity.generate())})
    await host.create(SECRETS, keys)
    pair = {"tls.crt": encoded("public"), "tls.key": encoded(MARK)}
    tls = secret("tls", type="kubernetes.io/tls", immutable=True, data=pair)
    auths = json.dumps({"auths": {"example.com": {"password": MARK}}})
    pull = secret("pull", type=DOCKER, stringData={".dockerconfigjson": auths})
    files = {
        "a/db.yaml": db(1),
        "a/tls.yaml": sops.manifests(tls, encrypted_regex=r"^tls\.key$"),
        "a/pull.yaml": sops.manifests(pull),
        "a/plain.yaml": config_map("plain"),
        "b/other.yaml": config_map("other"),
    }
    common = {"decryption": DECRYPTION, "placement": on(*members), "wait": True}
    repository, app = await tenant.deliver(files, path="a", rollout={}, force=True, **common)
    await app.reports("BuildFailed", f"a/db.yaml: is encrypted for {sops.identity.to_public()}")
    await host.patch(SECRETS, tenant.key("age"), {"stringData": {"b.agekey": str(sops.identity)}})
    await app.request()
    await app.reports("ReconciliationFailed", "let the account create, update and delete Secrets")
    role = tenant.key("sources")
    rule = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create", "update", "delete"]}
    await host.create(ROLES, ROLES.manifest(role, rules=[rule]))
    await host.create(ROLE_BINDINGS, binding(ROLE_BINDINGS, role, role.name, tenant.key(ACCOUNT)))
    theirs = await host.create(SECRETS, SECRETS.manifest(source, stringData={"a": "theirs"}))

    async def conflicts():  # once the API server has heard of the role
        await app.request()
        assert "db.decrypted, which is not its source" in json.dumps((await app.get())["status"])

    await eventually(conflicts)
    assert await host.items(SECRETS, namespace, names.SOURCE_LABEL) == []
    assert await host.items(KINDS["ConfigMap"].federated, namespace) == []
    assert await host.get(SECRETS, source) == theirs

    # With no key, a preview shows the Secrets that a run will make.
    diff = await preview("diff", "--show-secrets")
    assert (diff.code, diff.err) == (1, ""), diff
    assert "password" in diff.out
    assert "WaitingForSource" not in diff.out
    assert "password: '***'" in (await preview("render", "--show-secrets")).out
    assert (await preview("validate")).code == 0, printed[-1]
    await host.delete(SECRETS, source)
    await run({})
    await hold(1)
    await members[0].has(SECRETS, tenant.key("tls"), {"data": pair, "immutable": True})
    expected = {"type": DOCKER, "data": {".dockerconfigjson": encoded(auths)}}
    await members[0].has(SECRETS, tenant.key("pull"), expected)
    assert (await preview("diff")).code == 0, printed[-1]

    # A rotation is no release, and Ready waits for it. A file that was tampered with stops all.
    await repository.commit({"a/db.yaml": (second := db(2))})
    diff = await preview("diff")
    assert (diff.code, "/db" in diff.out, "/tls" in diff.out) == (1, True, False), diff
    await run({})
    for member in members:
        copy = await member.get(SECRETS, tenant.key("db"))
        assert copy["data"] == {"password": encoded(f"{MARK}-2")}
    assert (await host.items(ROLLOUTS, namespace))[0]["status"]["release"] == 1
    tampered = {"a/db.yaml": db(3).replace("name: db", "name: stolen")}
    await run(tampered, "BuildFailed", "a/db.yaml: its MAC does not match")
    assert await host.find(FEDERATED, tenant.key("stolen")) is None

    # A source that was edited or deleted is put back.
    await host.patch(SECRETS, source, {"stringData": {"password": "edited"}, "immutable": True})
    await host.delete(SECRETS, tenant.key("tls.decrypted"))
    await run({"a/db.yaml": second})
    await hold(2)
    assert (await host.get(SECRETS, tenant.key("tls.decrypted")))["data"] == pair

    # A source goes with what is pruned, and an undo says that it cannot bring it back.
    await run({"a/pull.yaml": None, "a/db.yaml": db(4, type="kubernetes.io/basic-auth")})
    await members[0].has(SECRETS, tenant.key("db"), {"type": "kubernetes.io/basic-auth"})
    await host.lacks(SECRETS, tenant.key("pull.decrypted"))
    await run({"a/plain.yaml": config_map("plain", v="2"), "a/tls.yaml": None})
    await app.edit(suspend=True)
    refusal = await ctl("rollout", "undo", "fleetkustomization/app")
    assert "tls has been pruned, and no release keeps" in refusal.err
    await assert_no_leak(fleet, namespace, *printed)

    # It stays when its Secret is let go, and the next owner writes it.
    before = await host.get(SECRETS, source)
    await app.delete()
    await repository.commit({"b/db.yaml": db(5, type="kubernetes.io/basic-auth")})
    heir = await tenant.create("heir", repository, path="b", rollout={}, **common)
    await heir.reports()
    await hold(5)
    assert (await host.get(FEDERATED, tenant.key("db")))["metadata"]["labels"][NAME_LABEL] == "heir"
    assert (await host.get(SECRETS, source))["metadata"]["uid"] == before["metadata"]["uid"]
    await assert_no_leak(fleet, namespace)

    # It goes when nothing in its Secret is encrypted, and has an owner when it comes back.
    plain = secret("db", type="kubernetes.io/basic-auth", stringData={"password": "public"})
    await repository.commit({"b/db.yaml": plain})
    await heir.request()
    await host.lacks(SECRETS, source)
    await members[1].has(SECRETS, tenant.key("db"), {"data/password": encoded("public")})
    await repository.commit({"b/db.yaml": db(6, type="kubernetes.io/basic-auth")})
    await heir.request()
    await hold(6)
    await heir.delete()
    await host.lacks(SECRETS, source)
