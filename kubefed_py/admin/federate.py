"""`federate`: wrapping objects that live on the host in federated ones."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.admin import enable
from kubefed_py.admin.federate_placement import warn_of_placement
from kubefed_py.api import names
from kubefed_py.api.model import InvalidError
from kubefed_py.api.target_names import real_key, real_name, why_unusable
from kubefed_py.api.typeconfig import NAMESPACES_TYPE, TYPE_CONFIGS, FederatedType
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.targets import near_type
from kubefed_py.errors import KubeFedError
from kubefed_py.federate.references import references
from kubefed_py.federate.wrapping import (
    everywhere,
    name_problem,
    reason_to_skip,
    with_template,
    wrap,
)
from kubefed_py.fields import ownership
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.discovery import Served, discover, resolve
from kubefed_py.kube.errors import ApiError, TypeNotServedError
from kubefed_py.objects import Json, Key, Resource, dig

_NEVER_CONTENTS = ("endpoints", "events", "propagatedversions")


@dataclass(frozen=True)
class FederateRequest:
    """An object on the host to federate, and what to take along with it."""

    type: str
    name: str
    namespace: str | None = None
    """The default is the context's."""
    contents: bool = False
    skip: Sequence[str] = ()
    """Types and groups to leave out of the contents."""
    with_dependencies: bool = False
    placement: Json | None = None
    """Of the objects that are new. The default is every member."""


class Wrapped(NamedTuple):
    """A federated object that is ready to be stored."""

    kind: FederatedType
    is_enabled: bool
    manifest: Json
    is_dependency: bool
    stored: Json | None
    """The federated object that the host already has."""

    def of(self, kind: FederatedType) -> "Wrapped":
        """Return it as an object of the type that was enabled, whose group may be another."""
        if kind.federated == self.kind.federated:
            return self
        manifest = self.manifest | {"apiVersion": kind.federated.api_version}
        return self._replace(kind=kind, manifest=manifest)


async def prepare(plane: ControlPlane, request: FederateRequest) -> list[Wrapped]:
    """Return the federated objects to store. Of one that exists, only the template differs."""
    configs = await _type_configs(plane)
    reader = _HostReader(plane, await discover(plane.client), configs, request.placement)
    if near := near_type(request.type, reader.served):
        raise KubeFedError(f"the cluster serves no type {request.type!r}; {near}")
    target = reader.readable(resolve(reader.served, request.type).resource)
    if request.contents and target.name != NAMESPACES_TYPE:
        raise KubeFedError("--contents is only for a namespace; drop it")
    if reader.is_of_federation(target):
        raise KubeFedError(f"{target.kind} already belongs to KubeFed's API; name a plain type")
    namespace = request.namespace or plane.default_namespace
    key = Key(namespace if target.namespaced else "", request.name)
    if request.name and (reason := why_unusable(target.group, target.kind, request.name)):
        raise KubeFedError(f"{target.kind} {key} cannot be federated: {reason}")
    obj = await plane.client.find(target, key) if request.name else None
    if obj is None:
        raise KubeFedError(f"{target.kind} {key} does not exist in context {plane.context!r}")
    if reason := _why_not_federable(obj):
        raise KubeFedError(f"{target.kind} {key} cannot be federated: {reason}")
    found = [(target, obj)]
    if request.contents:
        found += await reader.contents(request.name, request.skip)
    needed = await reader.dependencies(found) if request.with_dependencies else []
    wrapped = [
        *[await reader.wrap(*each, is_dependency=True) for each in needed],
        *[await reader.wrap(*each) for each in found],
    ]
    placement = request.placement or everywhere()
    # Without a flag, nothing is asked of an object that has its placement already.
    placed = [each.manifest for each in wrapped if not each.stored or placement != everywhere()]
    manifests = [each.manifest for each in wrapped]
    with suppress(InvalidError):  # a bad type for namespaces holds up no other
        await warn_of_placement(plane, placement, placed, reader.kind(NAMESPACES), manifests)
    return wrapped


