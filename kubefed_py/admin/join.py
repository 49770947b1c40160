"""`join`: adding a member."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kubefed_py.admin import reachability
from kubefed_py.admin.unjoin import delete_secret
from kubefed_py.api.cluster import CLUSTERS, ClusterSpec, server_url, values_json, with_values
from kubefed_py.api.selectors import check_label
from kubefed_py.controlplane.account import MOUNTABLE_SECRETS, Account
from kubefed_py.controlplane.contexts import account_of, identify
from kubefed_py.controlplane.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube import warnings
from kubefed_py.kube.builtin import NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import ApiError, RequestError, UntrustedError
from kubefed_py.kube.tasks import until
from kubefed_py.kube.version import why_too_old
from kubefed_py.objects import Json, Key, Resource, dig, packed

_ACCOUNT_UID = "kubernetes.io/service-account.uid"
_NO_VALUES = {"values": None}
_TOKEN_TIMEOUT = 30
_NAMESPACE_TIMEOUT = 60


@dataclass(frozen=True)
class JoinRequest:
    """A cluster to join, and how the controller is to reach it."""

    name: str
    """The member's name. A context that is no valid name stands for the one derived from it."""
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
    proxy_url: str | None = None
    """The controller's proxy, if it is not the kubeconfig's. Empty for none."""
    verify: bool = True
    """False stores the connection without trying it."""
    values: Json = field(default_factory=dict)
    """Merged into the member's `spec.values`. A null removes its key."""


