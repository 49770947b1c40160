"""Acts as KubeFed v0.10 does: before the controller takes over, and after it has left."""

import copy
import hashlib
import json
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

import jsonpatch

from e2e.harness.federated import KINDS, on
from kubefed_py.api.crds import CRDS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key, Resource, dig, timestamp

VERSIONS = Resource("core.kubefed.io", "v1alpha1", "propagatedversions", "PropagatedVersion")
LOCK = Key("kube-federation-system", "kubefed-controller-manager")
_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


class KubeFed:
    def __init__(self, fleet):
        self._fleet, self._stack = fleet, AsyncExitStack()

    async def __aenter__(self):
        self._clients = {
            each: await self._stack.enter_async_context(
                Client(each.connection, "controller-manager")
            )
            for each in (self._fleet.host, *self._fleet.members)
        }
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def propagate(self, kind, key, template, members, **spec):
        """Create a federated object, and do all that KubeFed would have done for it."""
        spec.setdefault("placement", on(*members))
        obj = await self._fleet.create(kind, key, template=template, **spec)
        host, federated = self._clients[self._fleet.host], KINDS[kind].federated
        finalizers = {"metadata": {"finalizers": ["kubefed.io/sync-controller"]}}
        stored = await host.patch(federated, key, finalizers)
        versions = []
        for member in members:
            written = await self._write_copy(self._clients[member], obj, template)
            version = f"rv:{written['metadata']['resourceVersion']}"
            versions.append({"clusterName": member.name, "version": version})
        times = dict.fromkeys(("lastTransitionTime", "lastUpdateTime"), _now())
        status = {
            "observedGeneration": 1,
            "conditions": [{"type": "Propagation", "status": "True", **times}],
            "clusters": [{"name": member.name} for member in reversed(members)],
        }
        await host.patch(federated, key, {"status": status}, "status")
        owner = {"name": key.name, "uid": stored["metadata"]["uid"]}
        owner |= {"apiVersion": federated.api_version, "kind": federated.kind}
        name = Key(key.namespace, f"{kind.lower()}-{key.name}")
        await host.create(VERSIONS, VERSIONS.manifest(name, {"ownerReferences": [owner]}))
        status = {"templateVersion": "0" * 32, "overridesVersion": "", "clusterVersions": versions}
        await host.patch(VERSIONS, name, {"status": status}, "status")
        return obj

    async def sync(self, obj):
        """One pass of KubeFed's sync controller, written apart from the product's model of it.

        It sends even the updates that a PropagatedVersion spares, since that lapses when the copy
        changes. Only one that the member refuses has to be spared.
        """
        host, (resource, key) = self._fleet.host, obj.copy
        stored = await obj.get()
        home = Key(obj.key.namespace, obj.key.namespace)
        specs = [stored["spec"], dig(await host.find(KINDS["Namespace"].federated, home), "spec")]
        for member in self._fleet.members:
            client = self._clients[member]
            live = await client.find(resource, key)
            if not all(_places(spec, member.name) for spec in specs):
                if dig(live, "metadata", "labels", "kubefed.io/managed") == "true":
                    await client.delete(resource, key)
            elif live is None:
                await client.create(resource, _desired(obj, stored["spec"], member.name, {}))
            else:
                desired = _desired(obj, stored["spec"], member.name, live)
                try:
                    await client.replace(resource, desired)
                except ApiError:
                    name = Key(obj.key.namespace, f"{resource.kind.lower()}-{obj.key.name}")
                    status = (await host.get(VERSIONS, name))["status"]
                    version = f"gen:{live['metadata']['generation']}"
                    assert {"clusterName": member.name, "version": version} in status[
                        "clusterVersions"
                    ]
                    assert status["templateVersion"] == _md5(stored["spec"]["template"])
                    for field in ("labels", "annotations"):
                        assert desired["metadata"][field] == live["metadata"][field]

    async def write(self, cluster, resource, obj):
        return await self._clients[cluster].create(resource, obj)

    async def _write_copy(self, member, obj, template):
        """A whole-object create, then a whole-object update. Annotations are dropped."""
        resource, key = obj.copy
        fields = copy.deepcopy(template)
        labels = {**fields.pop("metadata", {}).get("labels", {}), "kubefed.io/managed": "true"}
        if resource.kind == "Job":  # KubeFed's updates of a Job always fail
            return await member.create(
                resource, resource.manifest(key, {"labels": labels}, **fields)
            )
        earlier = {"labels": {**labels, "revision": "earlier"}}
        live = await member.create(resource, resource.manifest(key, earlier, **fields))
        metadata = {"labels": labels}
        if resource.kind == "Service":
            fields["spec"] |= {name: live["spec"][name] for name in ("clusterIP", "clusterIPs")}
            # Kubernetes 1.22 updates no Service without it.
            metadata["resourceVersion"] = live["metadata"]["resourceVersion"]
        return await member.replace(resource, resource.manifest(key, metadata, **fields))

    async def lock(self, resource, holder="kubefed-1", renewed=None, seconds=2):
        """Take, renew or release the leader lock."""
        moment = (renewed or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        record = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": moment}
        if resource.kind == "Lease":
            lock = resource.manifest(LOCK, spec=record)
        else:
            annotations = {"control-plane.alpha.kubernetes.io/leader": json.dumps(record)}
            lock = resource.manifest(LOCK, {"annotations": annotations})
        await self._clients[self._fleet.host].apply(resource, lock)


def _places(spec, member):
    clusters, selector = (dig(spec, "placement", name) for name in ("clusters", "clusterSelector"))
    assert not selector, "only the empty selector is modelled"
    return selector is not None if clusters is None else {"name": member} in clusters


def _desired(obj, spec, member, live):
    resource, key = obj.copy
    fields = copy.deepcopy(spec.get("template", {}))
    metadata = fields.pop("metadata", {})
    metadata |= {name: dig(live, "metadata", name) for name in ("annotations", "finalizers")}
    desired = resource.manifest(key, metadata, **fields)
    retained = ["clusterIP", "clusterIPs"] if resource.kind == "Service" else []
    retained += ["replicas"] if spec.get("retainReplicas") else []
    for name in retained if live else ():
        desired["spec"][name] = live["spec"][name]
    entries = {e.get("clusterName"): e["clusterOverrides"] for e in spec.get("overrides", [])}
    assert len(entries) == len(spec.get("overrides", [])), "a clusterName is repeated"
    operations = entries.get(member, [])
    assert len({each["path"] for each in operations}) == len(operations), "a path is repeated"
    for each in operations:
        operation = {"op": "replace", "value": None} | each
        if operation["op"] == "replace" and not each["path"][-1].isdigit():
            operation["op"] = "add"  # its replace adds a missing key
        desired = jsonpatch.apply_patch(desired, [operation])
    desired["metadata"].setdefault("labels", {})["kubefed.io/managed"] = "true"
    return desired


def _md5(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.md5(f"{text}\n".encode()).hexdigest()


def _now():
    return timestamp(datetime.now(UTC))


def schema_of(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]


def pruning_our_status(crd):
    """A Federated* CRD that keeps only the status fields that KubeFed knew."""
    crd = copy.deepcopy(crd)
    status = schema_of(crd)["status"]
    fields = status["properties"]
    del status["default"], fields["observedGeneration"]["default"]
    for node, kept in (
        (status, ("observedGeneration", "conditions", "clusters")),
        (fields["clusters"]["items"], ("name", "status", "remoteStatus")),
        (
            fields["conditions"]["items"],
            ("type", "status", "reason", "lastTransitionTime", "lastUpdateTime"),
        ),
    ):
        node["properties"] = {name: node["properties"][name] for name in kept}
    return crd


def versions_crd():
    version = {"name": VERSIONS.version, "served": True, "storage": True}
    version |= {"schema": {"openAPIV3Schema": _OPEN}, "subresources": {"status": {}}}
    names = {"kind": VERSIONS.kind, "plural": VERSIONS.plural}
    spec = {"group": VERSIONS.group, "names": names, "scope": "Namespaced", "versions": [version]}
    return CRDS.manifest(Key("", VERSIONS.name), spec=spec)


@asynccontextmanager
async def crds_replaced(host, crds):
    """The host has these CRDs for a while."""
    before = {Key.of(crd): await host.find(CRDS, Key.of(crd)) for crd in crds}

    async def put(key, spec):
        await host.patch(CRDS, key, [{"op": "replace", "path": "/spec", "value": spec}])

    try:
        for crd in crds:
            key = Key.of(crd)
            await (put(key, crd["spec"]) if before[key] else host.create(CRDS, crd))
            await host.has(CRDS, key, {"status/conditions/1/status": "True"})
        yield
    finally:
        for key, crd in before.items():
            await (put(key, dig(crd, "spec")) if crd else host.delete(CRDS, key))
        for key in (key for key, crd in before.items() if crd is None):
            await host.lacks(CRDS, key)
