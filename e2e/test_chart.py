"""The Helm chart, on a host that nothing else has prepared. The last test uninstalls it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from e2e.harness.bare import bare_fleet
from e2e.harness.cleanup import JUNK, Policies, junk, may
from e2e.harness.commands import run
from e2e.harness.delivery import config_map, tenant_in
from e2e.harness.federated import on
from e2e.harness.fleet import system
from e2e.harness.helm import run_helm
from e2e.harness.life_cycle import Case, live_and_die
from e2e.harness.templates import data
from e2e.harness.waiting import eventually
from kubefed_py.admin.join import JoinRequest, join
from kubefed_py.admin.plane import connect
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.crds import CRDS
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.names import RELEASE_LABEL, SYSTEM_NAMESPACE
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.delivery.models import FINALIZER, HELM_RELEASES, KUSTOMIZATIONS
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES, PODS, ROLES
from kubefed_py.objects import Key, Resource
from kubefed_py.sandbox import binaries

CHART = Path(__file__).parents[1] / "config/chart"
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")
RELEASE = ("kubefed", CHART, "-n", SYSTEM_NAMESPACE)


async def helm(fleet, *arguments):
    return await run_helm(f"--kubeconfig={fleet.kubeconfig}", *arguments)


async def promtool(*arguments, **options):
    # conda-forge's prometheus package leaves it out, so it cannot be fetched as helm is.
    program = shutil.which("promtool") or pytest.skip("needs promtool on PATH")
    return await run(program, *arguments, **options)


async def kubeconfig_of(fleet, namespace, account):
    token = (await fleet.host.kubectl("create", "token", account, "-n", namespace)).out.strip()
    config = json.loads((fleet.sandbox.folder / "pki/host.kubeconfig").read_text())
    config["users"][0]["user"] = {"token": token}
    file = fleet.sandbox.folder / f"pki/account-{account}.kubeconfig"
    file.write_text(json.dumps(config))
    return file


async def run_as_deployed(fleet, *flags, python=sys.executable):
    """The sandbox runs no containers, so the pod's command runs here, as the pod's account."""
    pod = (await fleet.host.get(DEPLOYMENTS, system("kubefed-py")))["spec"]["template"]["spec"]
    (container,), ports = pod["containers"], fleet.controller.ports
    fleet.controller.command = [
        *(str(python), "-m", "kubefed_py.cli.controller", *container["args"], *flags),
        f"--kubeconfig={await kubeconfig_of(fleet, SYSTEM_NAMESPACE, pod['serviceAccountName'])}",
        *(f"--{name}-addr=127.0.0.1:{ports[name]}" for name in ("healthz", "metrics")),
    ]
    await fleet.controller.restart()


@pytest.fixture(scope="module")
async def installed(tmp_path_factory):
    async with bare_fleet(tmp_path_factory.mktemp("chart"), 3) as fleet:
        strict = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        await fleet.host.create(NAMESPACES, NAMESPACES.manifest(Key("", SYSTEM_NAMESPACE), strict))
        await helm(fleet, "install", *RELEASE)
        async with connect(fleet.kubeconfig) as plane:
            for member in fleet.members:
                await join(plane, JoinRequest(member.name))
        await run_as_deployed(fleet)
        yield fleet


@pytest.fixture
async def fleet(installed):
    return installed


async def test_its_pods_meet_the_restricted_standard(fleet):
    async def admitted():
        assert len(await fleet.host.items(PODS, SYSTEM_NAMESPACE)) == 2

    await eventually(admitted)


async def test_its_rights_serve_default_and_later_types(fleet, namespace):
    await live_and_die(fleet, "ConfigMap", Key(namespace, "a"), Case(data(a="b"), "data/a"))
    await fleet.kubefedctl("enable", ROLES.name)
    await live_and_die(fleet, FederatedType.wrapping(ROLES), Key(namespace, "a"), Case({}))
    await fleet.follows_a_source(Key(namespace, "source"), fleet.members[0])
    assert "forbidden" not in fleet.controller.log()


async def test_a_tenant_has_its_workloads_and_no_more(fleet, namespace):
    kubectl, account = fleet.host.kubectl, f"{namespace}:tenant"
    await kubectl("-n", namespace, "create", "serviceaccount", "tenant")
    role = ("--clusterrole=kubefed-py-tenant-edit", f"--serviceaccount={account}")
    await kubectl("-n", namespace, "create", "rolebinding", "tenant", *role)
    file = await kubeconfig_of(fleet, namespace, "tenant")
    for question, answer in {
        "create federateddeployments": "yes",
        "create federateddeployments -n default": "no",
        "patch federateddeployments --subresource=status": "no",
        "patch federatednamespaces": "no",
        "patch fleetrollouts": "no",
        "create federatedroles.types.kubefed.io": "no",
    }.items():
        asking = ("auth", "can-i", f"--as=system:serviceaccount:{account}", "-n", namespace)
        assert (await kubectl(*asking, *question.split(), check=False)).out.strip() == answer
    obj = await fleet.create("ConfigMap", Key(namespace, "a"), placement=on(), template={})
    await obj.propagated()
    for target in ([], ["cm/a"]):
        shown = await fleet.kubefedctl("status", *target, "-n", namespace, f"--kubeconfig={file}")
        assert "FederatedConfigMap/a" in shown.out


async def test_cleanup_waits_for_its_rights_and_then_needs_no_more(fleet, namespace):
    await fleet.controller.restart("--enable-cleanup")
    obj = await fleet.create("Secret", Key(namespace, "a"), JUNK, placement=on(), template={})
    await obj.propagated()
    await helm(fleet, "upgrade", *RELEASE, "--set=cleanup.enabled=true")
    await run_as_deployed(fleet)
    async with Policies(fleet) as policies:
        kind = obj.kind.federated
        await policies.grant("", may("list delete", kind.plural, kind.group))
        await policies.run(await policies.create(namespace, match={}))
        await policies.run(await policies.create("", host=True, match=junk(kind.kind)))
        await obj.gone()


async def test_promtool_objects_only_to_kubefeds_gauge_names(fleet):
    page = await fleet.controller.fetch("metrics", "/metrics")
    result = await promtool("check", "metrics", stdin=page, check=False)
    assert sorted((result.out + result.err).splitlines()) == [
        f'{name} non-counter metrics should not have "_total" suffix'
        for name in ("joined_cluster_total", "kubefedcluster_total")
    ]


def copies(state):
    return f'kubefed_copies{{JOB,cluster="a",state="{state}"}}'


async def test_each_alert_fires_alone_for_its_cause(tmp_path):
    shown = await run_helm("template", "k", CHART, "-n=x", "--set=monitoring.alerts.enabled=true")
    (rules,) = [o["spec"] for o in yaml.safe_load_all(shown.out) if o["kind"] == "PrometheusRule"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    leader, ready = "leader_election_master_status{JOB}", 'kubefedcluster_total{JOB,state="ready"}'
    bucket = 'kubefed_propagation_duration_seconds_bucket{JOB,le="%s"}'
    drift, one, zero, rising = "kubefed_drift_repairs_total{JOB}", "1+0x150", "0+0x150", "0+5x150"
    well = {leader: one, ready: one, copies("Propagated"): one, drift: one}
    well |= {bucket % edge: rising for edge in ("60", "300", "+Inf")}
    causes = {
        "KubeFedNoLeader": {leader: zero},
        "KubeFedShardNotLed": {leader.replace("JOB", 'JOB,name="kubefed-controller-2-of-2"'): zero},
        "KubeFedMemberNotReady": {ready: zero},
        "KubeFedMemberNotClaimed": {copies("NotClaimed"): one},
        "KubeFedRemovalsHeld": {copies("RemovalHeld"): one},
        "KubeFedMemberPaused": {copies("Paused"): one},
        "KubeFedCopiesStuck": {copies("UpdateFailed"): one},
        "KubeFedPropagationSlow": {bucket % "60": zero},
        "KubeFedConstantDrift": {drift: rising},
    }
    assert causes.keys() == {rule["alert"] for rule in rules["groups"][0]["rules"]}
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": name.replace("JOB", 'job="kubefed-py",namespace="x"'), "values": values}
                for name, values in (well | cause).items()
            ],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "4m", "exp_samples": []},
                {
                    "expr": firing,
                    "eval_time": "140m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                },
            ],
        }
        for alert, cause in causes.items()
    ]
    (tmp_path / "t.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    await promtool("test", "rules", tmp_path / "t.yaml")


async def test_kubefeds_values_land_where_they_did(tmp_path):
    toleration = {"key": "a", "operator": "Exists"}
    resources = {"limits": {"cpu": "1", "memory": "2Gi"}, "requests": {"cpu": "1", "memory": "1Gi"}}
    controller = {
        "annotations": {"on": "deployment"},
        "podAnnotations": {"on": "pods", "prometheus.io/port": 9090},
        "forceRedeployment": True,
        "replicaCount": 3,
        "repository": "registry.example.com",
        "image": "a",
        "tag": "b",
        "imagePullPolicy": "Always",
        "logLevel": 4,
        "env": {"A": 1},
        "resources": resources,
    }
    manager = {
        "controller": controller,
        "service": {"labels": {"team": "a", "app.kubernetes.io/name": "other"}},
        "commonNodeSelector": {"a": "b"},
        "commonTolerations": [toleration],
        "imagePullSecrets": [{"name": "a"}],
        "clusterAvailableDelay": "",
        "syncController": {"maxConcurrentReconciles": None, "adoptResources": "Disabled"},
        "webhook": {"replicaCount": 1},
        "certManager": {"enabled": False},
        "postInstallJob": {"tag": "1.17.16"},
    }
    (tmp_path / "values").write_text(json.dumps({"controllermanager": manager}))
    shown = await run_helm("template", "k", CHART, "-f", tmp_path / "values")
    made = {obj["kind"]: obj for obj in yaml.safe_load_all(shown.out)}
    deployment, labels = made["Deployment"], made["Service"]["metadata"]["labels"]
    template = deployment["spec"]["template"]
    on_pods, pod = template["metadata"]["annotations"], template["spec"]
    assert deployment["metadata"].get("annotations") == {"on": "deployment"}
    assert on_pods.keys() == {"on", "prometheus.io/port", "rollme", "checksum/config"}
    assert (on_pods["on"], on_pods["prometheus.io/port"]) == ("pods", "9090")
    assert (labels["team"], labels["app.kubernetes.io/name"]) == ("a", "kubefed-py")
    assert (deployment["spec"]["replicas"], pod["nodeSelector"]) == (3, {"a": "b"})
    assert (pod["tolerations"], pod["imagePullSecrets"]) == ([toleration], [{"name": "a"}])
    (container,) = pod["containers"]
    assert container["image"] == "registry.example.com/a:b"
    assert (container["imagePullPolicy"], container["resources"]) == ("Always", resources)
    assert "--v=4" in container["args"]
    assert {"name": "A", "value": "1"} in container["env"]
    adopting = {"syncController": {"adoptResources": "Disabled"}}
    assert made["KubeFedConfig"]["spec"] == {"scope": "Cluster", **adopting}


async def test_each_shard_needs_a_replica():
    shards = ("template", "k", CHART, "--set=controllermanager.controller.shards=3")
    assert "each shard needs a replica" in (await run_helm(*shards, check=False)).err
    shown = await run_helm(*shards, "--set=controllermanager.controller.replicaCount=4")
    assert "- --shards=3\n" in shown.out
    assert "resourceNames: [kubefed-controller]" not in shown.out


async def test_the_namespaced_scope_installs_with_no_cluster_wide_rights(fleet):
    cluster = fleet.members[0]
    place = (f"--kube-context={cluster.name}", "-n=team", "--create-namespace")
    values = "--set=global.scope=Namespaced,cleanup.enabled=true,delivery.enabled=true"
    await helm(fleet, "install", "k", CHART, *place, values)
    await cluster.has(CONFIGS, Key("team", "kubefed"), {"spec/scope": "Namespaced"})
    assert "kubefed-py" not in (await cluster.kubectl("get", "clusterroles")).out
    editors = await cluster.get(ROLES, Key("team", "kubefed-py-tenant-edit"))
    verbs = {name: rule["verbs"] for rule in editors["rules"] for name in rule["resources"]}
    assert verbs["fleetcleanuppolicies"] == verbs["fleetkustomizations"] == ["get", "list", "watch"]


async def test_delivery_has_its_rights_only_when_enabled(fleet, namespace, tmp_path):
    async def can(account, question):
        asking = ("auth", "can-i", f"--as=system:serviceaccount:{account}", "-n", namespace)
        return (await fleet.host.kubectl(*asking, *question.split(), check=False)).code == 0

    controller, deployer = f"{SYSTEM_NAMESPACE}:kubefed-py", f"{namespace}:tenant"
    await fleet.host.kubectl("-n", namespace, "create", "serviceaccount", "tenant")
    role = ("--clusterrole=kubefed-py-tenant-edit", f"--serviceaccount={deployer}")
    await fleet.host.kubectl("-n", namespace, "create", "rolebinding", "tenant", *role)
    assert not await can(controller, "impersonate serviceaccounts")
    await fleet.controller.stop()
    earlier = len(fleet.controller.log())
    await helm(fleet, "upgrade", *RELEASE, "--set=delivery.enabled=true")
    await run_as_deployed(
        fleet, f"--scratch-dir={tmp_path}", f"--kustomize={await binaries.kustomize(print)}"
    )
    assert await can(deployer, "create fleetkustomizations")
    assert not await can(controller, "create federatedconfigmaps")
    async with tenant_in(fleet, namespace, tmp_path) as tenant:
        variables = {"substituteFrom": [{"kind": "Secret", "name": "absent", "optional": True}]}
        _, app = await tenant.deliver(
            {"a.yaml": config_map("a")},
            serviceAccountName="tenant",
            postBuild=variables,
            rollout={},
        )
        await app.reports()
        assert await fleet.members[0].find(CONFIG_MAPS, tenant.key("a"))
    assert "forbidden" not in fleet.controller.log()[earlier:]


async def test_upgrade_uninstall_detach_and_reinstall_keep_identity_and_copies(fleet, namespace):
    host, member, config = fleet.host, fleet.members[0], (CONFIGS, system("kubefed"))
    identity = {"metadata/uid": (await host.get(*config))["metadata"]["uid"]}
    obj = await fleet.create("Secret", Key(namespace, "a"), placement=on(member), template={})
    copy = await member.has(*obj.copy)

    await host.delete(CRDS, added := Key("", HELM_RELEASES.name))
    await host.lacks(CRDS, added)
    await host.patch(CRDS, old := Key("", obj.kind.federated.name), {"metadata": {"labels": None}})
    guard = "--set=controllermanager.controller.maxRemovals=7"
    timeout = "--set=controllermanager.cacheSyncTimeout=4m"
    await helm(fleet, "upgrade", *RELEASE, guard, timeout, "--set=delivery.enabled=true")
    await host.has(*config, identity | {"spec/controllerDuration/cacheSyncTimeout": "4m"})
    await run_as_deployed(fleet)
    assert "--max-removals=7" in fleet.controller.command
    for key in (added, old):
        assert RELEASE_LABEL in (await host.get(CRDS, key))["metadata"]["labels"]
    assert "stop the controller first" in (await fleet.kubefedctl("detach", check=False)).err

    await helm(fleet, "uninstall", "kubefed", "-n", SYSTEM_NAMESPACE, "--wait")
    await fleet.controller.stop()
    assert len(await host.items(TYPE_CONFIGS)) >= len(DEFAULT_TYPES)
    spec = {"interval": "1m", "prune": True, "suspend": True}
    delivered = KUSTOMIZATIONS.manifest(obj.key, {"finalizers": [FINALIZER]}, spec=spec)
    await host.create(KUSTOMIZATIONS, delivered)
    await fleet.kubefedctl("detach", "--dry-run")
    assert (await obj.get())["metadata"]["finalizers"]
    await fleet.kubefedctl("detach")
    assert not any(each["metadata"].get("finalizers") for each in await host.items(TYPE_CONFIGS))
    await host.delete(KUSTOMIZATIONS, obj.key)
    await host.lacks(KUSTOMIZATIONS, obj.key)
    await obj.delete()
    await obj.gone()
    assert await member.get(*obj.copy) == copy

    await helm(fleet, "install", *RELEASE)
    await host.has(*config, identity)
