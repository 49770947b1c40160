"""What policies in files would delete, in the fleet or among the objects of other files."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.conditions import Condition
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.model import Problem
from kubefed_py.cleanup import kyverno
from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.cleanup.expressions.values import as_text
from kubefed_py.cleanup.host import HostLookup
from kubefed_py.cleanup.models import HOST
from kubefed_py.cleanup.policy import Policy
from kubefed_py.cleanup.protection import Protection
from kubefed_py.cleanup.search import CandidateSearch, DeletionCandidate
from kubefed_py.cleanup.sources import ClusterObjectSource, FileObjectSource
from kubefed_py.controlplane.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.manifests.reader import Document, Manifests
from kubefed_py.objects import Json, group_of
from kubefed_py.preview import stored
from kubefed_py.preview.member_access import MemberAccess
from kubefed_py.redact import publishable
from kubefed_py.status.cluster import why_read_only
from kubefed_py.status.stamps import is_paused


class PreviewRow(NamedTuple):
    """One object that a policy would delete in one cluster."""

    policy: Policy
    cluster: str
    candidate: DeletionCandidate

    @property
    def why(self) -> str:
        """The filter and conditions that hold, as written. The object's values may be secret."""
        written = {
            place: f"{as_text(each.key)} {each.operator} {as_text(each.value)}"
            for word in ("all", "any")
            for place, each in self.policy.comparisons(word)
        }
        return "; ".join(
            written.get(each, each.removeprefix("spec.")) for each in self.candidate.reasons
        )

    def to_json(self) -> Json:
        resource, key = self.candidate.resource, self.candidate.key
        what = {"apiVersion": resource.api_version, "kind": resource.kind, **key._asdict()}
        return {"policy": self.policy.key.name, "cluster": self.cluster, **what}


@dataclass
class CleanupPreview:
    """What the policies in `manifests` would delete. Errors and warnings are added there."""

    manifests: Manifests
    _rows: list[PreviewRow] = field(default_factory=list)

    @property
    def rows(self) -> list[PreviewRow]:
        return sorted(self._rows, key=lambda row: tuple(row.to_json().values()))

    async def offline(self, resources: Manifests, namespace: str, system_namespace: str) -> None:
        """Search among the objects of `resources`, and ask no cluster."""
        source = FileObjectSource()
        for document in resources.documents:
            with resources.refusing(document):
                kyverno.check_metadata(document.obj)
                source.add(document.obj, namespace)
        self.manifests.errors += resources.errors
        self.manifests.warnings += resources.warnings
        for document, policy in self._policies(lambda: namespace):
            protection = Protection(system_namespace, takes_federated=policy.spec.host)
            try:
                await self._add(document, "", CandidateSearch(policy, source, protection, source))
            except KubeFedError as error:
                self.manifests.refuse(document, error)

    async def live(self, plane: ControlPlane, namespace: str | None, contexts: list[str]) -> None:
        """Search each cluster that a policy selects, with the caller's own rights."""
        snapshot = await stored.control_plane(plane)
        access = MemberAccess.as_caller(plane, snapshot, contexts)
        lookup = HostLookup(plane.client, plane.namespace, snapshot.served_namespace)

        async def search_cluster(document: Document, policy: Policy, name: str) -> None:
            try:
                async with AsyncExitStack() as stack:
                    client = plane.client
                    if not policy.spec.host:
                        client = Client(await access.connection(name), FIELD_MANAGER)
                        await stack.enter_async_context(client)
                        await access.check_ready(name, client)
                    source = ClusterObjectSource(lambda: client)
                    protection = await lookup.protection(policy, source)
                    search = CandidateSearch(policy, source, protection, lookup.source)
                    await self._add(document, name, search)
            except KubeFedError as error:
                self.manifests.refuse(
                    document, publishable(f"was not previewed in {name}: {error}")
                )

        for document, policy in self._policies(lambda: namespace or plane.default_namespace):
            try:
                targets = await self._targets(document, policy, lookup, access)
            except KubeFedError as error:
                self.manifests.refuse(document, str(error))
                continue
            await asyncio.gather(*(search_cluster(document, policy, name) for name in targets))

    def _policies(self, namespace: Callable[[], str]) -> Iterator[tuple[Document, Policy]]:
        """Yield each valid policy with its document, and refuse the others."""
        documents = []
        for document in self.manifests.documents:
            with self.manifests.refusing(document):
                if resource := kyverno.policy_type(document.obj):
                    documents.append((document, resource))
        if self.manifests.documents and not documents:
            raise KubeFedError("-f holds no cleanup policy; objects to judge go in --resources")
        for document, resource in documents:
            with self.manifests.refusing(document):
                policy = kyverno.read_policy(document.obj, resource, namespace)
                for switch in filter(document.obj["spec"].get, ("dryRun", "suspend")):
                    problem = Problem.at(("spec", switch), "nothing goes while it is set")
                    self.manifests.warn(document, problem)
                yield document, policy

    async def _targets(
        self, document: Document, policy: Policy, lookup: HostLookup, access: MemberAccess
    ) -> list[str]:
        """Return the clusters where the policy would delete, and warn of those left out."""
        snapshot = access.snapshot
        if snapshot.served_namespace not in ("", policy.key.namespace):
            raise KubeFedError(
                f"is ignored: only policies in {snapshot.served_namespace} are served"
            )
        if group_of(document.obj) != kyverno.GROUP:
            await self._warn_of_rights(document, policy, lookup)
        if policy.spec.host:
            if is_paused(await lookup.client.find(CONFIGS, access.plane.key(names.CONFIG_NAME))):
                self.manifests.warn(document, "deletes nothing while the control plane is paused")
                return []
            return [HOST]
        members = list(snapshot.fleet)
        if policy.placement:
            namespace_placement = await lookup.namespace_placement(policy)
            if isinstance(namespace_placement, Condition):
                raise KubeFedError(f"would not run: {namespace_placement.message}")
            members = policy.members(snapshot.fleet, namespace_placement)
        restricted = {
            name: why for name in members if (why := why_read_only(snapshot.clusters[name]))
        }
        for name, (_, cause) in restricted.items():
            self.manifests.warn(document, f"deletes nothing in {name}: {cause}")
        return [name for name in members if name not in restricted]

    async def _warn_of_rights(self, document: Document, policy: Policy, lookup: HostLookup) -> None:
        try:
            await lookup.check_rights(policy)
        except PolicyEvaluationError as error:
            self.manifests.warn(document, f"would be refused: {error}")
        except ForbiddenError:
            self.manifests.warn(document, "has a ServiceAccount whose rights you may not check")

    async def _add(self, document: Document, cluster: str, search: CandidateSearch) -> None:
        """Search one cluster, or the files if `cluster` is empty, and add the rows."""
        policy = search.policy
        found = await search.select(policy.spec.max_deletions)
        self._rows += [PreviewRow(policy, cluster, candidate) for candidate in found.candidates]
        if not cluster:
            found.unserved = []
        for message in found.messages():
            self.manifests.warn(document, f"in {cluster or 'the files'}: {message}")