async def join(plane: ControlPlane, request: JoinRequest) -> None:
    """Give the host an account in a member, register it, and try it. On failure, undo all that."""
    name, context = await identify(plane, request.name, request.context)
    if name != request.name:
        plane.report(f"context {context!r} joins as the member {name}")
    request = replace(request, name=name, context=context)
    clusters = {each["metadata"]["name"]: each for each in await plane.stored(CLUSTERS)}
    existing = clusters.pop(request.name, None)
    account = account_of(plane, name, existing, request.host_name)
    for key, value in request.labels.items():
        check_label(key, value, "--cluster-labels")
    if request.values:
        values = with_values(dig(existing, "spec", "values"), request.values)
        values_json(values, "--cluster-values")
    connection = await plane.kubeconfig.connection(context)
    async with Client(connection, FIELD_MANAGER) as member:
        if why := await why_too_old(member):
            plane.report(f"warning: {request.name} {why}")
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
    """One join in progress, which remembers its writes so that it can undo them."""

    plane: ControlPlane
    request: JoinRequest
    account: Account
    connection: Connection
    member: Client
    written: list[tuple[Client, Resource, Json, Json | None]] = field(default_factory=list)
    """Each object, and the merge patch that undoes its update. None if it was created."""

    async def run(self, existing: Json | None, others: list[Json]) -> None:
        """Create the account in the member, and then the Secret and KubeFedCluster on the host."""
        host = self.plane.client
        scope = (await self.plane.config()).scope
        if existing:
            self._check_reusable(host, CLUSTERS, existing)
        spec = self._spec(existing)
        self._check_not_joined(spec, others)
        await self._ensure_namespace()
        for resource, obj in self.account.parts(scope):
            if resource == SECRETS:
                await self._bind_to_account(obj)
            with warnings.ignoring(MOUNTABLE_SECRETS):
                await self._ensure(self.member, resource, obj)
        issued = await self._token()
        token = base64.b64decode(issued.get("token", "")).decode()
        specs = self._tls_candidates(spec, issued.get("ca.crt"), existing)
        local_failure = None
        if self.request.verify:
            specs, local_failure = await self._try_from_here(specs, token, existing)
        secret_key = self.plane.key(spec["secretRef"]["name"])
        secret = await host.find(SECRETS, secret_key)
        # Someone else's Secret gets the token but not our mark, so that `unjoin` leaves it.
        mark = self.account.marked() if secret is None else None
        data = {"token": issued["token"]} if issued else {}
        await self._ensure(host, SECRETS, SECRETS.manifest(secret_key, mark, data=data))
        if self.request.verify and not self.plane.dry_run:
            await self._register_and_confirm(specs, local_failure)
            return
        if local_failure:
            self.plane.report(f"warning: {local_failure}; the controller would have to confirm it")
        await self._register(specs[0])

    async def roll_back(self) -> None:
        for client, resource, obj, undo in reversed(self.written):
            name = self._name(client, resource, obj)
            try:
                if undo is None:
                    same = {"uid": obj["metadata"]["uid"]}
                    await client.delete(resource, Key.of(obj), preconditions=same)
                else:
                    await client.patch(resource, Key.of(obj), undo)
                self.plane.report(f"{name} rolled back")
            except RequestError as error:
                cure = "delete" if undo is None else "restore"
                self.plane.report(f"{name} could not be rolled back; {cure} it yourself: {error}")

    def _tls_candidates(
        self, spec: Json, cluster_ca: str | None, existing: Json | None
    ) -> list[Json]:
        """Return `spec` with each CA and server name that may fit, the likeliest first."""
        if not self.connection.verify:
            return [spec]
        own = base64.b64encode(self.connection.ca).decode() if self.connection.ca else None
        specs = [{**spec, "caBundle": own}]
        # Another address may lead past the context's gateway, or to one.
        if self._has_own_route(spec):
            for ca in dict.fromkeys((own, cluster_ca, None)):
                if (other := {**spec, "caBundle": ca, "tlsServerName": None}) not in specs:
                    specs.append(other)
        return sorted(specs, key=lambda each: not _is_applied(dig(existing, "spec"), each))

    def _has_own_route(self, spec: Json) -> bool:
        """Whether the controller is to reach the member in another way than the context does."""
        route = server_url(spec["apiEndpoint"]), spec.get("proxyURL")
        return route != (self.connection.server, self.connection.proxy)

    async def _try_from_here(
        self, specs: list[Json], token: str, existing: Json | None
    ) -> tuple[list[Json], str | None]:
        """Return the spec that works from this machine, alone in a list.

        If the address may be reachable only from the host, return all the specs, and the error.
        """
        untrusted = []
        for spec in specs:
            stored = _parse(self.request.name, {**(dig(existing, "spec") or {}), **spec})
            try:
                await reachability.try_account(stored, token, self.account.key)
            except UntrustedError as error:
                untrusted.append(error)
            except ApiError as error:
                raise KubeFedError(
                    f"{spec['apiEndpoint']} answers the new account with HTTP {error.code}; pass "
                    "--api-endpoint with an address of this cluster that takes a "
                    "ServiceAccount's token"
                ) from None
            except RequestError as error:
                if not self._has_own_route(spec):
                    raise
                return specs, str(error)
            else:
                return [spec], None
        raise KubeFedError(
            f"{untrusted[0]}; pass an --api-endpoint that its certificate names, or set "
            "certificate-authority and tls-server-name in the context"
        )

    async def _register_and_confirm(self, specs: list[Json], local_failure: str | None) -> None:
        """Store each spec in turn, until the controller reaches the member with one."""
        failures = []
        for spec in specs:
            before = await self.plane.client.find(CLUSTERS, self.plane.key(self.request.name))
            cluster = await self._register(spec)
            # New values need no new probe.
            changed = before is None or before["spec"] | _NO_VALUES != cluster["spec"] | _NO_VALUES
            probe = await reachability.ask_controller(
                self.plane, cluster, changed=changed, retry=local_failure is None
            )
            if probe is None and local_failure:
                raise KubeFedError(
                    f"{local_failure}, and no controller answered to try it from the host; check "
                    "--api-endpoint, start the controller, or pass --verify=false"
                )
            if probe is None or probe.reached:
                return
            failures.append(probe.message)
        raise KubeFedError(
            f"the controller cannot use {self.request.name}: {failures[0]}; pass an --api-endpoint "
            "or a --proxy-url that works from the host, or put the server's CA in the context. "
            "If the controller is stopped, pass --verify=false"
        )

    async def _register(self, spec: Json) -> Json:
        """Create or update the KubeFedCluster, and return it."""
        metadata = {**self.account.marked(), "labels": dict(self.request.labels)}
        if self.request.values:
            spec = {**spec, "values": self.request.values}
        wanted = CLUSTERS.manifest(self.plane.key(self.request.name), metadata, spec=spec)
        cluster = await self._ensure(self.plane.client, CLUSTERS, wanted)
        for name in ("tlsServerName", "values"):
            given = with_values(None, spec).get(name)
            if given and name not in cluster["spec"]:
                raise KubeFedError(
                    f"the host's KubeFedCluster CRD lacks spec.{name}; upgrade it with "
                    "`kubefedctl init`"
                )
        return cluster

    def _spec(self, existing: Json | None) -> Json:
        """Return the KubeFedCluster's spec as a merge patch, without its CA."""
        request, known = self.request, dig(existing, "spec") or {}
        secret = request.secret_name or dig(known, "secretRef", "name") or f"{request.name}-token"
        spec: Json = {
            "apiEndpoint": request.api_endpoint or self.connection.server,
            "secretRef": {"name": secret},
            "tlsServerName": self.connection.server_name,
        }
        proxy = self.connection.proxy or known.get("proxyURL")
        spec["proxyURL"] = (proxy if request.proxy_url is None else request.proxy_url) or None
        if not self.connection.verify:
            spec["disabledTLSValidations"] = ["*"]
        elif known.get("disabledTLSValidations") == ["*"]:
            spec["disabledTLSValidations"] = None
        _parse(request.name, spec)
        moved = known and known.get("apiEndpoint") != spec["apiEndpoint"]
        if moved and request.error_on_existing is not False:
            raise KubeFedError(
                f"{request.name} is already joined at {known.get('apiEndpoint')}; pass the same "
                "--api-endpoint, or --error-on-existing=false to move it"
            )
        return spec

    def _check_not_joined(self, spec: Json, others: list[Json]) -> None:
        """Raise if the cluster has another name already. Each would remove the other's copies."""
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

        failure = f"namespace {key} is still terminating in the member"
        await until(usable, _NAMESPACE_TIMEOUT, failure)
        if await self.member.find(NAMESPACES, key) is None:
            namespace = NAMESPACES.manifest(key, self.account.marked())
            await self._ensure(self.member, NAMESPACES, namespace)

    async def _ensure(self, client: Client, resource: Resource, obj: Json) -> Json:
        """Create the object, or merge it into the one that exists. Return the result."""
        name = self._name(client, resource, obj)
        is_repeat = any(self._name(*each[:3]) == name for each in self.written)
        try:
            if existing := await client.find(resource, Key.of(obj)):
                if not is_repeat:
                    self._check_reusable(client, resource, existing)
                if _is_applied(existing, obj):
                    return existing
                if not self.plane.dry_run:
                    undo = _inverse(existing, obj)
                    obj = await client.patch(resource, Key.of(obj), obj)
                    self.written.append((client, resource, obj, undo))
            elif not self.plane.dry_run:
                obj = await client.create(resource, obj)
                self.written.append((client, resource, obj, None))
        except RequestError as error:
            raise KubeFedError(f"{name}: {error}") from None
        self.plane.did(f"{name} {'updated' if existing else 'created'}")
        return obj

    def _check_reusable(self, client: Client, resource: Resource, existing: Json) -> None:
        """Raise if `error_on_existing` forbids updating this object."""
        strict = self.request.error_on_existing
        if strict or (strict is None and not self.account.made(existing)):
            name = self._name(client, resource, existing)
            raise KubeFedError(
                f"{name} already exists; pass --error-on-existing=false to update it"
            )

    async def _bind_to_account(self, secret: Json) -> None:
        """Put the account's UID on its Secret, or the token may be for a deleted namesake."""
        if account := await self.member.find(SERVICE_ACCOUNTS, self.account.key):
            secret["metadata"]["annotations"][_ACCOUNT_UID] = account["metadata"]["uid"]

    async def _token(self) -> Json:
        """Return the data of the account's Secret, once it holds a token."""

        async def issued() -> Json | None:
            data: Json = dig(await self.member.find(SECRETS, self.account.key), "data") or {}
            return data if data.get("token") else None

        if self.plane.dry_run:
            return await issued() or {}
        failure = "the member has issued no token; check that its controller manager runs"
        return await until(issued, _TOKEN_TIMEOUT, failure)

    def _name(self, client: Client, resource: Resource, obj: Json) -> str:
        cluster = self.request.name if client is self.member else "host"
        return f"{cluster}: {resource.kind} {Key.of(obj)}"


def _parse(name: str, spec: Json) -> ClusterSpec:
    present = {key: value for key, value in spec.items() if value is not None}
    return ClusterSpec.parse(present, f"KubeFedCluster {name}: spec")


def _address(spec: Json) -> tuple[str | None, ...]:
    """Return what identifies a cluster. A gateway may serve several at one URL, by server name."""
    route = (spec.get(name) or None for name in ("proxyURL", "tlsServerName"))
    return server_url(spec.get("apiEndpoint", "")), *route


def _inverse(live: Json, patch: Json) -> Json:
    """Return the merge patch that undoes `patch`."""
    return {
        name: _inverse(live[name], value)
        if isinstance(value, dict) and isinstance(live.get(name), dict)
        else live.get(name)
        for name, value in patch.items()
    }


def _is_applied(live: object, patch: object) -> bool:
    """Whether a merge patch would change nothing."""
    if isinstance(patch, dict):
        return all(_is_applied(dig(live, name), value) for name, value in patch.items())
    return packed(live, sort_keys=True) == packed(patch, sort_keys=True)  # in Python, 1 == True