async def federate(
    plane: ControlPlane,
    request: FederateRequest,
    *,
    enable_types: bool = False,
    overwrite: bool = False,
) -> None:
    """Create the federated objects. With `overwrite`, replace the templates of those that exist.

    One that fails holds up no other, and is raised at the end.
    """
    wrapped = await prepare(plane, request)
    missing = {each.kind.name: each.kind for each in wrapped if not each.is_enabled}
    if missing and not enable_types:
        await plane.config()
        leave_out = ", leave types out with --skip-api-resources" if request.contents else ""
        raise KubeFedError(
            f"not enabled for federation: {', '.join(sorted(missing))}; "
            f"pass --enable-type{leave_out}, or run `kubefedctl enable`"
        )
    failures = []
    for name, kind in missing.items():
        try:
            [checked] = await enable.check(plane, [enable.EnableRequest(name, kind.target.version)])
            for line in await enable.write(plane, checked):
                plane.report(line)
            wrapped = [each.of(checked.kind) if each.kind == kind else each for each in wrapped]
        except KubeFedError as error:
            failures.append(f"{name} was not enabled, so none was federated: {error}")
            wrapped = [each for each in wrapped if each.kind != kind]
    for each in wrapped:
        what = f"{each.kind.federated.kind} {real_key(each.manifest)}"
        try:
            if each.stored is None:
                await _create(plane, each)
                plane.did(f"created {what}")
            elif each.is_dependency:
                plane.report(f"{what} already exists, and is left as it is")
            elif overwrite:
                changed = await _replace_template(plane, each, each.stored)
                plane.did(f"replaced the template of {what}" if changed else f"{what} is unchanged")
            else:
                cure = "pass --overwrite to replace its template and keep the rest"
                failures.append(f"{what} already exists; {cure}")
        except ApiError as error:
            failures.append(f"{what} was not {'updated' if each.stored else 'created'}: {error}")
    if failures:
        raise KubeFedError("\n".join(failures))


async def _create(plane: ControlPlane, wrapped: Wrapped) -> None:
    if wrapped.is_enabled or not plane.dry_run:  # a dry run has installed no CRD
        await plane.client.create(wrapped.kind.federated, wrapped.manifest, dry_run=plane.dry_run)


async def _replace_template(plane: ControlPlane, wrapped: Wrapped, stored: Json) -> bool:
    """Replace the template, and return whether it differed. Other edits meanwhile are kept."""
    template = dig(wrapped.manifest, "spec", "template")
    if template == dig(stored, "spec", "template"):
        return False
    patch: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": stored["metadata"]["uid"]},
        {"op": "add", "path": "/spec/template", "value": template},
    ]
    if not plane.dry_run:
        await plane.client.patch(wrapped.kind.federated, Key.of(stored), patch)
    return True


async def _type_configs(plane: ControlPlane) -> dict[str, Json]:
    """Return the FederatedTypeConfigs by name. A cluster that is no host has none."""
    try:
        configs = await plane.client.items(TYPE_CONFIGS, plane.namespace)
    except TypeNotServedError:
        return {}
    return {config["metadata"]["name"]: config for config in configs}


def _why_not_federable(obj: Json) -> str | None:
    if "deletionTimestamp" in obj["metadata"]:
        return "it is being deleted"
    return reason_to_skip(obj) or name_problem(obj)


