"""The account through which a host reaches a member. Names are KubeFed's."""

from dataclasses import dataclass

from kubefed_py.api import names
from kubefed_py.api.model import Scope, is_subdomain
from kubefed_py.errors import KubeFedError
from kubefed_py.kube import builtin
from kubefed_py.objects import Json, Key, Resource, dig

MOUNTABLE_SECRETS = "kubernetes.io/enforce-mountable-secrets"
"""Keeps the account's pods from mounting Secrets. It is deprecated, but still has that effect."""
_ROLE_PREFIX = "kubefed-controller-manager"
_EVERYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
_HEALTH_RULES = [
    {"nonResourceURLs": ["/healthz"], "verbs": ["get"]},
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]},
]

Part = tuple[Resource, Json]


@dataclass(frozen=True)
class Account:
    """The ServiceAccount that `join` makes in a member, with its token and roles."""

    member: str
    host: str
    namespace: str

    def __post_init__(self) -> None:
        rule = "use lower-case letters, digits, '-' and '.'"
        if not is_subdomain(self.member):
            raise KubeFedError(f"{self.member!r} cannot be a member's name; {rule}")
        if not is_subdomain(self.name):
            raise KubeFedError(
                f"{self.host!r} cannot be the host's name; pass --host-cluster-name, and {rule}"
            )

    @property
    def name(self) -> str:
        return f"{self.member}-{self.host}"

    @property
    def key(self) -> Key:
        """The key of the ServiceAccount, and of the Secret that holds its token."""
        return Key(self.namespace, self.name)

    def marked(self, annotations: Json | None = None) -> Json:
        """Return metadata that tells a later `join` or `unjoin` who created an object."""
        return {"annotations": {names.JOINED_ANNOTATION: self.name, **(annotations or {})}}

    def made(self, obj: Json) -> bool:
        """Whether the object was created by a `join` of this account."""
        return bool(dig(obj, "metadata", "annotations", names.JOINED_ANNOTATION) == self.name)

    def parts(self, scope: Scope) -> list[Part]:
        """Return the objects that the member needs, in the order of creation."""
        account = builtin.SERVICE_ACCOUNTS.manifest(
            self.key,
            self.marked({MOUNTABLE_SECRETS: "true"}),
            automountServiceAccountToken=False,
        )
        token = builtin.SECRETS.manifest(
            self.key,
            self.marked({"kubernetes.io/service-account.name": self.name}),
            type="kubernetes.io/service-account-token",
        )
        parts = [(builtin.SERVICE_ACCOUNTS, account), (builtin.SECRETS, token)]
        role = f"{_ROLE_PREFIX}:{self.name}"
        if scope == "Cluster":
            rules = [_EVERYTHING, {"nonResourceURLs": ["*"], "verbs": ["get"]}]
            return parts + self._grant(Key("", role), rules)
        health = Key("", f"{_ROLE_PREFIX}:{self.namespace}:healthcheck-{self.name}")
        own_namespace = self._grant(Key(self.namespace, role), [_EVERYTHING])
        return parts + own_namespace + self._grant(health, _HEALTH_RULES)

    def _grant(self, key: Key, rules: list[dict[str, list[str]]]) -> list[Part]:
        """Return a role with these rules, and its binding to the account."""
        roles = builtin.ROLES if key.namespace else builtin.CLUSTER_ROLES
        bindings = builtin.ROLE_BINDINGS if key.namespace else builtin.CLUSTER_ROLE_BINDINGS
        binding = bindings.manifest(
            key,
            self.marked(),
            roleRef={"apiGroup": roles.group, "kind": roles.kind, "name": key.name},
            subjects=[{"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}],
        )
        return [(roles, roles.manifest(key, self.marked(), rules=rules)), (bindings, binding)]
