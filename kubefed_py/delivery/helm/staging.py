"""A copy of a chart, which is all that Helm may read.

Helm follows links and a schema's references, and no flag confines it. So the copy has neither, and
no archive that could hide them.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.helm import schemas
from kubefed_py.delivery.helm.values import read_values
from kubefed_py.delivery.source.archive import LARGEST_SOURCE, MOST_FILES, check_depth, unpack
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.objects import Json, maps_in

LARGEST_FILE = 5 * 2**20
METADATA = "Chart.yaml"
_IGNORE_FILE = ".helmignore"
_SUBCHARTS = "charts"
_LOCAL = "file://"
_TOP = PurePosixPath()


class Origin:
    """A chart's folder in a source, less what its .helmignore leaves out."""

    def __init__(self, tree: Tree, folder: Path, *, is_packaged: bool = False) -> None:
        self.tree, self.folder = tree, folder
        # Packaging has applied the rules already.
        has_rules = not is_packaged and tree.has(folder, _IGNORE_FILE)
        lines = text_of(tree, folder, _IGNORE_FILE).splitlines() if has_rules else []
        try:
            self._ignored = GitIgnoreSpec.from_lines([_IGNORE_FILE, *map(str.strip, lines)])
        except ValueError:
            raise InvalidError(f"{_IGNORE_FILE}: has a pattern that is not valid") from None

    @classmethod
    def packaged(cls, tree: Tree) -> "Origin":
        """Return the one top folder of an unpacked chart archive."""
        tops = [each.name for each in tree.children(tree.root) if (each / METADATA).exists()]
        if len(tops) != 1:
            raise InvalidError(f"must hold one folder with a {METADATA}, and holds {len(tops)}")
        return cls(tree, tree.find(tree.root, f"./{tops[0]}"), is_packaged=True)

    def children(self, path: PurePosixPath) -> Iterator[tuple[PurePosixPath, Path]]:
        """Yield the path in the chart, and the real file or folder, of what is in `path`."""
        folder = self.tree.find(self.folder, f"./{path}")
        for child in self.tree.children(folder):
            name = path / child.name
            if not self._ignored.match_file(f"{name}{'/' if child.is_dir() else ''}"):
                yield name, self.tree.find(self.folder, f"./{name}")


class Staging:
    """Copies one chart and its subcharts into `root`, within Helm's limits of size."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._size = self._count = 0
        self._dependents: list[Path] = []
        self.warnings: list[str] = []

    def add(self, origin: Origin, target: PurePosixPath = _TOP) -> None:
        """Copy a chart, and those of its dependencies that lie elsewhere in the source."""
        self._copy_chart(origin, _TOP, target)
        self._dependents.append(origin.folder)
        folder = self._root / target
        present = [
            metadata_of(each.parent).get("name")
            for each in folder.glob(f"{_SUBCHARTS}/*/{METADATA}")
        ]
        for dependency in maps_in(metadata_of(folder).get("dependencies")):
            if (name := dependency.get("name")) not in present:
                present.append(name)
                place = target / _SUBCHARTS / f"dependency-{self._count}"
                found = _dependency(origin, dependency)
                if found.folder in self._dependents:
                    raise InvalidError(f"{METADATA}: the dependency {name!r} includes itself")
                self.add(found, place)
        self._dependents.pop()

    def _copy_chart(self, origin: Origin, path: PurePosixPath, target: PurePosixPath) -> None:
        self._make_folder(target)
        for child, found in origin.children(path):
            place = target / child.name
            if child.name == _SUBCHARTS and found.is_dir():
                self._copy_subcharts(origin, child, place)
            elif child.name == "values.schema.json" and found.is_file():
                self._copy_schema(found, place)
            else:
                self._copy(origin, child, found, place)

    def _copy_subcharts(self, origin: Origin, path: PurePosixPath, target: PurePosixPath) -> None:
        for child, found in origin.children(path):
            if child.name.startswith(("_", ".")):  # as in Helm
                continue
            if found.is_dir():
                self._copy_chart(origin, child, target / child.name)
            elif child.suffix == ".tgz":
                self._copy_archive(found, target / child.name)

    def _copy_archive(self, archive: Path, target: PurePosixPath) -> None:
        with tempfile.TemporaryDirectory(dir=self._root.parent) as scratch:
            try:
                unpack(archive, root := Path(scratch, "chart"))
                origin = Origin.packaged(Tree(root, filtered=True))
            except InvalidError as error:
                raise InvalidError(f"{target}: {error}") from None
            self._copy_chart(origin, _TOP, target.with_suffix(".unpacked"))

    def _copy_schema(self, file: Path, target: PurePosixPath) -> None:
        content = _content(file, shown(target))
        try:
            schema = schemas.confined(content)
        except InvalidError as error:
            raise InvalidError(f"{target}: {error}") from None
        if schema.warning:
            self.warnings.append(f"{shown(target)} {schema.warning}")
        self._write(target, schema.content)

    def _copy(
        self, origin: Origin, path: PurePosixPath, found: Path, target: PurePosixPath
    ) -> None:
        if not found.is_dir():
            self._write(target, _content(found, shown(target)))
            return
        self._make_folder(target)
        for child, real in origin.children(path):
            self._copy(origin, child, real, target / child.name)

    def _make_folder(self, target: PurePosixPath) -> None:
        check_depth(target)  # links can lead in a circle
        self._spend(0)
        (self._root / target).mkdir(parents=True, exist_ok=True)

    def _write(self, target: PurePosixPath, content: bytes) -> None:
        self._spend(len(content))
        (self._root / target).write_bytes(content)

    def _spend(self, size: int) -> None:
        self._size, self._count = self._size + size, self._count + 1
        if self._size > LARGEST_SOURCE or self._count > MOST_FILES:
            limits = f"{LARGEST_SOURCE // 2**20} MiB or {MOST_FILES} files"
            raise InvalidError(f"the chart and its subcharts have over {limits}; use a smaller one")


def shown(path: PurePosixPath) -> str:
    """Return a path in the copy as the chart's author knows it."""
    return str(path).replace(".unpacked/", ".tgz/")


def metadata_of(folder: Path) -> Json:
    """Return a copied chart's Chart.yaml, with the dependencies that older charts list apart."""
    metadata: Json = {}
    for name in (METADATA, "requirements.yaml"):
        if (file := folder / name).is_file():
            metadata |= read_values(file.read_text("utf-8-sig", "replace"), name)
    return metadata


def text_of(tree: Tree, folder: Path, reference: str) -> str:
    return _content(tree.find(folder, reference), reference).decode("utf-8-sig", "replace")


def _content(file: Path, name: str) -> bytes:
    if not file.is_file() or file.stat().st_size > LARGEST_FILE:
        raise InvalidError(f"{name}: must be a file of up to {LARGEST_FILE // 2**20} MiB")
    return file.read_bytes()


def _dependency(origin: Origin, dependency: Json) -> Origin:
    """Return where the source has a dependency that charts/ lacks."""
    what = f"{METADATA}: the dependency {dependency.get('name')!r}"
    repository = str(dependency.get("repository"))
    if not repository.startswith(_LOCAL):
        raise InvalidError(
            f"{what} is not in charts/, and is not downloaded; run `helm dependency build` and "
            "commit charts/, or take the packaged chart from a repository"
        )
    try:
        folder = origin.tree.find(origin.folder, repository.removeprefix(_LOCAL))
        origin.tree.find(folder, METADATA)
    except InvalidError as error:
        raise InvalidError(f"{what}: {error}") from None
    return Origin(origin.tree, folder)
