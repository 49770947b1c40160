"""A source's files. Every read passes here, so that no path or link leaves its root."""

import os
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.delivery.source.archive import check_depth

_IGNORE_FILE = ".sourceignore"
# What Flux leaves out of a Git source.
_GIT_FILES = ".git .gitignore .gitmodules .gitattributes"
# And what it leaves out only while no .sourceignore has a pattern.
_DEFAULT_EXCLUSIONS = """
    *.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip
    .github/ .circleci/ .travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml
    codeship-services.yml codeship-steps.yml .goreleaser.yml .sops.yaml .flux.yaml
"""


class MissingError(InvalidError):
    """The source has no such path, or ignores it."""


class _Match(NamedTuple):
    """A pattern that matches a path. The greatest decides."""

    depth: int
    """Of the folder that has its .sourceignore."""
    line: int
    ignores: bool


class Tree:
    """The files under a source's root, less those that Flux would ignore."""

    def __init__(self, root: Path, *, filtered: bool) -> None:
        """`filtered` says that Flux has already taken out what is to be ignored."""
        self.root = root.resolve()
        self._filtered = filtered
        self._git_files = GitIgnoreSpec.from_lines(_GIT_FILES.split())
        self._defaults = GitIgnoreSpec.from_lines(_DEFAULT_EXCLUSIONS.split())
        self._rules = cache(self._read_rules)
        self._match = cache(self._find_match)

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def folder(self, path: str | None) -> Path:
        """Return the folder that `spec.path` names."""
        try:
            found = self.find(self.root, (path or "").lstrip("/"))
        except InvalidError as error:
            raise FieldError("spec.path", str(error)) from None
        if not found.is_dir():
            raise FieldError("spec.path", "is a file; name its folder")
        return found

    def find(self, folder: Path, reference: str) -> Path:
        """Return the real file or folder that `reference` names from `folder`."""
        if "://" in reference or reference.startswith(("/", "git@", "github.com/")):
            raise InvalidError("is remote or absolute; keep it in the source, by a relative path")
        # As in kustomize, `..` is applied before links are followed.
        wanted = Path(os.path.normpath(folder / reference))
        try:
            found = wanted.resolve(strict=True)
        except (OSError, RuntimeError, ValueError):
            found = None
        # Whether something exists outside is none of the source's business.
        if found is None or not all(each.is_relative_to(self.root) for each in (wanted, found)):
            raise MissingError(f"{reference!r} does not exist within the source")
        check_depth(wanted.relative_to(self.root))  # links can make it deeper than any folder
        if self._is_ignored(wanted):
            raise MissingError(f"{reference!r} is ignored; add a `!` line to .sourceignore")
        return found

    def has(self, folder: Path, reference: str) -> bool:
        """Whether `find` would find it. A remote or absolute reference still raises."""
        try:
            self.find(folder, reference)
        except MissingError:
            return False
        return True

    def children(self, folder: Path) -> list[Path]:
        return [child for child in sorted(folder.iterdir()) if not self._is_ignored(child)]

    def _is_ignored(self, path: Path) -> bool:
        if self._filtered or path == self.root or not self._is_excluded(path):
            return False
        # Unlike Git, Flux lets a `!` line bring back what is in an excluded folder.
        may_hold_more = path.is_dir() and not path.is_symlink() and path.name != ".git"
        return not may_hold_more or all(map(self._is_ignored, path.iterdir()))

    def _is_excluded(self, path: Path) -> bool:
        if match := self._match(path):
            return match.ignores
        name = _spelt(path, self.root)
        if self._git_files.match_file(name):
            return True
        return self._defaults.match_file(name) and not self._has_patterns

    def _find_match(self, path: Path) -> _Match | None:
        """Return the nearest file's last pattern that matches the path or a folder above it."""
        if path == self.root:
            return None
        matches = [inherited] if (inherited := self._match(path.parent)) else []
        for folder in path.parents[: len(path.relative_to(self.root).parts)]:
            name = _spelt(path, folder)
            matches += [
                _Match(len(folder.parts), line, pattern.include)
                for line, pattern in enumerate(self._rules(folder).patterns)
                if pattern.include is not None and pattern.match_file(name)
            ]
        return max(matches, default=None)

    @cached_property
    def _has_patterns(self) -> bool:
        """Whether any .sourceignore has one, wherever in the source it is."""
        return any(
            pattern.include is not None
            for file in self.root.rglob(_IGNORE_FILE)
            for pattern in self._rules(file.parent).patterns
        )

    def _read_rules(self, folder: Path) -> GitIgnoreSpec:
        file = folder / _IGNORE_FILE
        present = file.is_file() and file.resolve().is_relative_to(self.root)
        try:
            return GitIgnoreSpec.from_lines(
                file.read_text("utf-8-sig").splitlines() if present else []
            )
        except ValueError:
            raise InvalidError(f"{self.name(file)}: is not in the syntax of .gitignore") from None


def _spelt(path: Path, folder: Path) -> str:
    """Return the path as the patterns of `folder` see it."""
    return f"{path.relative_to(folder).as_posix()}{'/' if path.is_dir() else ''}"
