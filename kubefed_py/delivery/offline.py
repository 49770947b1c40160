"""Building a local folder as the controller would, with no cluster to ask."""

import base64
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType, plural_of
from kubefed_py.delivery.build import build
from kubefed_py.delivery.models import KUSTOMIZATIONS, KustomizationSpec, PostBuild, Recipe
from kubefed_py.delivery.rules import custody
from kubefed_py.delivery.rules.compiling import Compiler, NotEnabledError, enabled_type
from kubefed_py.delivery.tree import Tree
from kubefed_py.errors import KubeFedError
from kubefed_py.manifests.reader import Manifests, about
from kubefed_py.objects import Json, Key, Resource, dig, group_of
from kubefed_py.rules import federate, scopes, targets

Warn = Callable[[str], None]


def build_folder(
    path: Path, root: Path | None, given: Manifests | None, kustomize: str, warn: Warn
) -> list[Json]:
    """`given` holds the FleetKustomization, and any ConfigMaps, Secrets and types that it needs."""
    if not path.is_dir():
        raise KubeFedError(f"{path}: is not a folder; name the one to build")
    recipe = Recipe()
    variables: dict[str, str] = {}
    placement: Json | None = {"clusterSelector": {}}
    owner, force, disposable, others = None, False, False, []
    secret: set[str] = set()
    if given:
        owner, spec, disposable = _kustomization(given)
        others = [document.obj for document in given.documents]
        recipe, force = spec.recipe, spec.force
        variables, secret = _variables(spec.post_build or PostBuild(), others)
        placement = spec.placement.to_json() if spec.placement else None
        if placement is None:
            warn("only the host knows the member of spec.kubeConfig, so placement is left out")
    tree, folder = _locate(path.resolve(), root, recipe.path, warn)
    built = build(tree, recipe.model_copy(update={"path": folder}), variables, kustomize)
    types = [FederatedType.read(obj) for obj in others if obj["kind"] == TYPE_CONFIGS.kind]
    type_of = _guesser([*types, *DEFAULT_TYPES], [each.obj for each in built], warn)
    items = Compiler(type_of, placement, owner, force, secret_variables=secret).compile(built)
    return [custody.inheriting(item.obj, disposable=disposable) for item in items]


def _kustomization(given: Manifests) -> tuple[Key, KustomizationSpec, bool]:
    """Return its key, its spec, and whether it is disposable."""
    found = [each for each in given.documents if each.obj["kind"] == KUSTOMIZATIONS.kind]
    if len(found) != 1:
        cure = "`kubefedctl convert` makes one of Flux's Kustomization"
        raise KubeFedError(f"-f must give one {KUSTOMIZATIONS.kind}, not {len(found)}; {cure}")
    obj = found[0].obj
    try:
        federate.check(obj)
        spec = KustomizationSpec.read_strictly(obj)
    except InvalidError as error:
        raise InvalidError(str(about(found[0], str(error)))) from None
    key = Key(obj["metadata"].get("namespace") or "default", obj["metadata"]["name"])
    return key, spec, custody.is_disposable(obj)


def _variables(given: PostBuild, objects: list[Json]) -> tuple[dict[str, str], set[str]]:
    """Return the variables, and the names of those that a Secret has."""
    by_name = {(obj["kind"], str(dig(obj, "metadata", "name"))): obj for obj in objects}
    variables: dict[str, str] = {}
    secret: set[str] = set()
    for each in given.substitute_from or []:
        what = f"spec.postBuild.substituteFrom: {each.kind} {each.name}"
        if obj := by_name.get((each.kind, each.name)):
            try:
                data = _data(obj)
            except (ValueError, TypeError, AttributeError):
                raise InvalidError(
                    f"{what} must hold strings, in base64 for a Secret's data"
                ) from None
            variables |= data
            secret.update(data if each.kind == "Secret" else ())
        elif not each.optional:
            raise InvalidError(f"{what} is not in the files; add it with another -f")
    return variables | (given.substitute or {}), secret


def _data(obj: Json) -> dict[str, str]:
    data = dict(obj.get("data") or {})
    if obj["kind"] == "Secret":
        data = {key: base64.b64decode(value).decode() for key, value in data.items()}
        data |= obj.get("stringData") or {}
    if not all(isinstance(value, str) for value in data.values()):
        raise TypeError
    return data


def _locate(path: Path, root: Path | None, spec_path: str | None, warn: Warn) -> tuple[Tree, str]:
    """`path` is the source's root if `spec_path` is in it, and else the folder to build."""
    wanted = Path(os.path.normpath((spec_path or "").lstrip("/")))
    if wanted.parts and (path / wanted).is_dir():
        path, root = (path / wanted).resolve(), root or path
    elif wanted.parts and path.parts[-len(wanted.parts) :] != wanted.parts:
        is_source = (path / ".git").exists() or (root and root.resolve() == path)
        has_files = any(any(path.glob(each)) for each in ("*.yaml", "*.yml", "Kustomization"))
        if is_source or (path / wanted.parts[0]).exists() or not has_files:
            cure = "correct it, or name the folder to build"
            raise KubeFedError(f"spec.path: {spec_path!r} is no folder in {path}; {cure}")
        warn(f"{path} is built in place of spec.path, {spec_path!r}")
    if root is None:
        around = (path, *path.parents)
        checkouts = [each for each in around if (each / ".git").exists()]
        root = checkouts[0] if checkouts else Path.cwd() if Path.cwd() in around else path
    tree = Tree(root, filtered=False)
    if not path.is_relative_to(tree.root):
        raise KubeFedError(f"{path} is not within the source's root, {tree.root}")
    return tree, tree.name(path)


def _guesser(
    types: list[FederatedType], built: Iterable[Json], warn: Warn
) -> Callable[[Json], FederatedType]:
    cluster_scoped = [
        (dig(obj, "spec", "group"), dig(obj, "spec", "names", "kind"))
        for obj in built
        if dig(obj, "spec", "scope") == "Cluster"
    ]

    def type_of(obj: Json) -> FederatedType:
        try:
            return enabled_type(types, obj)
        except NotEnabledError as error:
            warn(f"on a new host, {error}")
        kind, (group, _, version) = obj["kind"], obj["apiVersion"].rpartition("/")
        if group_of(obj) == names.TYPES_GROUP:
            types.append(targets.presumed_type(obj))
        else:
            has_none = scopes.is_cluster_scoped(kind, group) or (group, kind) in cluster_scoped
            target = Resource(group, version, plural_of(kind), kind, not has_none)
            types.append(FederatedType.wrapping(target))
        return types[-1]

    return type_of
