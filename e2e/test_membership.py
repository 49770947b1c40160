"""`init`, `join` and `unjoin`.

Most tests use a spare control plane: a namespace of the host that no controller serves.
"""

import base64
import json
from dataclasses import dataclass, replace

import pytest

from e2e.harness.federated import on
from e2e.harness.fleet import Fleet, system, unique
from e2e.harness.fronts import TlsFront
from e2e.harness.templates import data
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.crds import CRDS
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.kube import builtin
from kubefed_py.kube.builtin import NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key, dig

GRANTS = (builtin.CLUSTER_ROLES, builtin.CLUSTER_ROLE_BINDINGS)


@dataclass
class Spare:
    fleet: Fleet
    name: str
    """Of its namespace, and of the member that it joins."""

    @property
    def member(self):
        return self.fleet.members[0]

    @property
    def account(self):
        return self.key(f"{self.name}-{self.fleet.host.name}")

    def key(self, name):
        return Key(self.name, name)

    async def run(self, *arguments, code=0):
        """Return what the command says. None of them has a result to print."""
        flag = f"--kubefed-namespace={self.name}"
        result = await self.fleet.kubefedctl(flag, *arguments, check=False)
        assert (result.code, result.out) == (code, ""), result.err
        return result.err

    async def join(self, *flags, code=0):
        context = f"--cluster-context={self.member.name}"
        return await self.run("join", self.name, context, *flags, code=code)

    async def unjoin(self, *flags, code=0):
        context = f"--cluster-context={self.member.name}"
        return await self.run("unjoin", self.name, context, *flags, code=code)

    async def cluster(self):
        return await self.fleet.host.get(CLUSTERS, self.key(self.name))

    async def configure(self, scope):
        host = self.fleet.host
        await host.create(NAMESPACES, NAMESPACES.manifest(Key("", self.name)))
        await host.create(CONFIGS, CONFIGS.manifest(self.key("kubefed"), spec={"scope": scope}))

    async def objects(self):
        """The version of each object that `join` may write."""
        places = [(self.fleet.host, kind) for kind in (CLUSTERS, SECRETS)]
        places += [(self.member, kind) for kind in (NAMESPACES, SERVICE_ACCOUNTS, SECRETS, *GRANTS)]
        return {
            (cluster.name, kind.kind, meta["name"]): meta["resourceVersion"]
            for cluster, kind in places
            for meta in (obj["metadata"] for obj in await cluster.items(kind, self.name))
            if (kind.namespaced or self.name in meta["name"])
            and meta["name"] != "default"
            and "deletionTimestamp" not in meta
        }


@pytest.fixture
async def blank(fleet):
    spare = Spare(fleet, unique("spare"))
    yield spare
    for cluster in (fleet.host, spare.member):
        await cluster.delete(NAMESPACES, Key("", spare.name))
    for kind in GRANTS:
        for obj in await spare.member.items(kind):
            if spare.name in obj["metadata"]["name"]:
                await spare.member.delete(kind, Key.of(obj))


@pytest.fixture
async def spare(blank):
    await blank.configure("Cluster")
    return blank


async def test_init_prepares_a_host_and_a_rerun_keeps_its_settings(fleet, blank):
    async def versions():
        kinds = (CRDS, TYPE_CONFIGS, CONFIGS)
        found = [obj for kind in kinds for obj in await fleet.host.items(kind, blank.name)]
        return {Key.of(obj): obj["metadata"]["generation"] for obj in found}

    assert f"Namespace {blank.name} created (dry run)" in await blank.run("init", "--dry-run")
    assert await fleet.host.find(NAMESPACES, Key("", blank.name)) is None

    await blank.run("init", "--scope=Namespaced")
    assert len(await fleet.host.items(TYPE_CONFIGS, blank.name)) == len(DEFAULT_TYPES)
    setting = {"spec": {"clusterHealthCheck": {"period": "7s"}}}
    config = await fleet.host.patch(CONFIGS, blank.key("kubefed"), setting)
    assert config["spec"]["scope"] == "Namespaced"
    await fleet.host.delete(TYPE_CONFIGS, blank.key("secrets"))
    before = await versions()

    assert await blank.run("init") == ""
    assert "cannot change" in await blank.run("init", "--scope=Cluster", code=255)
    assert await versions() == before


async def test_init_adds_the_types_to_a_host_that_has_only_a_config(fleet, spare):
    await spare.run("init")
    assert len(await fleet.host.items(TYPE_CONFIGS, spare.name)) == len(DEFAULT_TYPES)


async def test_init_dry_run_installs_no_crd(fleet):
    member = fleet.members[0]
    result = await fleet.kubefedctl("init", "--context", member.name, "--dry-run")
    assert f"{CLUSTERS.name} created (dry run)" in result.err
    assert await member.find(CRDS, Key("", CLUSTERS.name)) is None


