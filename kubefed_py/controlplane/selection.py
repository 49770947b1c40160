"""The federated objects that a command names, as kubectl would: by name, file, label or all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kubefed_py.api import names, selectors
from kubefed_py.api.model import FieldError, check_namespace
from kubefed_py.api.selectors import Selector
from kubefed_py.api.target_names import real_key
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.catalog import Catalog, HostObjectRef, apparent_types
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.federate import wrapping
from kubefed_py.kube.errors import ApiError
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, Resource, dig, group_of

_NAMESPACE_KIND = "FederatedNamespace"


@dataclass(frozen=True)
class ObjectQuery:
    """The arguments and flags with which a command names federated objects."""

    arguments: Sequence[str] = ()
    """`TYPE NAME...` or `TYPE/NAME...`. With `labels` or `everything`, at most `TYPE,...`."""
    manifests: Manifests | None = None
    """Federated objects, or the plain ones that they wrap. Errors are added to it."""
    labels: str = ""
    """A label query. An object has its template's labels as well as its own."""
    everything: bool = False
    namespace: str | None = None
    all_namespaces: bool = False

    def __post_init__(self) -> None:
        if self.namespace:
            check_namespace(self.namespace, "--namespace")
        has_names = len(self.arguments) > 1 or any("/" in each for each in self.arguments)
        # As in kubectl, -l may narrow -f.
        ways = [has_names, bool(self.manifests or self.labels), self.everything]
        if ways.count(True) != 1 or (self.manifests and self.arguments):
            raise KubeFedError("give one of: TYPE NAME, -f, -l or --all")
        if self.all_namespaces and (has_names or self.manifests):
            raise KubeFedError("--all-namespaces is only for -l and --all; drop it")

    @property
    def is_one_name(self) -> bool:
        """Whether the arguments are just `TYPE NAME` or `TYPE/NAME`."""
        return len("/".join(self.arguments).split("/")) == 2 and "," not in self.arguments[0]


@dataclass
class SelectedObjects:
    """The objects that were found, and a message for each that could not be read."""

    objects: dict[HostObjectRef, Json] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


async def select(plane: ControlPlane, query: ObjectQuery) -> SelectedObjects:
    """Return the objects that `query` names. One that is missing or refused hides no other."""
    selector = selectors.parse_query(query.labels, "-l") if query.labels else Selector(())
    found = SelectedObjects()
    reader = _Reader(plane, await Catalog.for_anyone(plane), query, found)
    if query.manifests:
        await reader.get(list(reader.in_files(query.manifests)))
    elif query.labels or query.everything:
        await reader.list_all()
    else:
        await reader.get(list(reader.in_arguments()))
    found.objects = {n: obj for n, obj in found.objects.items() if selector.matches(_labels(obj))}
    return found


def _labels(obj: Json) -> Json:
    """Return an object's labels over its template's, since `federate` gives the wrapper none."""
    inner = dig(obj, "spec", "template", "metadata", "labels")
    given = (inner if isinstance(inner, dict) else {}) | obj["metadata"].get("labels", {})
    return {key: str(value) for key, value in given.items()}


@dataclass(frozen=True)
class _Reader:
    """Reads objects from the host into `found`."""

    plane: ControlPlane
    catalog: Catalog
    query: ObjectQuery
    found: SelectedObjects

    @property
    def types(self) -> list[FederatedType]:
        """The enabled types, and then the disabled ones, whose objects remain."""
        enabled = self.catalog.installed()
        known = {kind.federated.name for kind in enabled}
        return enabled + [
            kind
            for kind in apparent_types(self.catalog.served)
            if kind.federated.group == names.TYPES_GROUP and kind.federated.name not in known
        ]

    async def get(self, wanted: list[HostObjectRef]) -> None:
        for ref in dict.fromkeys(wanted):
            try:
                if obj := await ref.find(self.plane):
                    self.found.objects[ref._replace(key=real_key(obj))] = obj
                else:
                    self.found.failures.append(str(ref.not_found()))
            except ApiError as error:
                self.found.failures.append(f"{ref}: {error}")

    async def list_all(self) -> None:
        query = self.query
        namespace = "" if query.all_namespaces else query.namespace or self.plane.default_namespace
        if query.arguments:
            resources = list(self._resources(query.arguments[0]))
        else:
            resources = [kind.federated for kind in self.types]
            resources = [each for each in resources if each.namespaced or query.all_namespaces]
        for resource in resources:
            try:
                listed = await self.plane.client.items(resource, namespace)
            except ApiError as error:
                self.found.failures.append(f"{resource.kind}: {error}")
            else:
                self.found.objects |= {HostObjectRef(resource, real_key(o)): o for o in listed}

    def in_arguments(self) -> Iterator[HostObjectRef]:
        """Yield the objects that the arguments name."""
        arguments = self.query.arguments
        first, *rest = arguments
        for target in arguments if "/" in first else [f"{first}/{name}" for name in rest]:
            kinds, _, name = target.partition("/")
            if not kinds or not name or "/" in name:
                self.found.failures.append(f"{target!r} names no object; write TYPE/NAME")
                continue
            for resource in self._resources(kinds):
                yield self._locate(resource, name, self.query.namespace)

    def in_files(self, manifests: Manifests) -> Iterator[HostObjectRef]:
        """Yield the federated objects that are in the files, or that wrap what is in them."""
        resources = {
            (side.group, side.kind): kind.federated
            for kind in reversed(self.types)
            for side in (kind.target, kind.federated)
        }
        for document in manifests.documents:
            obj = document.obj
            with manifests.refusing(document):
                wrapping.check_identity(obj)
                if resource := resources.get((group_of(obj), obj["kind"])):
                    yield self._in_document(resource, obj)
                elif obj["kind"].startswith("Federated") and group_of(obj) != names.CORE_GROUP:
                    raise FieldError("kind", f"is not on the host in {obj['apiVersion']}")
                else:
                    manifests.warn(document, "is skipped: its kind is not federated")

    def _in_document(self, resource: Resource, obj: Json) -> HostObjectRef:
        own, asked = obj["metadata"].get("namespace"), self.query.namespace
        if resource.kind == _NAMESPACE_KIND:
            return self._locate(resource, obj["metadata"]["name"], own)
        if resource.namespaced and own and asked and own != asked:
            raise FieldError("metadata.namespace", f"is not {asked}; drop it, or drop -n")
        return self._locate(resource, obj["metadata"]["name"], own or asked)

    def _locate(self, resource: Resource, name: str, namespace: str | None) -> HostObjectRef:
        usual = name if resource.kind == _NAMESPACE_KIND else self.plane.default_namespace
        return HostObjectRef.at(resource, namespace or usual, name)

    def _resources(self, kinds: str) -> Iterator[Resource]:
        for kind in kinds.split(","):
            try:
                yield self.catalog.federated_resource(kind)
            except KubeFedError as error:
                self.found.failures.append(str(error))
