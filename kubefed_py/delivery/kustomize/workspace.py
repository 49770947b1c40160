"""The workspace: copies of the only files that kustomize may read.

kustomize follows any path or URL, and no flag confines it to a source. So it never sees one: each
kustomization is written anew into a numbered folder, with copies of the files that it names.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.delivery.models import Recipe
from kubefed_py.delivery.sops.decryptor import Decryptor, Use
from kubefed_py.delivery.source.archive import LARGEST_SOURCE
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.manifests.parsing import Unreadable, parse
from kubefed_py.manifests.reader import LARGEST_FILE, Manifests
from kubefed_py.manifests.writer import to_json, to_yaml_stream
from kubefed_py.objects import Json, maps_in

_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_FILES = "source"
# A generator takes what is before a `=` in a path for a key.
_ESCAPES = str.maketrans({"=": "%3D", "%": "%25"})
_DEEPEST = 50
_LISTS = ("patches", "components", "images")
_PLUGINS_ARE_OFF = "plugins and Helm are off; commit what they generate"

_Handler = Callable[[str], str]


class Workspace:
    """A scratch folder that holds the kustomizations and files of one build."""

    def __init__(self, tree: Tree, folder: Path, decryptor: Decryptor) -> None:
        self._tree, self._folder = tree, folder.resolve()
        self._decryptor = decryptor
        self._numbers: dict[Path, int] = {}
        self._parents: list[Path] = []
        self._serial = count()
        self._size = 0
        self.manifests: dict[Path, None] = {}
        """The files that should hold objects."""
        self.secrets: list[str] = []
        """What Secrets are generated from."""

    def prepare(self, recipe: Recipe) -> Path | None:
        """Return the folder to build, or None if there is nothing in it."""
        top = self._tree.folder(recipe.path)
        file = self._kustomization_in(top)
        document = self._read(file) if file else {"resources": list(self._walk(top, top))}
        if recipe.ignore_missing_components:
            recipe = recipe.model_copy(update={"components": self._present(top, recipe.components)})
        _merge(document, recipe)
        # kustomize refuses what Flux takes for an empty build.
        if not any(value for key, value in document.items() if key not in ("apiVersion", "kind")):
            return None
        return self._folder / str(self._write(top, document))

    def in_source_terms(self, message: str) -> str:
        """Return `message` with the source's paths in place of the workspace's."""
        folders = {str(number): self._tree.name(path) for path, number in self._numbers.items()}
        rewritten = rf"(?:{re.escape(str(self._folder))}|\.\.)/([0-9]+)"
        copy = rf"(?:{rewritten}/|(?<![\w/])){_FILES}/(?P<folder>[^\s']*/)?"
        message = re.sub(copy, lambda found: unquote(found["folder"] or ""), message)
        return re.sub(rewritten, lambda found: folders.get(found[1], "."), message)

    def _present(self, top: Path, components: list[str] | None) -> list[str]:
        try:
            return [each for each in components or [] if self._tree.has(top, each)]
        except InvalidError as error:
            raise FieldError("spec.components", str(error)) from None

    def _kustomization_in(self, folder: Path) -> Path | None:
        present = {child.name for child in self._tree.children(folder)}
        return next((self._tree.find(folder, name) for name in _NAMES if name in present), None)

    def _walk(self, top: Path, folder: Path) -> Iterator[str]:
        """Yield the resources of a folder that has no kustomization, as Flux finds them."""
        for child in self._tree.children(folder):
            name = f"./{child.relative_to(top)}"
            if not child.is_dir() or child.is_symlink():
                if child.suffix in (".yaml", ".yml"):
                    yield name
            elif self._kustomization_in(child):
                yield name
            else:
                yield from self._walk(top, child)

    def _read(self, file: Path) -> Json:
        name = self._tree.name(file)
        try:
            text = _content(file).decode("utf-8-sig")
        except (InvalidError, UnicodeDecodeError):
            raise InvalidError(f"{name}: must be a file of UTF-8 text") from None
        documents = []
        for found in parse(text):
            if isinstance(found, Unreadable):
                raise InvalidError(f"{name}:{found.line}: {found.problem}")
            if found.value is not None:
                documents.append(found.value)
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise InvalidError(f"{name}: must hold one map, such as `resources: []`")
        return documents[0]

    def _write(self, source: Path, document: Json) -> int:
        """Write a kustomization and all that it names, and return the number of its folder."""
        number = self._numbers[source] = len(self._numbers)
        (self._folder / str(number)).mkdir(parents=True)
        self._parents.append(source)
        file = partial(self._file, source)
        entry = partial(self._entry, source)
        secret = _generator_fields(partial(self._secret_file, source)) | {"literals": self._secret}
        plugins = partial(self._plugins, source)
        handlers = {
            **dict.fromkeys(("resources", "bases", "components"), entry),
            **dict.fromkeys(("crds", "configurations"), file),
            **dict.fromkeys(("generators", "transformers", "validators"), plugins),
            "configmapgenerator": _generator_fields(file),
            "secretgenerator": secret,
            **{f: {"path": file} for f in ("patchesjson6902", "replacements", "openapi")},
            "patches": {"path": partial(self._file, source, use=Use.OBJECTS)},
            "patchesstrategicmerge": partial(self._patch, source),
        }
        try:
            if any(document[key] for key in document if key.casefold().startswith("helmchart")):
                raise FieldError("helmCharts", _PLUGINS_ARE_OFF)
            rewritten = _rewritten(document, handlers)
        except InvalidError as error:
            raise InvalidError(f"in {self._tree.name(source)}/: {error}") from None
        self._parents.pop()
        self._store(source, _NAMES[0], to_json(rewritten))
        return number

    def _entry(self, source: Path, reference: str) -> str:
        """Copy a file of objects, or a folder with a kustomization, and return its new path."""
        found = self._tree.find(source, reference)
        if not found.is_dir():
            self.manifests[found] = None
            return self._copy(source, reference, found, Use.OBJECTS)
        if found in self._parents or len(self._parents) > _DEEPEST:
            raise InvalidError(f"{reference!r} includes itself, or nests too deeply")
        if found not in self._numbers:
            if not (file := self._kustomization_in(found)):
                raise InvalidError(f"{reference!r} has no {_NAMES[0]}; add one")
            self._write(found, self._read(file))
        return f"../{self._numbers[found]}"

    def _file(self, source: Path, reference: str, use: Use = Use.WHOLE) -> str:
        return self._copy(source, reference, self._tree.find(source, reference), use)

    def _secret_file(self, source: Path, reference: str, use: Use = Use.WHOLE) -> str:
        text = _content(self._tree.find(source, reference)).decode(errors="replace")
        for line in text.splitlines():
            self._secret(line)
        return self._file(source, reference, use)

    def _secret(self, pair: str) -> str:
        self.secrets.append(pair.split("=", 1)[-1])
        return pair

    def _copy(self, source: Path, reference: str, found: Path, use: Use) -> str:
        """Copy a file, and return its new path. It keeps its name, which generators use."""
        if not found.is_file():
            raise InvalidError(f"{reference!r} must be a file")
        self._count(found.stat().st_size)
        asked = Path(os.path.normpath(source / reference))
        name = Path(_FILES, self._tree.name(asked.parent).translate(_ESCAPES), asked.name)
        copy = self._folder / str(self._numbers[source]) / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(self._decryptor.add(self._tree.name(found), found.read_bytes(), use))
        return name.as_posix()

    def _store(self, source: Path, name: str, text: str) -> str:
        self._count(len(content := text.encode()))
        (self._folder / str(self._numbers[source]) / name).write_bytes(content)
        return name

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > LARGEST_SOURCE:
            raise InvalidError(f"the build reads over {LARGEST_SOURCE // 2**20} MiB; split it")

    def _inline(self, source: Path, text: str) -> str:
        """Store inline text as a file: kustomize takes text that it cannot parse for a path."""
        return self._store(source, f"inline-{next(self._serial)}.yaml", text)

    def _patch(self, source: Path, given: str) -> str:
        return (
            self._inline(source, given)
            if _is_inline(given)
            else self._file(source, given, Use.OBJECTS)
        )

    def _plugins(self, source: Path, given: str) -> str:
        """Store the settings of built-in generators and transformers, and the files they name."""
        manifests = Manifests()
        if _is_inline(given):
            manifests.add("an inline entry", given.encode())
        else:
            found = self._tree.find(source, given)
            if found.is_dir():
                raise InvalidError(f"{given!r} is a folder, which is not supported; list its files")
            manifests.add(self._tree.name(found), _content(found))
        if manifests.errors:
            raise InvalidError(str(manifests.errors[0]))
        configs = [document.obj for document in manifests.documents]
        if any(c["apiVersion"] != "builtin" or c["kind"].startswith("Helm") for c in configs):
            raise InvalidError(_PLUGINS_ARE_OFF)
        file = partial(self._file, source)
        handlers = {
            **_generator_fields(file),
            **dict.fromkeys(("path", "targetfilepath"), file),
            "paths": partial(self._patch, source),
            "replacements": {"path": file},
        }
        return self._inline(source, to_yaml_stream(_rewritten(configs, handlers)))


def _content(file: Path) -> bytes:
    if not file.is_file() or file.stat().st_size > LARGEST_FILE:
        raise InvalidError(f"{file.name!r} must be a file of up to {LARGEST_FILE // 2**20} MiB")
    return file.read_bytes()


def _is_inline(entry: str) -> bool:
    return "\n" in entry or entry.lstrip().startswith("{")


def _generator_fields(file: Callable[..., str]) -> dict[str, _Handler]:
    def keyed_file(given: str) -> str:
        key, equals, path = given.rpartition("=")
        return f"{key}{equals}{file(path)}"

    env = partial(file, use=Use.ENV)
    return {"env": env, "envs": env, "files": keyed_file}


def _rewritten(node: Any, handlers: Any) -> Any:
    """Return `node` with each string that has a handler replaced by that handler's result.

    `handlers` is a function for a string, or a map of handlers by field. Lists pass through.
    """
    if isinstance(node, list):
        return [_rewritten(item, handlers) for item in node]
    if callable(handlers):
        if not isinstance(node, str | None):
            raise InvalidError("must be a string; put it in quotes")
        return node and handlers(node)
    if not isinstance(node, dict):
        return node
    result = dict(node)
    for field, value in node.items():
        # kustomize reads field names in any case.
        if handler := handlers.get(field.casefold()):
            try:
                result[field] = _rewritten(value, handler)
            except InvalidError as error:
                raise FieldError(field, str(error)) from None
    return result


def _merge(document: Json, recipe: Recipe) -> None:
    """Add the spec's namespace, affixes, patches, components and images to a kustomization."""
    given = recipe.to_json()
    replacing = {
        "targetNamespace": "namespace",
        "namePrefix": "namePrefix",
        "nameSuffix": "nameSuffix",
    }
    for field in (*replacing.values(), *_LISTS):
        # kustomize reads field names in any case, and would take only one spelling.
        spellings = [key for key in document if key.casefold() == field.casefold()]
        if len(spellings) > 1:
            raise InvalidError(f"the kustomization has {' and '.join(spellings)}; keep one")
        if spellings:
            document[field] = document.pop(spellings[0])
    document |= {theirs: given[ours] for ours, theirs in replacing.items() if ours in given}
    for field in _LISTS:
        own = document.get(field) or []
        if not isinstance(own, list):
            raise InvalidError(f"the kustomization's {field} must be a list")
        if field == "images":
            document[field] = _images(own, given.get(field, []))
        else:
            document[field] = own + given.get(field, [])


def _images(own: list[Any], given: list[Json]) -> list[Any]:
    """Return `own`, with each of `given` merged into the first entry of its name, or added."""
    images = [_in_lower_case(each) if isinstance(each, dict) else each for each in own]
    for image in given:
        fields = {field: value for field, value in _in_lower_case(image).items() if value}
        same = (each for each in maps_in(images) if each.get("name") == image["name"])
        if (entry := next(same, None)) is None:
            images.append(fields)
            continue
        # Both choose the version, and an old digest would beat a new tag.
        if "newtag" in fields or "digest" in fields:
            entry.pop("newtag", None)
            entry.pop("digest", None)
        entry.update(fields)
    return images


def _in_lower_case(fields: Json) -> Json:
    """Return `fields` with lower-case names, since kustomize reads them in any case."""
    return {field.casefold(): value for field, value in fields.items()}
