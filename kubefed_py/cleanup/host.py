"""What a run reads from the host: its account's rights, its namespace's placement, the types."""

from contextlib import suppress
from dataclasses import dataclass, field

from kubefed_py.api import names
from kubefed_py.api.conditions import Condition
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.crds import PRESERVE_UNKNOWN_FIELDS
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import NAMESPACES_TYPE, TYPE_CONFIGS, FederatedType
from kubefed_py.cleanup.calls import Right
from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.cleanup.filters import Listing
from kubefed_py.cleanup.policy import Policy
from kubefed_py.cleanup.protection import Protection, SystemNamespaceUse
from kubefed_py.cleanup.sources import ClusterObjectSource, ObjectSource
from kubefed_py.fields.schema import Schema
from kubefed_py.kube import openapi
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.objects import Key, Resource, dig
from kubefed_py.plan.federated import NO_PLACEMENT
from kubefed_py.plan.namespaces import NamespacePlacement, read_namespace_placement
from kubefed_py.plan.placement import Placement

_GROUP = "authorization.k8s.io"
_REVIEWS = Resource(_GROUP, "v1", "subjectaccessreviews", "SubjectAccessReview", False)
_LOCAL_REVIEWS = Resource(_GROUP, "v1", "localsubjectaccessreviews", "LocalSubjectAccessReview")


class AccountDeniedError(PolicyEvaluationError):
    """The policy's ServiceAccount lacks a right."""

    def __init__(self, account: Key, action: str) -> None:
        super().__init__(
            f"ServiceAccount {account} may not {action}; bind a role with that right "
            "to it on the host, or set spec.serviceAccountName"
        )
        self.account = account


@dataclass
class Rights:
    """What a ServiceAccount may do, by SubjectAccessReviews on the host.

    One is made for each sweep, so that no cached answer outlives it.
    """

    host: Client
    account: Key
    _answers: dict[Right, bool] = field(default_factory=dict)

    async def require(self, right: Right) -> None:
        """Raise AccountDeniedError unless the account has `right`."""
        general = right._replace(name="")
        if general not in self._answers:
            self._answers[general] = await self._review(general)
        if not (self._answers[general] or (right.name and await self._review(right))):
            raise AccountDeniedError(self.account, str(right))

    async def require_for(self, listing: Listing) -> None:
        """Raise AccountDeniedError unless the account may list and delete these objects."""
        resource = listing.resource
        await self.require(Right("list", resource.group, resource.plural, listing.namespace))
        for name in listing.names or [""]:
            await self.require(
                Right("delete", resource.group, resource.plural, listing.namespace, name)
            )

    async def _review(self, right: Right) -> bool:
        namespace, name = self.account
        spec = {
            "user": f"system:serviceaccount:{namespace}:{name}",
            "groups": [
                "system:serviceaccounts",
                f"system:serviceaccounts:{namespace}",
                "system:authenticated",
            ],
            "resourceAttributes": right._asdict(),
        }
        # A control plane of one namespace may ask only the local kind.
        kind = _LOCAL_REVIEWS if right.namespace == namespace else _REVIEWS
        review = kind.manifest(Key(namespace, ""), spec=spec)
        return dig(await self.host.create(kind, review), "status", "allowed") is True


@dataclass(frozen=True)
class HostLookup:
    """Reads what a run needs from the host. It caches nothing, since runs are rare."""

    client: Client
    system_namespace: str
    served_namespace: str

    @property
    def source(self) -> ClusterObjectSource:
        return ClusterObjectSource(lambda: self.client)

    async def protection(self, policy: Policy, source: ObjectSource) -> Protection:
        """Return what the policy may not delete in the cluster behind `source`."""
        use = SystemNamespaceUse.SYSTEM
        if self.served_namespace:
            # A host may be joined as a member, of its own fleet or of another.
            config = Key(self.system_namespace, names.CONFIG_NAME)
            is_host = policy.spec.host or await source.find(CONFIGS, config)
            use = SystemNamespaceUse.FEDERATED if is_host else SystemNamespaceUse.COPIES
        configs = await self.client.items(TYPE_CONFIGS, self.system_namespace)
        return Protection(self.system_namespace, configs, use, policy.spec.host)

    async def prunes(self, resource: Resource) -> bool:
        """Whether the host drops unknown fields from the spec of this kind of policy."""
        # Every account may read this. The controller's may not read the CRD itself.
        schema = Schema.find(await openapi.read(self.client, resource.root), resource)
        if schema is None:
            raise RequestError(f"the host has not published the schema of {resource.name} yet")
        # OpenAPI v2 shows no fields of a kind that keeps unknown ones.
        spec = dig(schema.root, "properties", "spec")
        return spec is not None and not spec.get(PRESERVE_UNKNOWN_FIELDS)

    def rights(self, policy: Policy) -> Rights:
        """Return the rights of the policy's ServiceAccount."""
        namespace = policy.key.namespace or self.system_namespace
        return Rights(self.client, Key(namespace, policy.spec.service_account_name))

    async def check_rights(self, policy: Policy) -> None:
        """Raise if the account lacks a right that the policy needs.

        This is an early check, of the kinds that the host has too. Each sweep checks for itself.
        """
        rights = self.rights(policy)
        catalog, _ = await self.source.discover()
        wanted, _ = policy.match.listings(policy.key.namespace, catalog)
        for listing in wanted:
            await rights.require_for(listing)
        for call in policy.fixed_calls:
            if call.right:
                Protection(self.system_namespace).check_call(call.right)
                await rights.require(call.right)

    async def namespace_placement(self, policy: Policy) -> NamespacePlacement:
        """Return the members that the policy's namespace allows, or why the policy may not run."""
        namespace = policy.key.namespace
        if policy.spec.host or not namespace:
            return None
        stored = None
        config = await self.client.find(TYPE_CONFIGS, Key(self.system_namespace, NAMESPACES_TYPE))
        if config:
            with suppress(InvalidError):  # its own status says so
                stored = await self.client.find(
                    FederatedType.read(config).federated, Key(namespace, namespace)
                )
        placement = read_namespace_placement(namespace, stored, required=not self.served_namespace)
        if isinstance(placement, Placement) and placement.is_blank:
            placement = NO_PLACEMENT
        if not isinstance(placement, Condition):
            return placement
        cure = f"it needs a FederatedNamespace named {namespace}, with a valid placement"
        return Condition(str(placement.reason), f"namespace {namespace} allows no member; {cure}")
