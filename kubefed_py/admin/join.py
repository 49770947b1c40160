"""Adding a member."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field

from kubefed_py.admin.account import Account
from kubefed_py.admin.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.admin.unjoin import delete_secret
from kubefed_py.api.cluster import CLUSTERS, ClusterSpec, server_url
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.polling import until
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules.selectors import check_label

_ACCOUNT_UID = "kubernetes.io/service-account.uid"
_TOKEN_TIMEOUT = 30
_NAMESPACE_TIMEOUT = 60


@dataclass(frozen=True)
class JoinRequest:
    name: str
    context: str | None = None
    """The member's context in the kubeconfig. The default is its name."""
    host_name: str | None = None
    """Part of the account's name. The default is the host's context."""
    labels: Mapping[str, str] = field(default_factory=dict)
    api_endpoint: str | None = None
    """The address that the controller uses, if it is not the kubeconfig's."""
    secret_name: str | None = None
    error_on_existing: bool | None = None
    """True refuses any existing object and False updates any. None updates only this join's own."""


async def join(plane: ControlPlane, request: JoinRequest) -> None:
    """Give the host an account in a member, and register it. On failure, undo what was created."""
    clusters = {each["metadata"]["name"]: each for each in await plane.stored(CLUSTERS)}
    existing = clusters.pop(request.name, None)
    # A rerun keeps the account, whatever this kubeconfig calls the host.
    host_name = request.host_name or (existing and Account.host_of(existing)) or plane.context
    account = Account(request.name, host_name, plane.namespace)
    for key, value in request.labels.items():
        check_label(key, value, "--cluster-labels")
    connection = await plane.kubeconfig.connection(request.context or request.name)
    async with Client(connection, FIELD_MANAGER) as member:
        joining = _Join(plane, request, account, connection, member)
        try:
            await joining.run(existing, list(clusters.values()))
        except BaseException:
            await joining.roll_back()
            raise
    if existing and request.secret_name not in (None, dig(existing, "spec", "secretRef", "name")):
        await delete_secret(plane, existing, clusters.values())
    plane.did(f"{request.name} joined")


