"""The simulated node: one process that plays scheduler, kubelet and provisioner in each cluster."""

import asyncio
import sys
from datetime import UTC, datetime
from pathlib import Path

from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS, EVENTS, NODES, PODS, SECRETS
from kubefed_py.kube.client import Client
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.objects import Json, Key, Resource, dig, timestamp
from kubefed_py.sandbox import pods, volumes
from kubefed_py.sandbox.pods import NODE_NAME
from kubefed_py.sandbox.volumes import STORAGE_CLASSES, VOLUMES
from kubefed_py.telemetry import logs

_BINDINGS = Resource("", "v1", "bindings", "Binding")
_NODE = Key("", NODE_NAME)
_LABELS = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux"}
_NOT_READY = "node.kubernetes.io/not-ready"
_WORKERS = 4


class SimulatedNode:
    """The node of one cluster. It shares nothing with the others, so none waits for another."""

    def __init__(self, cluster: str, client: Client) -> None:
        self._client = client
        self._presumed_secrets: set[Key] = set()
        """Charts have a Job make a certificate. No Job runs here, so its word is taken for it."""
        self._registration = WorkQueue(f"node/{cluster}", self._register, workers=1)
        self._pod_queue = WorkQueue(f"pods/{cluster}", self._tend, workers=_WORKERS)
        self._claim_queue = WorkQueue(f"claims/{cluster}", self._provision, workers=_WORKERS)
        self._volume_queue = WorkQueue(f"volumes/{cluster}", self._reclaim, workers=_WORKERS)
        self._nodes = Store(whole, lambda *_: self._review(), self._review)
        self._classes = Store(whole, lambda *_: self._review(), self._review)
        self._pods = Store(whole, lambda key, *_: self._pod_queue.add(key), self._review)
        self._claims = Store(whole, lambda key, *_: self._claim_changed(key), self._review)
        self._volumes = Store(whole, lambda key, *_: self._volume_queue.add(key), self._review)

    async def run(self) -> None:
        await asyncio.gather(
            Informer(self._client, NODES, self._nodes).run(),
            Informer(self._client, STORAGE_CLASSES, self._classes).run(),
            Informer(self._client, PODS, self._pods).run(),
            Informer(self._client, CLAIMS, self._claims).run(),
            Informer(self._client, VOLUMES, self._volumes).run(),
        )

    def _review(self) -> None:
        self._registration.add(_NODE)
        for key in self._pods.items:
            self._pod_queue.add(key)
        for key in self._claims.items:
            self._claim_queue.add(key)
        for key in self._volumes.items:
            self._volume_queue.add(key)

    def _claim_changed(self, claim: Key) -> None:
        self._claim_queue.add(claim)
        for key, pod in self._pods.items.items():
            if not pod["spec"].get("nodeName") and claim in volumes.claims_of(pod):
                self._pod_queue.add(key)

    async def _register(self, key: Key) -> None:
        if not (self._nodes.current and self._classes.current):
            return
        # These come first, as `up` takes the Node to mean that all is there.
        for storage_class in volumes.storage_classes():
            if Key.of(storage_class) not in self._classes.items:
                await self._client.create(STORAGE_CLASSES, storage_class)
        if (node := self._nodes.items.get(key)) is None:
            await self._client.create(NODES, _new_node())
            return
        # Admission taints a new node, and no controller runs that would see it is ready.
        taints = dig(node, "spec", "taints") or []
        if (kept := [taint for taint in taints if taint["key"] != _NOT_READY]) != taints:
            await self._client.patch(NODES, key, _locked(node, spec={"taints": kept}))

    async def _tend(self, key: Key) -> RequeueAfter | None:
        if not self._pods.current or (pod := self._pods.items.get(key)) is None:
            return None
        if not pod["spec"].get("nodeName"):
            await self._bind(pod)
        elif pod["spec"]["nodeName"] == NODE_NAME:
            return await self._run(pod)
        return None

    async def _bind(self, pod: Json) -> None:
        node, metadata = self._nodes.items.get(_NODE), pod["metadata"]
        if not node or not pods.is_due(pod):
            return
        claims = {key: self._claims.items.get(key) for key in volumes.claims_of(pod)}
        hindrances = (
            volumes.hindrance(key.name, claim, claim and self._class_of(claim))
            for key, claim in claims.items()
        )
        if why := next(filter(None, hindrances), None) or pods.misfit(pod, node):
            await self._report(pod, pods.unschedulable(pod, why, datetime.now(UTC)))
            return
        for claim in claims.values():
            if claim and volumes.awaits_consumer(claim, self._class_of(claim)):
                selected = {"metadata": {"annotations": {volumes.SELECTED_NODE: NODE_NAME}}}
                self._claims.wrote(await self._client.patch(CLAIMS, Key.of(claim), selected))
        if all(map(volumes.is_usable, claims.values())):
            target = {"kind": NODES.kind, "name": NODE_NAME}
            binding = _BINDINGS.manifest(Key.of(pod), {"uid": metadata["uid"]}, target=target)
            await self._client.create(_BINDINGS, binding)

    async def _run(self, pod: Json) -> RequeueAfter | None:
        key, metadata = Key.of(pod), pod["metadata"]
        step = pods.advance(pod, datetime.now(UTC), await self._look_up(pod))
        if step.failed_mount:
            await self._client.apply(EVENTS, _failed_mount(pod, step.failed_mount))
        if dig(step.status, "phase") == "Succeeded":
            self._presumed_secrets |= {Key(key.namespace, n) for n in pods.named_in_arguments(pod)}
        if step.status:
            await self._report(pod, step.status)
        elif metadata.get("deletionGracePeriodSeconds"):
            same = {"uid": metadata["uid"]}
            await self._client.delete(PODS, key, gracePeriodSeconds=0, preconditions=same)
        return RequeueAfter(step.wait) if step.wait else None

    async def _report(self, pod: Json, status: Json | None) -> None:
        if status:
            patch = _locked(pod, status=status)
            self._pods.wrote(await self._client.patch(PODS, Key.of(pod), patch, "status"))

    async def _look_up(self, pod: Json) -> pods.Keys:
        """Return the keys of the ConfigMaps and Secrets that a Pod needs, of those that exist."""
        keys = {}
        for each in pods.references(pod):
            resource = SECRETS if each.kind == SECRETS.kind else CONFIG_MAPS
            key = Key(pod["metadata"]["namespace"], each.name)
            if found := await self._client.find(resource, key):
                keys[each] = {*found.get("data", ()), *found.get("binaryData", ())}
            elif resource is SECRETS and key in self._presumed_secrets:
                keys[each] = set()
        return keys

    async def _provision(self, key: Key) -> None:
        if not self._volumes.current or (claim := self._claims.items.get(key)) is None:
            return
        volume = volumes.volume_for(claim, self._class_of(claim))
        if volume and Key.of(volume) not in self._volumes.items:
            await self._client.create(VOLUMES, volume)

    async def _reclaim(self, key: Key) -> None:
        if (volume := self._volumes.items.get(key)) and volumes.is_reclaimable(volume):
            unchanged = {"resourceVersion": volume["metadata"]["resourceVersion"]}
            await self._client.delete(VOLUMES, key, preconditions=unchanged)

    def _class_of(self, claim: Json) -> Json | None:
        return self._classes.items.get(Key("", claim["spec"].get("storageClassName", "")))


