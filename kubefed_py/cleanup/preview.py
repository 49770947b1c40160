"""What policies in files would delete, in the fleet or among the objects of other files."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from kubefed_py.admin import stored
from kubefed_py.admin.member_access import MemberAccess
from kubefed_py.admin.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.api import names
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.model import InvalidError
from kubefed_py.cleanup.ground import Ground
from kubefed_py.cleanup.guard import Guard
from kubefed_py.cleanup.models import HOST
from kubefed_py.cleanup.rules import kyverno
from kubefed_py.cleanup.rules.budget import DoubtError
from kubefed_py.cleanup.rules.context import Context
from kubefed_py.cleanup.rules.policy import Policy
from kubefed_py.cleanup.rules.protection import Protection
from kubefed_py.cleanup.rules.status import Refusal
from kubefed_py.cleanup.rules.values import as_text
from kubefed_py.cleanup.selection import Doomed, Search
from kubefed_py.cleanup.sites import ClusterSite, FileSite
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError
from kubefed_py.manifests.reader import Document, Manifests
from kubefed_py.objects import Json, group_of
from kubefed_py.rules.readiness import why_read_only
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.snapshot import Problem
from kubefed_py.rules.stamps import is_paused


class Row(NamedTuple):
    policy: Policy
    cluster: str
    doomed: Doomed

    @property
    def why(self) -> str:
        """In the policy's words. The object's values may be secret."""
        said = {
            place: f"{as_text(each.key)} {each.operator} {as_text(each.value)}"
            for word in ("all", "any")
            for place, each in self.policy.comparisons(word)
        }
        return "; ".join(said.get(each, each.removeprefix("spec.")) for each in self.doomed.reasons)

    def to_json(self) -> Json:
        resource, key = self.doomed[:2]
        what = {"apiVersion": resource.api_version, "kind": resource.kind, **key._asdict()}
        return {"policy": self.policy.key.name, "cluster": self.cluster, **what}


@dataclass
class Preview:
    """What is said of a policy is added to its manifests."""

    manifests: Manifests
    _rows: list[Row] = field(default_factory=list)

    @property
    def rows(self) -> list[Row]:
        return sorted(self._rows, key=lambda row: tuple(row.to_json().values()))

    async def offline(self, resources: Manifests, namespace: str, system_namespace: str) -> None:
        site = FileSite()
        for document in resources.documents:
            try:
                kyverno.check_metadata(document.obj)
                site.add(document.obj, namespace)
            except InvalidError as error:
                resources.refuse(document, str(error))
        self.manifests.errors += resources.errors
        self.manifests.warnings += resources.warnings
        for document, policy in self._policies(lambda: namespace):
            context = Context(policy, datetime.now(UTC))
            protection = Protection(system_namespace, takes_federated=policy.spec.host)
            try:
                await self._add(document, "", Search(context, Guard(site, protection), site, None))
            except KubeFedError as error:
                self.manifests.refuse(document, str(error))

    async def live(self, plane: ControlPlane, namespace: str | None, contexts: list[str]) -> None:
        world = await stored.control_plane(plane)
        access = MemberAccess.as_caller(plane, world, contexts)
        ground = Ground(plane.client, plane.namespace, world.served_namespace)

        async def search(document: Document, policy: Policy, name: str, client: Client) -> None:
            site, context = ClusterSite(lambda: client), Context(policy, datetime.now(UTC))
            guard = Guard(site, await ground.protection(policy, site))
            await self._add(document, name, Search(context, guard, ground.site, None))

        async def visit(document: Document, policy: Policy, name: str) -> None:
            try:
                if policy.spec.host:
                    await search(document, policy, name, plane.client)
                    return
                async with Client(await access.connection(name), FIELD_MANAGER) as client:
                    await access.check_ready(name, client)
                    await search(document, policy, name, client)
            except KubeFedError as error:
                self.manifests.refuse(
                    document, publishable(f"was not previewed in {name}: {error}")
                )

        for document, policy in self._policies(
            lambda: namespace or plane.kubeconfig.namespace(plane.context)
        ):
            try:
                targets = await self._targets(document, policy, ground, access)
            except KubeFedError as error:
                self.manifests.refuse(document, str(error))
                continue
            await asyncio.gather(*(visit(document, policy, name) for name in targets))

    def _policies(self, namespace: Callable[[], str]) -> Iterator[tuple[Document, Policy]]:
        documents = []
        for document in self.manifests.documents:
            try:
                if resource := kyverno.policy_type(document.obj):
                    documents.append((document, resource))
            except InvalidError as error:
                self.manifests.refuse(document, str(error))
        if self.manifests.documents and not documents:
            raise KubeFedError("-f holds no cleanup policy; objects to judge go in --resources")
        for document, resource in documents:
            try:
                policy = kyverno.read_policy(document.obj, resource, namespace)
            except InvalidError as error:
                self.manifests.refuse(document, str(error))
                continue
            for switch in ("dryRun", "suspend"):
                if document.obj["spec"].get(switch):
                    self.manifests.warn(document, f"spec.{switch}: nothing goes while it is set")
            yield document, policy

    async def _targets(
        self, document: Document, policy: Policy, ground: Ground, access: MemberAccess
    ) -> list[str]:
        world, home = access.world, policy.key.namespace
        if world.served_namespace not in ("", home):
            raise KubeFedError(f"is ignored: only policies in {world.served_namespace} are served")
        if group_of(document.obj) != kyverno.GROUP:
            await self._warn_of_rights(document, policy, ground)
        if policy.spec.host:
            if is_paused(await ground.client.find(CONFIGS, access.plane.key(names.CONFIG_NAME))):
                self.manifests.warn(document, "deletes nothing while the control plane is paused")
                return []
            return [HOST]
        members = list(world.fleet)
        if policy.choice:
            if isinstance(limit := await ground.limit(policy), Problem):
                raise KubeFedError(f"would not run: {Refusal.of_namespace(limit, home).message}")
            members = policy.members(world.fleet, limit)
        restricted = {name: why for name in members if (why := why_read_only(world.clusters[name]))}
        for name, (_, cause) in restricted.items():
            self.manifests.warn(document, f"deletes nothing in {name}: {cause}")
        return [name for name in members if name not in restricted]

    async def _warn_of_rights(self, document: Document, policy: Policy, ground: Ground) -> None:
        try:
            await ground.check_rights(policy)
        except DoubtError as error:
            self.manifests.warn(document, f"would be refused: {error}")
        except ApiError as error:
            if error.code != 403:
                raise
            self.manifests.warn(document, "has a ServiceAccount whose rights you may not check")

    async def _add(self, document: Document, cluster: str, search: Search) -> None:
        policy = search.context.policy
        selection = await search.select(policy.spec.max_deletions)
        self._rows += [Row(policy, cluster, doomed) for doomed in selection.doomed]
        if not cluster:
            selection.unserved = []
        for remark in selection.remarks():
            self.manifests.warn(document, f"in {cluster or 'the files'}: {remark}")