@dataclass(frozen=True)
class _HostReader:
    """Finds objects on the host, and wraps them."""

    plane: ControlPlane
    served: list[Served]
    configs: dict[str, Json]
    placement: Json | None

    async def wrap(self, target: Resource, obj: Json, *, is_dependency: bool = False) -> Wrapped:
        """Return `obj` as a federated object, merged with the one that the host has."""
        kind = self.kind(target)
        subject = f"{target.kind} {Key.of(obj)}"
        manifest = wrap(
            kind, obj, lambda text: self.plane.report(f"warning: {subject} {text}"), self.placement
        )
        if target.version != kind.target.version:
            manifest["spec"]["template"]["apiVersion"] = target.api_version
        stored = None
        is_anothers = target.name not in self.configs and self._is_wrapper(kind.federated)
        if not is_anothers and any(each.resource == kind.federated for each in self.served):
            stored = await self.plane.client.find(kind.federated, Key.of(manifest))
        if stored and real_name(stored) != Key.of(obj).name:
            raise KubeFedError(
                f"{subject} cannot be federated: {kind.federated.kind} {Key.of(stored)} has the "
                f"name that it needs, for copies named {real_name(stored)!r}; delete that first"
            )
        if stored:
            # On a host that is a member too, a copy holds that member's overrides.
            if is_copy := ownership.is_ours(obj):
                self.plane.report(f"{subject} is itself a copy, so the template stays as it is")
            template = None if is_copy or is_dependency else manifest["spec"]["template"]
            manifest = with_template(stored, template)
        return Wrapped(kind, target.name in self.configs, manifest, is_dependency, stored)

    def is_of_federation(self, resource: Resource) -> bool:
        """Whether the kind is one of ours, or a Federated* one."""
        return names.is_our_group(resource.group) or self._is_wrapper(resource)

    def _is_wrapper(self, resource: Resource) -> bool:
        wrappers = (dig(config, "spec", "federatedType") for config in self.configs.values())
        return any(
            (dig(each, "group"), dig(each, "kind")) == (resource.group, resource.kind)
            for each in wrappers
        )

    async def contents(self, namespace: str, skip: Sequence[str]) -> list[tuple[Resource, Json]]:
        """Return the objects in a namespace that can be federated."""
        for name in skip:
            if not any(_is_named(each, name) for each in self.served):
                self.plane.report(f"warning: --skip-api-resources: no type or group is {name!r}")
        targets = [
            self.readable(each.resource)
            for each in self.served
            if self._is_content(each) and not any(_is_named(each, name) for name in skip)
        ]
        lists = await asyncio.gather(*(self.plane.client.items(t, namespace) for t in targets))
        return [
            (target, obj)
            for target, objects in zip(targets, lists, strict=True)
            for obj in objects
            if self._accepts(obj)
        ]

    async def dependencies(self, found: list[tuple[Resource, Json]]) -> list[tuple[Resource, Json]]:
        """Return the objects that those in `found` refer to, directly or not."""
        seen = {(target.name, Key.of(obj)) for target, obj in found}
        walked = list(found)
        for _, user in walked:  # it grows, as a ServiceAccount names Secrets in turn
            for needed in references(user):
                target = resolve(self.served, needed.kind).resource
                key = Key(Key.of(user).namespace, needed.name)
                if not key.namespace or (target.name, key) in seen:
                    continue
                seen.add((target.name, key))
                obj = await self.plane.client.find(target, key)
                if obj is None and not needed.optional:
                    self.plane.report(
                        f"warning: {user['kind']} {Key.of(user)} needs {needed.kind} "
                        f"{needed.name}, which is not on the host"
                    )
                elif obj and self._accepts(obj):
                    walked.append((target, obj))
        return walked[len(found) :]

    def readable(self, resource: Resource) -> Resource:
        """Return the kind in the version that members get, if the host serves that one too."""
        target = self.kind(resource).target
        return target if any(each.resource == target for each in self.served) else resource

    def kind(self, resource: Resource) -> FederatedType:
        """Return the type. Its target has the version that members get, as no template says."""
        config = self.configs.get(resource.name)
        try:
            return FederatedType.read(config) if config else FederatedType.wrapping(resource)
        except InvalidError as error:
            raise InvalidError(f"FederatedTypeConfig {resource.name}: {error}") from None

    def _is_content(self, served: Served) -> bool:
        resource = served.resource
        return (
            served.preferred
            and resource.namespaced
            and served.verbs >= {"create", "list"}
            and resource.plural not in _NEVER_CONTENTS
            and resource.group != "extensions"
            and not self.is_of_federation(resource)
        )

    def _accepts(self, obj: Json) -> bool:
        """Whether the object can be federated. If not, report why."""
        if reason := _why_not_federable(obj):
            self.plane.report(f"skipped {obj['kind']} {Key.of(obj)}: {reason}")
        return reason is None


def _is_named(served: Served, name: str) -> bool:
    return served.answers_to(name) or served.resource.group == name.lower()