async def test_join_is_safe_to_rerun_and_unjoin_undoes_it(fleet, spare):
    assert f"KubeFedCluster {spare.key(spare.name)} created (dry" in await spare.join("--dry-run")
    assert await spare.objects() == {}

    said = await spare.join("--cluster-labels=a=1,example.com/b=", "--cluster-labels", "c=3")
    cluster, made = await spare.cluster(), await spare.objects()
    assert cluster["metadata"]["labels"] == {"a": "1", "example.com/b": "", "c": "3"}
    assert cluster["spec"]["apiEndpoint"] == spare.member.connection.server
    host, member = fleet.host.name, spare.member.name
    role = f"kubefed-controller-manager:{spare.account.name}"
    assert set(made) == {
        (host, "KubeFedCluster", spare.name),
        (host, "Secret", f"{spare.name}-token"),
        (member, "Namespace", spare.name),
        (member, "ServiceAccount", spare.account.name),
        (member, "Secret", spare.account.name),
        (member, "ClusterRole", role),
        (member, "ClusterRoleBinding", role),
    }
    token = (await spare.member.get(SECRETS, spare.account))["data"]["token"]
    assert token not in said
    assert base64.b64decode(token).decode() not in said

    assert await spare.join() == f"{spare.name} joined\n"
    assert await spare.join("--dry-run") == f"{spare.name} joined (dry run)\n0 unchanged\n"
    assert "already exists" in await spare.join("--error-on-existing", code=255)
    assert "deleted (dry run)" in await spare.unjoin("--dry-run")
    assert await spare.objects() == made

    await spare.unjoin()
    assert await spare.objects() == {}
    assert "is not joined" in await spare.unjoin("--force", code=255)


async def test_a_new_secret_name_leaves_no_old_secret(fleet, spare):
    await spare.join("--secret-name=first")
    await spare.join("--secret-name=second")
    await spare.join()
    assert (await spare.cluster())["spec"]["secretRef"] == {"name": "second"}
    assert [Key.of(s).name for s in await fleet.host.items(SECRETS, spare.name)] == ["second"]


async def test_a_rerun_keeps_the_account_and_turns_tls_checks_back_on(fleet, spare, tmp_path):
    config = json.loads(fleet.kubeconfig.read_text())
    entry = next(c for c in config["contexts"] if c["name"] == spare.member.name)["context"]
    cluster = next(c for c in config["clusters"] if c["name"] == entry["cluster"])
    cluster["cluster"] = {"server": cluster["cluster"]["server"], "insecure-skip-tls-verify": True}
    (tmp_path / "insecure").write_text(json.dumps(config))
    await spare.join(f"--kubeconfig={tmp_path / 'insecure'}", "--host-cluster-name=hub")
    assert (await spare.cluster())["spec"]["disabledTLSValidations"] == ["*"]
    made = await spare.objects()

    await spare.join()
    spec = (await spare.cluster())["spec"]
    assert not spec.get("disabledTLSValidations")
    assert base64.b64decode(spec["caBundle"]) == spare.member.connection.ca
    assert set(await spare.objects()) == set(made)


async def test_a_member_moves_only_on_request_and_has_one_name(spare):
    await spare.join("--api-endpoint=https://member.invalid:6443", "--verify=false")
    assert (await spare.cluster())["spec"]["apiEndpoint"] == "https://member.invalid:6443"
    assert "already joined at https://member.invalid:6443" in await spare.join(code=255)
    await spare.join("--error-on-existing=false")
    assert (await spare.cluster())["spec"]["apiEndpoint"] == spare.member.connection.server
    twin = await spare.run("join", "twin", "--cluster-context", spare.member.name, code=255)
    assert f"already joined as {spare.name}" in twin


async def test_a_connection_that_cannot_be_shown_to_work_is_not_kept(spare, tmp_path):
    async with TlsFront(spare.member, tmp_path) as gone:
        pass
    said = await spare.join(f"--api-endpoint={gone.url}", code=255)
    assert "no controller answered" in said
    assert await spare.objects() == {}


async def test_another_clusters_endpoint_is_not_kept(fleet, spare, tmp_path):
    config, other = json.loads(fleet.kubeconfig.read_text()), fleet.members[1].connection
    both = base64.b64encode(spare.member.connection.ca + other.ca).decode()
    for entry in config["clusters"]:
        if entry["cluster"]["server"] == spare.member.connection.server:
            entry["cluster"]["certificate-authority-data"] = both
    (tmp_path / "config").write_text(json.dumps(config))
    flags = (f"--kubeconfig={tmp_path / 'config'}", f"--api-endpoint={other.server}")
    assert "HTTP 401" in await spare.join(*flags, code=255)
    assert await spare.objects() == {}


