"""Kubernetes objects from files, folders and standard input, as people really save them."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kubefed_py.api.model import InvalidError, Problem, Steps, field_path
from kubefed_py.errors import KubeFedError
from kubefed_py.manifests.parsing import HELM, Chunk, Unreadable, parse
from kubefed_py.objects import Json, dig

LARGEST_FILE = 64 * 2**20
# Says that the objects are all of one build. It is a comment, or an annotation of a List.
BUILD_NOTE = "fleet.kubefed.io/build"
_BUILD_COMMENT = re.compile(rf"^# {re.escape(BUILD_NOTE)}: (.*)", re.MULTILINE)
_STDIN = "<stdin>"
_SUFFIXES = (".yaml", ".yml", ".json")
_IDENTITY = ("name", "namespace")


@dataclass(frozen=True)
class Document:
    """One object with an `apiVersion` and a `kind`."""

    obj: Json = field(repr=False)
    source: str
    _chunk: Chunk
    _path: Steps = ()

    def line(self, *path: str | int) -> int:
        """Return the line of the field at `path`, or else of its nearest parent."""
        return self._chunk.line((*self._path, *path))

    def where(self, *path: str | int) -> str:
        """Return `source:line` for the field at `path`."""
        return f"{self.source}:{self.line(*path)}"

    def product(self, obj: Json, *path: str) -> "Document":
        """Return a document for an object that the field at `path` has made, on that line."""
        return replace(self, obj=obj, _path=(*self._path, *path))


@dataclass(frozen=True)
class Diagnostic:
    """An error or a warning about a file, at a line if that is known."""

    source: str
    line: int | None
    message: str
    without_key: str | None = None
    """If a key is repeated: the message without that key, which may be part of a secret value."""
    about: tuple[str, str] | None = field(default=None, compare=False)
    """The object and the field that the message starts with, if it names a field."""

    @property
    def place(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


@dataclass
class Manifests:
    """The objects read from files, and the errors and warnings about them.

    A document that cannot be read never hides the others.
    """

    documents: list[Document] = field(default_factory=list)
    errors: list[Diagnostic] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    _refused: set[tuple[int, Steps]] = field(default_factory=set, repr=False, compare=False)
    build_notes: list[tuple[str, str]] = field(default_factory=list)
    """The source and the text of each `BUILD_NOTE`."""

    @classmethod
    def read(
        cls, sources: Iterable[str | Path], *, recursive: bool = False, allow_empty: bool = True
    ) -> "Manifests":
        """Return the objects of `sources`, each a file, a folder, or `-` for standard input."""
        manifests = cls()
        for source in map(str, sources):
            before = manifests._count()
            manifests._add_source(source, recursive=recursive)
            if not allow_empty and before == manifests._count():
                problem = "holds no objects; check what was to write it, or leave it out"
                manifests._refuse(_STDIN if source == "-" else source, None, problem)
        return manifests

    def _count(self) -> int:
        return len(self.documents) + len(self.errors) + len(self.build_notes)

    def add(self, source: str, content: bytes) -> None:
        """Read the documents in one file's content."""
        if len(content) > LARGEST_FILE:
            self._refuse(source, None, f"is over {LARGEST_FILE // 2**20} MiB; split it")
            return
        try:
            text = content.decode(json.detect_encoding(content))
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            self._refuse(source, line, "is not UTF-8 or UTF-16 text; save it as UTF-8")
            return
        self.build_notes += [(source, note) for note in _BUILD_COMMENT.findall(text)]
        for found in parse(text):
            if isinstance(found, Unreadable):
                self.errors.append(Diagnostic(source, found.line, found.problem, found.without_key))
                continue
            for line, key in found.repeated_keys:
                problem = "is repeated; the last one counts"
                self.warnings.append(
                    Diagnostic(source, line, f"the key {key!r} {problem}", f"a key {problem}")
                )
            read = len(self.documents)
            self._collect(source, found.chunk, found.value, ())
            # Only a warning: a ConfigMap may really hold a chart.
            if len(self.documents) > read and (templated := found.chunk.helm_line()):
                self.warnings.append(Diagnostic(source, templated, f"may be {HELM}"))

    def refuse(self, document: Document, cause: Problem | KubeFedError | str) -> None:
        """Add an error about a document, at the line of the field that it is about."""
        diagnostic = diagnose(document, cause)
        is_said = (id(document), Problem.of(cause).path) in self._refused
        if not is_said and diagnostic not in self.errors:
            self.errors.append(diagnostic)

    @contextmanager
    def refusing(self, document: Document) -> Iterator[None]:
        """Refuse the document if the block raises InvalidError, and go on after the block."""
        try:
            yield
        except InvalidError as error:
            self.refuse(document, error)

    def refuse_field(self, document: Document, path: Steps, problem: str) -> None:
        """Add an error about one field. `refuse` then adds no other for that field."""
        self._refused.add((id(document), path))
        self.errors.append(diagnose(document, Problem.at(path, problem)))

    def warn(self, document: Document, cause: Problem | str) -> None:
        self.warnings.append(diagnose(document, cause))

    def _add_source(self, source: str, *, recursive: bool = False) -> None:
        try:
            if source == "-":
                self.add(_STDIN, sys.stdin.buffer.read(LARGEST_FILE + 1))
            elif (path := Path(source)).is_dir():
                self._add_folder(source, recursive)
            else:
                with path.open("rb") as stream:
                    self.add(source, stream.read(LARGEST_FILE + 1))
        except OSError as error:
            self._unreadable(source, error)

    def _add_folder(self, source: str, recursive: bool) -> None:
        folder = Path(source)
        files = _files_in(folder)
        if recursive:
            files += _files_below(folder, self._unreadable)
        elif unread := next(_files_below(folder, lambda *_: None), None):
            problem = f"has manifests in subfolders, such as {unread}; pass -R to read them"
            self.warnings.append(Diagnostic(source, None, problem))
        if not files:
            self._refuse(source, None, f"holds no {', '.join(_SUFFIXES)} file")
        for file in files:
            self._add_source(str(file))

    def _unreadable(self, source: str | Path, error: OSError) -> None:
        self._refuse(str(source), None, f"cannot be read: {error.strerror}")

    def _collect(self, source: str, chunk: Chunk, value: Any, path: Steps) -> None:
        """Add the object in `value`, or the objects in it if it is a list."""
        if value is None:
            return
        if isinstance(value, list) and not path:
            for at, item in enumerate(value):
                self._collect(source, chunk, item, (at,))
            return
        document = Document(value, source, chunk, path)
        if not isinstance(value, dict):
            self._refuse(source, document.line(), "is not a Kubernetes object; remove it")
        elif "items" in value and (_is_list_kind(value.get("kind")) or "spec" not in value):
            self._collect_items(document)
        elif missing := [f for f in ("apiVersion", "kind") if not _is_text(value.get(f))]:
            self._refuse(source, document.line(), f"has no {' and no '.join(missing)}; add it")
        elif not isinstance(value.get("metadata", {}), dict | None):
            self._refuse(source, document.line("metadata"), "metadata: must be a map")
        elif part := next((p for p in _IDENTITY if "{{" in str(dig(value, "metadata", p))), None):
            self._refuse(source, document.line("metadata", part), f"is {HELM}")
        else:
            self.documents.append(document)

    def _collect_items(self, listing: Document) -> None:
        kind, items = listing.obj.get("kind"), listing.obj["items"] or []
        if not _is_list_kind(kind):
            cure = "it must be List, or end in List as StorageClassList does"
            self._refuse(listing.source, listing.line("kind"), f"kind: {kind!r} has items; {cure}")
            return
        if not isinstance(items, list):
            self._refuse(listing.source, listing.line("items"), "items: must be a list")
            return
        if note := dig(listing.obj, "metadata", "annotations", BUILD_NOTE):
            self.build_notes.append((listing.source, str(note)))
        for at, item in enumerate(items):
            if isinstance(item, dict) and kind != "List":  # servers leave these out of items
                item.setdefault("apiVersion", listing.obj.get("apiVersion"))
                item.setdefault("kind", str(kind).removesuffix("List"))
            self._collect(listing.source, listing._chunk, item, (*listing._path, "items", at))

    def _refuse(self, source: str, line: int | None, message: str) -> None:
        self.errors.append(Diagnostic(source, line, message))


