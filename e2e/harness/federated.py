"""A federated object that a test has created."""

from contextlib import suppress
from dataclasses import dataclass

from e2e.harness.cluster import Cluster
from e2e.harness.waiting import eventually
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.kube.builtin import EVENTS
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key
from kubefed_py.status.summary import propagation

KINDS = {kind.target.kind: kind for kind in DEFAULT_TYPES}


def on(*members):
    """A placement that names these members."""
    return {"clusters": [{"name": getattr(member, "name", member)} for member in members]}


def override(member, *operations):
    """Each operation is a map, or a path and a value."""
    listed = [op if isinstance(op, dict) else {"path": op[0], "value": op[1]} for op in operations]
    return {"clusterName": member.name, "clusterOverrides": listed}


@dataclass
class Federated:
    host: Cluster
    kind: FederatedType
    key: Key

    @property
    def copy(self):
        """The resource and key of its copies, to pass to a cluster's methods."""
        return self.kind.target, self.kind.copy_key(self.key, self.key.name)

    async def get(self):
        return await self.host.get(self.kind.federated, self.key)

    async def edit(self, **spec):
        return await self.host.patch(self.kind.federated, self.key, {"spec": spec})

    async def annotate(self, annotations):
        patch = {"metadata": {"annotations": annotations}}
        return await self.host.patch(self.kind.federated, self.key, patch)

    async def delete(self):
        await self.host.delete(self.kind.federated, self.key)

    async def discard(self):
        """Delete it, with whatever goes with its copies."""
        with suppress(ApiError):  # it may be gone
            await self.annotate({"kubefed.io/disposable": "true"})
        await self.delete()

    async def gone(self):
        await self.host.lacks(self.kind.federated, self.key)

    async def reports(self, codes, reason=...):
        """Wait until this generation's status has these codes by member. None is success."""
        codes = {getattr(member, "name", member): code for member, code in codes.items()}
        if reason is ...:
            reason = "CheckClusters" if any(codes.values()) else None

        async def check():
            obj = await self.get()
            status = obj["status"]
            assert status["observedGeneration"] == obj["metadata"]["generation"], status
            assert {e["name"]: e.get("status") for e in status.get("clusters", [])} == codes, status
            assert propagation(status).get("reason") == reason, status
            assert propagation(status)["status"] == str(reason is None), status
            return status

        return await eventually(check)

    async def propagated(self, *members):
        return await self.reports(dict.fromkeys(members))

    async def condition(self, kind, containing="", **expected):
        """Wait until this generation has the condition, with these fields."""

        async def check():
            obj = await self.get()
            found = find_condition(obj["status"], kind)
            wanted = {"observedGeneration": obj["metadata"]["generation"], **expected}
            assert found.items() >= wanted.items(), obj["status"]
            assert containing in found["message"]
            return found

        return await eventually(check)

    async def ready(self):
        return await self.condition("Ready", status="True")

    async def stalled(self, reason):
        return await self.condition("Stalled", status="True", reason=reason)

    async def events(self):
        events = await self.host.items(EVENTS, self.key.namespace or "default")
        about = (self.kind.federated.kind, self.key.name)
        return [
            e for e in events if (e["involvedObject"]["kind"], e["involvedObject"]["name"]) == about
        ]


def message(status, member):
    """What a status says of one member."""
    name = getattr(member, "name", member)
    return next(entry["message"] for entry in status["clusters"] if entry["name"] == name)