async def test_a_refused_write_rolls_the_join_back(fleet, spare):
    secret = SECRETS.manifest(spare.key("sealed"), immutable=True, stringData={"a": "b"})
    await fleet.host.create(SECRETS, secret)
    before = await spare.objects()
    said = await spare.join("--secret-name=sealed", "--error-on-existing=false", code=255)
    assert said.count("rolled back") == 5
    assert f"error: host: Secret {spare.key('sealed')}: " in said
    assert await spare.objects() == before


async def test_what_join_did_not_create_stays(fleet, spare):
    mine = spare.key("mine")
    await fleet.host.create(SECRETS, SECRETS.manifest(mine, stringData={"a": "b"}))
    await spare.member.create(NAMESPACES, NAMESPACES.manifest(Key("", spare.name)))
    before = await spare.objects()
    assert f"Secret {mine} already exists" in await spare.join("--secret-name=mine", code=255)
    assert await spare.objects() == before

    await spare.join("--secret-name=mine", "--error-on-existing=false")
    await spare.unjoin()
    assert set(await spare.objects()) == set(before)
    assert (await fleet.host.get(SECRETS, mine))["data"]["a"] == "Yg=="


async def test_unjoin_keeps_a_namespace_that_holds_other_things(spare):
    await spare.join()
    await spare.member.create(SECRETS, SECRETS.manifest(spare.key("theirs")))
    assert "stays, since it holds what is not ours" in await spare.unjoin()
    assert {name for _, _, name in await spare.objects()} == {spare.name, "theirs"}


async def test_unjoin_needs_force_when_it_cannot_clean_the_member(spare):
    await spare.join()
    made = await spare.objects()
    assert "--force" in await spare.unjoin("--cluster-context=lost", code=255)
    assert await spare.objects() == made
    assert "may remain" in await spare.unjoin("--cluster-context=lost", "--force")
    assert await spare.objects() == {k: v for k, v in made.items() if k[0] == spare.member.name}


async def test_unjoin_warns_when_the_account_is_not_where_it_looks(fleet, spare):
    await spare.join()
    assert "has no ServiceAccount" in await spare.unjoin("--cluster-context", fleet.members[1].name)


async def test_a_namespaced_control_plane_gets_only_its_namespace(fleet, blank):
    await blank.configure("Namespaced")
    await blank.join()
    secret = await fleet.host.get(SECRETS, blank.key(f"{blank.name}-token"))
    token = base64.b64decode(secret["data"]["token"]).decode()
    connection = replace(blank.member.connection, token=token, certificate=None, key=None)
    async with Client(connection, "e2e") as account:
        assert len(await account.items(SECRETS, blank.name)) == 1
        with pytest.raises(ApiError, match="forbidden"):
            await account.items(SECRETS, "default")
    await blank.unjoin()
    assert await blank.objects() == {}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        pytest.param(["Bad/Name"], "cannot be a member's name", id="member name"),
        pytest.param(["a", "--host-cluster-name=a:b"], "cannot be the host's name", id="host name"),
        pytest.param(["a", "--cluster-labels=a"], "write key=value", id="label without a value"),
        pytest.param(["a", "--cluster-labels=a=b c"], "not a label value", id="label value"),
        pytest.param(["a", "--secret-name=A_B"], "secretRef.name", id="secret name"),
        pytest.param(["a", "--api-endpoint=ftp://x.invalid"], "apiEndpoint", id="endpoint"),
        pytest.param(["a", "--cluster-context=lost"], "no context 'lost'", id="context"),
        pytest.param(["a", "--kubefed-namespace=absent"], "kubefedctl init", id="not a host"),
    ],
)
async def test_a_bad_join_writes_nothing(spare, arguments, complaint):
    context = f"--cluster-context={spare.member.name}"
    said = await spare.run("join", context, *arguments, code=255)
    assert complaint in said
    assert said.count("\n") == 1
    assert await spare.objects() == {}


async def test_placement_follows_a_join_and_an_unjoin(fleet):
    name, host, first = unique("self"), fleet.host, fleet.members[0]
    context = f"--cluster-context={host.name}"
    namespace = await fleet.namespace(on(first, name))
    placement = {"clusterSelector": {"matchLabels": {"guest": name}}}
    key = Key(namespace.key.name, "settings")
    obj = await fleet.create("ConfigMap", key, template=data(a="1"), placement=placement)
    await obj.propagated()

    await fleet.kubefedctl("join", name, context, f"--cluster-labels=guest={name}")
    try:
        await obj.propagated(name)
    finally:
        await fleet.kubefedctl("unjoin", name, context)
    await obj.propagated()
    await namespace.propagated(first)

    await obj.delete()
    await obj.gone()
    copy = await host.get(*obj.copy)
    assert (copy["data"], copy["metadata"]["labels"]) == ({"a": "1"}, {names.MANAGED_LABEL: "true"})
    assert await host.find(SECRETS, system(f"{name}-token")) is None
    home = await host.get(NAMESPACES, Key("", names.SYSTEM_NAMESPACE))
    assert dig(home, "metadata", "deletionTimestamp") is None
