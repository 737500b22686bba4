"""The files of a folder or of an archive, read where they are. Nothing is extracted to disk."""

import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from advgeom.data.formats import open_zip, reading, tar_entries

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2")


class Member(NamedTuple):
    """One file. It can be read until the next is asked for."""

    name: str
    size: int
    read: Callable[[], bytes]


def members(path: Path) -> Iterator[Member]:
    """The files of a folder or an archive. Any other file is its own only member."""
    with reading(path):
        if path.is_dir():
            yield from _in_folder(path)
        elif path.suffix.lower() == ".zip":
            yield from _in_zip(path)
        elif is_archive(path):
            yield from _in_tar(path)
        else:
            yield Member(path.name, path.stat().st_size, path.read_bytes)


def is_archive(path: Path) -> bool:
    """Whether a file is named as a zip or a tar archive."""
    return path.name.lower().endswith(ARCHIVES)


def is_hidden(path: PurePosixPath) -> bool:
    """Whether a member is a dot-file or one of macOS's resource forks, or lies in such a folder."""
    return any(part.startswith((".", "__MACOSX")) and part != ".." for part in path.parts)


def _in_folder(folder: Path) -> Iterator[Member]:
    for file in _walk(folder):
        if file.exists() and not file.is_file():  # to read a pipe would wait for ever
            continue
        size = file.stat().st_size if file.exists() else 0  # a link may dangle
        yield Member(file.relative_to(folder).as_posix(), size, file.read_bytes)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files in a folder, in order. Hidden folders and loops of links are not entered."""
    here = folder.resolve()
    if here in above:
        return
    for path in sorted(folder.iterdir()):
        if not path.is_dir():
            yield path
        elif not path.name.startswith("."):
            yield from _walk(path, (*above, here))


def _in_zip(path: Path) -> Iterator[Member]:
    with open_zip(path) as archive:
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            if not entry.is_dir():
                yield Member(entry.filename, entry.file_size, partial(archive.read, entry))


def _in_tar(path: Path) -> Iterator[Member]:
    with tarfile.open(path) as archive:
        for entry in tar_entries(archive):
            if not entry.isdir():
                yield Member(entry.name, entry.size, partial(_read_from_tar, archive, entry))


def _read_from_tar(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> bytes:
    try:
        file = archive.extractfile(entry)
    except KeyError:
        file = None
    if file is None:
        raise ValueError("it is a link to nothing")
    with file:
        return file.read()
