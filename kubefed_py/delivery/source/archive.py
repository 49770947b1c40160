"""Unpacking a source."""

import shutil
import tarfile
import zlib
from gzip import BadGzipFile
from pathlib import Path, PurePath, PurePosixPath

from kubefed_py.api.model import InvalidError

LARGEST_SOURCE = 100 * 2**20
MOST_FILES = 50_000
# Python removes folders by recursion, so a much deeper one could never be cleared away.
DEEPEST_PATH = 100


def unpack(archive: Path, root: Path) -> None:
    """Extract the archive into `root`, within limits of size and depth.

    Older Pythons lack the filter of `extractall`. Links are judged when they are read.
    """
    root.mkdir()
    links, size = [], 0
    try:
        # Not as a stream, which in older Pythons fails on the gzip header that Helm writes.
        with tarfile.open(archive, "r:*") as members:
            for count, member in enumerate(members):
                size += member.size
                if size > LARGEST_SOURCE or count >= MOST_FILES:
                    limits = f"{LARGEST_SOURCE // 2**20} MiB or {MOST_FILES} files"
                    raise InvalidError(f"the source has over {limits}; use a smaller one")
                path = _place(root, member.name)
                (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
                if member.issym():
                    links.append((path, member.linkname))
                elif member.isfile() and (content := members.extractfile(member)):
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
                elif not member.isdir():
                    raise InvalidError(f"{member.name!r} is no file, folder or symbolic link")
        # Last, when every folder is a real one, so that nothing is written through a link.
        for path, target in links:
            path.symlink_to(target)
    except (tarfile.TarError, zlib.error, BadGzipFile, EOFError, ValueError, FileExistsError):
        raise InvalidError("the source cannot be unpacked: it is no sound tar archive") from None


def check_depth(path: PurePath) -> None:
    if len(path.parts) > DEEPEST_PATH:
        start = "/".join(path.parts[:3])
        raise InvalidError(f"a path in {start!r} has over {DEEPEST_PATH} parts; flatten it")


def _place(root: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise InvalidError(f"{name!r} in the archive leaves the source")
    check_depth(path)
    return root / path
