"""Building a local folder as the controller would, with no cluster to ask."""

import base64
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.compiling import Compiler, NotEnabledError, enabled_type
from kubefed_py.delivery.apply.inventory import Objects
from kubefed_py.delivery.built import without_skipped_hooks
from kubefed_py.delivery.kustomize.build import build, built_in_schema
from kubefed_py.delivery.kustomize.models import KustomizationSpec, PostBuild
from kubefed_py.delivery.models import DELIVERIES, KUSTOMIZATIONS, DeliveryKey, Recipe
from kubefed_py.delivery.postbuild.fieldtypes import FieldTypes
from kubefed_py.delivery.preview.checkouts import checkout_of
from kubefed_py.delivery.preview.simulation import BuildNote
from kubefed_py.delivery.sops.decryptor import Decryptor
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.errors import KubeFedError
from kubefed_py.federate import offline_types, wrapping
from kubefed_py.manifests.reader import Document, Manifests, diagnose
from kubefed_py.objects import Json, Key, Resource, dig, group_of
from kubefed_py.redact import masked

Warn = Callable[[str], None]
TypeOf = Callable[[Json], FederatedType]


class LocalKustomization(NamedTuple):
    """A FleetKustomization, and what the controller would look up for it."""

    obj: Json
    spec: KustomizationSpec
    placement: Json | None
    referenced: list[Json]
    """Among these are the ConfigMaps and Secrets of its `substituteFrom`, and any CRDs."""
    host_crds: Callable[[list[str]], list[Json]] = lambda _: []
    """Returns those of these names that the host has."""


def build_folder(
    path: Path, root: Path | None, files: Manifests | None, kustomize: str, warn: Warn
) -> tuple[list[Json], BuildNote]:
    """Return a folder's federated objects, and the note that `kubefedctl build` prints.

    `files` hold the FleetKustomization, and any ConfigMaps, Secrets and types that it needs.
    """
    if not path.is_dir():
        raise KubeFedError(f"{path}: is not a folder; name the one to build")
    given = _given(files, warn) if files else None
    tree, folder = locate(path.resolve(), root, given.spec.path if given else None, warn)
    others = given.referenced if given else []
    types = [FederatedType.read(obj) for obj in others if obj["kind"] == TYPE_CONFIGS.kind]
    lookup_for = partial(presuming_lookup, [*types, *DEFAULT_TYPES], warn=warn)
    objects = compiled(tree, folder, given, lookup_for, kustomize, warn).values()
    count = len(objects)
    note = BuildNote.of(given.obj, given.spec, count) if given else BuildNote(objects=count)
    return [ownership.inheriting(obj, disposable=note.disposable) for obj in objects], note


def compiled(
    tree: Tree,
    folder: str | None,
    given: LocalKustomization | None,
    lookup_for: Callable[[list[Json]], TypeOf],
    kustomize: str,
    warn: Warn,
) -> Objects:
    """Return the federated objects of a folder. `lookup_for` is shown the whole build first."""
    recipe = given.spec.recipe if given else Recipe()
    variables, secret = None, set[str]()
    if given and given.spec.post_build is not None:
        variables, secret = _variables(given.spec.post_build, given.referenced)
    hidden = [value for name, value in (variables or {}).items() if name in secret]
    try:
        decryptor = Decryptor(is_on=given is None or given.spec.decryption is not None)
        recipe = recipe.model_copy(update={"path": folder})
        built = build(tree, recipe, variables, kustomize, decryptor)
        hidden += [value for each in built if secret & set(each.used) for value in each.derived]
        built = without_skipped_hooks(built, lambda text: warn(masked(text, hidden)))
        type_of = lookup_for([each.obj for each in built])
        if given is None:
            return Compiler(type_of, {"clusterSelector": {}}).compile(built)
        types = FieldTypes(built, type_of, built_in_schema)
        types.apply([*given.referenced, *given.host_crds(types.missing_crds())])
        compiler = Compiler(
            type_of, given.placement, DeliveryKey.of(given.obj), secret_variables=secret
        )
        return compiler.following(given.spec).compile(built)
    except KubeFedError as error:
        if not hidden:
            raise
        if isinstance(error, FieldError):
            raise FieldError(error.path, masked(error.problem, hidden)) from None
        raise KubeFedError(masked(str(error), hidden)) from None


def _given(files: Manifests, warn: Warn) -> LocalKustomization:
    """Return the one FleetKustomization in the files."""
    found = [each for each in files.documents if each.obj["kind"] == KUSTOMIZATIONS.kind]
    if len(found) != 1:
        raise not_one_delivery(len(found))
    obj = found[0].obj
    try:
        wrapping.check_metadata(obj)
        spec = KustomizationSpec.read_strictly(obj)
    except InvalidError as error:
        raise InvalidError(str(diagnose(found[0], error))) from None
    if spec.placement is None:
        warn("only the host knows the member of spec.kubeConfig, so placement is left out")
    metadata = obj["metadata"] | {"namespace": obj["metadata"].get("namespace") or "default"}
    placement = spec.placement.to_json() if spec.placement else None
    return LocalKustomization(
        obj | {"metadata": metadata}, spec, placement, [d.obj for d in files.documents]
    )