def diagnose(document: Document, cause: Problem | KubeFedError | str) -> Diagnostic:
    """Return a message about a document, at the line of the field that it is about."""
    message, path = Problem.of(cause)
    what = f"{document.obj['kind']} {dig(document.obj, 'metadata', 'name') or ''}".rstrip()
    what = what if what.isprintable() else repr(what)
    if path is None:
        return Diagnostic(document.source, document.line(), f"{what} {message}")
    about = (what, field_path(path)) if path else None
    return Diagnostic(document.source, document.line(*path), f"{what}: {message}", about=about)


def _files_in(folder: Path) -> list[Path]:
    """Return the folder's own manifests, in name order."""
    return sorted(f for f in folder.iterdir() if f.suffix.lower() in _SUFFIXES and f.is_file())


def _files_below(folder: Path, failed: Callable[[Path, OSError], None]) -> Iterator[Path]:
    """Yield the manifests in subfolders at any depth, leaving out hidden ones such as .git."""
    seen, waiting = {folder.resolve()}, _subfolders(folder)
    while waiting:
        current = waiting.pop()
        if current.resolve() not in seen:  # links may lead in a circle
            seen.add(current.resolve())
            try:
                yield from _files_in(current)
                waiting += _subfolders(current)
            except OSError as error:
                failed(current, error)


def _subfolders(folder: Path) -> list[Path]:
    visible = (each for each in folder.iterdir() if not each.name.startswith("."))
    return sorted(filter(Path.is_dir, visible), reverse=True)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_list_kind(kind: Any) -> bool:
    return isinstance(kind, str) and kind.endswith("List")