@dataclass
class _Join:
    plane: ControlPlane
    request: JoinRequest
    account: Account
    connection: Connection
    member: Client
    created: list[tuple[Client, Resource, Json]] = field(default_factory=list)

    async def run(self, existing: Json | None, others: list[Json]) -> None:
        host, key = self.plane.client, self.plane.key(self.request.name)
        scope = (await self.plane.config()).scope
        if existing:
            self._check_reusable(host, CLUSTERS, existing)
        spec = self._spec(existing)
        self._check_not_joined(spec, others)
        await self._ensure_namespace()
        for resource, obj in self.account.parts(scope):
            if resource == SECRETS:
                await self._bind_to_account(obj)
            await self._ensure(self.member, resource, obj)
        issued = await self._token()
        secret_key = self.plane.key(spec["secretRef"]["name"])
        secret = await host.find(SECRETS, secret_key)
        # Someone else's Secret gets the token but not our mark, so that `unjoin` leaves it.
        mark = self.account.marked() if secret is None else None
        data = {"token": issued["token"]} if issued else {}
        await self._ensure(host, SECRETS, SECRETS.manifest(secret_key, mark, data=data))
        if self.connection.verify:
            ca = self.connection.ca
            spec["caBundle"] = base64.b64encode(ca).decode() if ca else issued.get("ca.crt")
            if dig(existing, "spec", "disabledTLSValidations") == ["*"]:
                spec["disabledTLSValidations"] = None
        metadata = {**self.account.marked(), "labels": dict(self.request.labels)}
        await self._ensure(host, CLUSTERS, CLUSTERS.manifest(key, metadata, spec=spec))

    async def roll_back(self) -> None:
        for client, resource, obj in reversed(self.created):
            name = self._name(client, resource, obj)
            try:
                same = {"uid": obj["metadata"]["uid"]}
                await client.delete(resource, Key.of(obj), preconditions=same)
                self.plane.report(f"{name} rolled back")
            except RequestError as error:
                self.plane.report(f"{name} could not be rolled back; delete it yourself: {error}")

    def _spec(self, existing: Json | None) -> Json:
        request, known = self.request, dig(existing, "spec") or {}
        secret = request.secret_name or dig(known, "secretRef", "name") or f"{request.name}-token"
        spec: Json = {
            "apiEndpoint": request.api_endpoint or self.connection.server,
            "secretRef": {"name": secret},
        }
        if self.connection.proxy:
            spec["proxyURL"] = self.connection.proxy
        if not self.connection.verify:
            spec["disabledTLSValidations"] = ["*"]
        ClusterSpec.parse(spec, f"KubeFedCluster {request.name}: spec")
        moved = known and known.get("apiEndpoint") != spec["apiEndpoint"]
        if moved and request.error_on_existing is not False:
            raise KubeFedError(
                f"{request.name} is already joined at {known.get('apiEndpoint')}; pass the same "
                "--api-endpoint, or --error-on-existing=false to move it"
            )
        return spec

    def _check_not_joined(self, spec: Json, others: list[Json]) -> None:
        """Under two names, one would remove the copies that the other is given."""
        for other in others:
            if _address(other.get("spec") or {}) == _address(spec):
                raise KubeFedError(
                    f"{spec['apiEndpoint']} is already joined as {other['metadata']['name']}; "
                    "unjoin that first, or check --cluster-context"
                )

    async def _ensure_namespace(self) -> None:
        key = Key("", self.plane.namespace)

        async def usable() -> bool:
            return not dig(await self.member.find(NAMESPACES, key), "metadata", "deletionTimestamp")

        await until(
            usable, _NAMESPACE_TIMEOUT, f"namespace {key} is still terminating in the member"
        )
        if await self.member.find(NAMESPACES, key) is None:
            await self._ensure(
                self.member, NAMESPACES, NAMESPACES.manifest(key, self.account.marked())
            )

    async def _ensure(self, client: Client, resource: Resource, obj: Json) -> None:
        name = self._name(client, resource, obj)
        try:
            if existing := await client.find(resource, Key.of(obj)):
                self._check_reusable(client, resource, existing)
                if _holds(existing, obj):
                    return
                if not self.plane.dry_run:
                    await client.patch(resource, Key.of(obj), obj)
            elif not self.plane.dry_run:
                self.created.append((client, resource, await client.create(resource, obj)))
        except RequestError as error:
            raise KubeFedError(f"{name}: {error}") from None
        self.plane.did(f"{name} {'updated' if existing else 'created'}")

    def _check_reusable(self, client: Client, resource: Resource, existing: Json) -> None:
        strict = self.request.error_on_existing
        if strict or (strict is None and not self.account.made(existing)):
            name = self._name(client, resource, existing)
            raise KubeFedError(
                f"{name} already exists; pass --error-on-existing=false to update it"
            )

    async def _bind_to_account(self, secret: Json) -> None:
        """Without the UID, a controller manager that lags issues a deleted namesake's token."""
        if account := await self.member.find(SERVICE_ACCOUNTS, self.account.key):
            secret["metadata"]["annotations"][_ACCOUNT_UID] = account["metadata"]["uid"]

    async def _token(self) -> Json:
        async def issued() -> Json | None:
            data: Json = dig(await self.member.find(SECRETS, self.account.key), "data") or {}
            return data if data.get("token") else None

        if self.plane.dry_run:
            return await issued() or {}
        complaint = "the member has issued no token; check that its controller manager runs"
        return await until(issued, _TOKEN_TIMEOUT, complaint)

    def _name(self, client: Client, resource: Resource, obj: Json) -> str:
        cluster = self.request.name if client is self.member else "host"
        return f"{cluster}: {resource.kind} {Key.of(obj)}"


def _address(spec: Json) -> tuple[str, str]:
    return server_url(spec.get("apiEndpoint", "")), spec.get("proxyURL", "")


def _holds(live: object, patch: object) -> bool:
    """Whether a merge patch would change nothing."""
    if isinstance(patch, dict):
        return all(_holds(dig(live, name), value) for name, value in patch.items())
    return live == patch