def not_one_delivery(count: int) -> KubeFedError:
    cure = "`kubefedctl convert` makes one of Flux's Kustomization or HelmRelease"
    return KubeFedError(f"-f must give one {' or '.join(DELIVERIES)}, not {count}; {cure}")


def document_of(documents: Sequence[Document], resource: Resource, key: Key) -> Document | None:
    """Return the last document that is this object. One with no namespace is in any."""
    for document in reversed(documents):
        obj = document.obj
        namespace = dig(obj, "metadata", "namespace") or key.namespace
        found = Key(namespace, dig(obj, "metadata", "name"))
        if (group_of(obj), obj["kind"], found) == (resource.group, resource.kind, key):
            return document
    return None


def _variables(given: PostBuild, objects: list[Json]) -> tuple[dict[str, str], set[str]]:
    """Return the variables, and the names of those that a Secret has."""
    by_name = {(obj["kind"], str(dig(obj, "metadata", "name"))): obj for obj in objects}
    read = []
    for each in given.substitute_from or []:
        what = f"{each.kind} {each.name}"
        try:
            if obj := by_name.get((each.kind, each.name)):
                read.append((each, data_of(obj, what)))
            elif not each.optional:
                raise InvalidError(f"{what} is not in the files; add it with another -f")
        except InvalidError as error:
            raise FieldError("spec.postBuild.substituteFrom", str(error)) from None
    return given.variables(read)


def data_of(obj: Json, what: str) -> dict[str, str]:
    """Return the values of a ConfigMap or a Secret, which an error calls `what`."""
    with suppress(ValueError, TypeError, AttributeError):
        data = dict(obj.get("data") or {})
        if obj["kind"] == "Secret":
            data = {
                k: base64.b64decode(v or "").decode(errors="surrogateescape")
                for k, v in data.items()
            }
            data |= obj.get("stringData") or {}
        if all(isinstance(value, str) for value in data.values()):
            return data
    raise InvalidError(f"{what} must hold strings, in base64 for a Secret's data")


def locate(
    path: Path, root: Path | None, spec_path: str | None, warn: Warn, field: str = "spec.path"
) -> tuple[Tree, str]:
    """Return the source, and the folder to build in it.

    `path` is the source's root if `spec_path` is in it, and else the folder to build.
    """
    wanted = Path(os.path.normpath((spec_path or "").lstrip("/")))
    if wanted.parts and (path / wanted).is_dir():
        path, root = (path / wanted).resolve(), root or path
    elif wanted.parts and path.parts[-len(wanted.parts) :] != wanted.parts:
        is_source = (path / ".git").exists() or (root and root.resolve() == path)
        has_files = any(any(path.glob(each)) for each in ("*.yaml", "*.yml", "Kustomization"))
        if is_source or (path / wanted.parts[0]).exists() or not has_files:
            cure = "correct it, or name the folder to build"
            raise KubeFedError(f"{field}: {spec_path!r} is no folder in {path}; {cure}")
        warn(f"{path} is built in place of {field}, {spec_path!r}")
    if root is None:
        root = checkout_of(path) or (Path.cwd() if path.is_relative_to(Path.cwd()) else path)
    tree = Tree(root, filtered=False)
    if not path.is_relative_to(tree.root):
        raise KubeFedError(f"{path} is not within the source's root, {tree.root}")
    return tree, tree.name(path)


def presuming_lookup(types: list[FederatedType], built: Iterable[Json], warn: Warn) -> TypeOf:
    """Return a lookup in `types`, which adds a presumed type for each kind that they lack."""
    cluster_scoped = offline_types.cluster_scoped_kinds(built)

    def type_of(obj: Json) -> FederatedType:
        try:
            return enabled_type(types, obj)
        except NotEnabledError as error:
            warn(f"on a new host, {error}, unless the account may enable kinds: then a run does")
        if group_of(obj) in names.TYPES_GROUPS:
            types.append(offline_types.guess_federated_type(obj))
        else:
            guessed = offline_types.guess_type(obj["apiVersion"], obj["kind"], cluster_scoped)
            taken = {t.federated.group for t in types if t.federated.kind == guessed.federated.kind}
            group = next((each for each in names.TYPES_GROUPS if each not in taken), None)
            if group is None:
                raise NotEnabledError([offline_types.WrappedKind.of(obj)])
            types.append(FederatedType.wrapping(guessed.target, group))
        return types[-1]

    return type_of
