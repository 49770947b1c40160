"""`enable`: creating a kind's Federated* CRD, and then its FederatedTypeConfig."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from kubefed_py.admin.install import install_crd
from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.api.model import FieldError, InvalidError, Model
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.controlplane.catalog import configured_types
from kubefed_py.controlplane.enabling import Enabling, EnablingPlanner, type_and_crd
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.targets import Definition, TargetFinder
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.discovery import discover
from kubefed_py.manifests.reader import Diagnostic, Manifests
from kubefed_py.objects import Json, Key, dig
from kubefed_py.preview.member_access import members_of

_DIRECTIVE = "EnableTypeDirective"


@dataclass(frozen=True)
class EnableRequest:
    """A kind to federate, and the group and version for its Federated* kind."""

    name: str
    """Any name of the kind: plural, singular, kind, short name or `plural.group`."""
    version: str | None = None
    federated_group: str | None = None
    """The default is the type's present group, or else the first of ours in which it fits."""
    federated_version: str | None = None


async def manifests(
    plane: ControlPlane, requests: list[EnableRequest], definitions: Sequence[Definition] = ()
) -> list[Json]:
    """Return the FederatedTypeConfig and CRD for each request. This needs no control plane."""
    if await plane.find_config():
        pairs = [(each.kind, each.crd) for each in await check(plane, requests, definitions)]
    else:
        finder = await _finder(plane, definitions)
        pairs = [
            type_and_crd(
                await finder.find(each.name, each.version),
                each.federated_group or names.TYPES_GROUP,
                each.federated_version or names.VERSION,
            )
            for each in requests
        ]
    return [obj for kind, crd in pairs for obj in (kind.manifest(plane.namespace), crd)]


async def enable(
    plane: ControlPlane, *requests: EnableRequest, definitions: Sequence[Definition] = ()
) -> list[str]:
    """Create or update each CRD and FederatedTypeConfig, and return a line about each.

    If any request is refused, nothing is written.
    """
    checked = await check(plane, requests, definitions)
    return [line for each in checked for line in await write(plane, each)]


async def check(
    plane: ControlPlane, requests: Sequence[EnableRequest], definitions: Sequence[Definition] = ()
) -> list[Enabling]:
    """Return what the requests would write, or raise with every refusal."""
    configs = await plane.stored(TYPE_CONFIGS)
    leaving = {Key.of(each).name for each in configs if "deletionTimestamp" in each["metadata"]}
    finder = await _finder(plane, definitions)
    planner = EnablingPlanner(plane.client, configured_types(plane, configs), finder.served)
    refusals = []
    for request in requests:
        try:
            target = await finder.find(request.name, request.version)
            if (name := target.resource.name) in leaving:
                what = f"{TYPE_CONFIGS.kind} {plane.key(name)}"
                raise KubeFedError(f"{what} is being deleted; retry once gone")
            await planner.add(target, request.federated_group, request.federated_version)
        except KubeFedError as error:
            refusals.append(str(error))
    if refusals:
        raise KubeFedError("\n".join(refusals))
    return list(planner.planned.values())


async def write(plane: ControlPlane, enabling: Enabling) -> list[str]:
    """Enable a type that `check` has returned, and return a line about each object."""
    kind, crd, has_crd = enabling
    await install_crd(replace(plane, report=lambda _: None), crd)
    wanted = kind.manifest(plane.namespace)
    config = await plane.client.find(TYPE_CONFIGS, Key.of(wanted))
    if not plane.dry_run and config:
        # A merge keeps what people have added, such as statusCollection and health.
        await plane.client.patch(TYPE_CONFIGS, Key.of(config), {"spec": wanted["spec"]})
    elif not plane.dry_run:
        await plane.client.create(TYPE_CONFIGS, wanted)
    return [
        plane.result(CRDS, Key.of(crd), "updated" if has_crd else "created"),
        plane.result(TYPE_CONFIGS, Key.of(wanted), "updated" if config else "created"),
    ]


async def _finder(plane: ControlPlane, definitions: Sequence[Definition]) -> TargetFinder:
    served, members = await discover(plane.client), partial(members_of, plane)
    return TargetFinder(plane.client, served, definitions, members, plane.report)


class _DirectiveSpec(Model):
    target_version: str | None = None
    federated_group: str | None = None
    federated_version: str | None = None


def read_requests(
    manifests: Manifests, defaults: EnableRequest
) -> tuple[list[EnableRequest], list[Definition]]:
    """Return a request for each EnableTypeDirective and each CRD, and the CRDs.

    A directive holds the arguments of `enable`, and stands in for a CRD that it names. What is left
    out comes from `defaults`. Errors are added to `manifests.errors`.
    """
    requests, definitions = [], []
    for document in manifests.documents:
        if document.obj["kind"] == _DIRECTIVE:
            try:
                requests.append(_read_directive(document.obj, defaults))
            except InvalidError as error:
                manifests.errors.append(Diagnostic(document.source, document.line(), str(error)))
        with manifests.refusing(document):
            if definition := Definition.read(document.obj):
                definitions.append(definition)
    for best in (each.served[0] for each in definitions):
        if not any(best.answers_to(request.name) for request in requests):
            requests.append(replace(defaults, name=best.resource.name))
    if not (requests or manifests.errors):
        raise KubeFedError(f"--filename: found no {_DIRECTIVE} and no {CRDS.kind}")
    return requests, definitions


def _read_directive(obj: Json, defaults: EnableRequest) -> EnableRequest:
    name = dig(obj, "metadata", "name")
    if not isinstance(name, str) or not name:
        raise FieldError("metadata.name", "must name a type, such as statefulsets.apps")
    given = obj.get("spec") or {}
    spec = _DirectiveSpec.parse(given)
    known = [str(field.alias) for field in _DirectiveSpec.model_fields.values()]
    if unknown := given.keys() - known:
        raise FieldError(f"spec.{min(unknown)}", f"is unknown; the fields are {', '.join(known)}")
    return EnableRequest(
        name,
        spec.target_version or defaults.version,
        spec.federated_group or defaults.federated_group,
        spec.federated_version or defaults.federated_version,
    )