def _new_node() -> Json:
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Simulated",
        "message": "this node runs no containers",
        "lastTransitionTime": timestamp(datetime.now(UTC)),
    }
    return NODES.manifest(_NODE, {"labels": _LABELS}, status={"conditions": [ready]})


def _failed_mount(pod: Json, message: str) -> Json:
    """Return a Pod's FailedMount event. It has one, so writing it again changes nothing."""
    metadata = pod["metadata"]
    involved = {field: metadata[field] for field in ("namespace", "name", "uid")}
    return EVENTS.manifest(
        Key(metadata["namespace"], f"{metadata['name'][:200]}.{metadata['uid']}"),
        involvedObject={"apiVersion": "v1", "kind": PODS.kind, **involved},
        type="Warning",
        reason="FailedMount",
        message=message,
        source={"component": "kubelet", "host": NODE_NAME},
        count=1,
        firstTimestamp=metadata["creationTimestamp"],
        lastTimestamp=metadata["creationTimestamp"],
    )


def _locked(obj: Json, **fields: Json) -> Json:
    """Return a merge patch that fails if the object has changed."""
    return {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]}, **fields}


async def _serve(kubeconfigs: list[Path]) -> None:
    nodes = []
    for kubeconfig in map(Kubeconfig.load, kubeconfigs):
        client = Client(await kubeconfig.connection(), "simulated-node")
        nodes.append(SimulatedNode(kubeconfig.context_name(), client))
    await asyncio.gather(*(node.run() for node in nodes))


if __name__ == "__main__":
    logs.configure(debug=False)
    asyncio.run(_serve([Path(argument) for argument in sys.argv[1:]]))
