"""Compiled code on disk. Every failure here only costs a compilation."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

MOST_BYTES = 128 * 2**20
_SUFFIX, _UNFINISHED = ".smallmat", ".smallmat-part"
_DAY = 86400
# What these folders contribute to a kernel is all in its graph. Listing them, not the others, makes a rename harmless.
_NOT_HASHED = (
    "_api", "_dispatch", "_formulas", "_frontends", "_fuse", "_robots", "_solvers", "_tracing", "_transforms", "compat",
    "cuda",
)  # fmt: skip


def _bundle_digest() -> bytes | None:
    """Stands for the source where that is inside a zip file or a frozen program, which may be too large to read."""
    loader = sys.modules[__name__].__loader__
    try:
        path = os.path.realpath(
            getattr(loader, "archive", sys.executable if getattr(sys, "frozen", False) else __file__)
        )
        status = os.stat(path)
    except OSError:
        return None
    return hashlib.sha256(repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()).digest()


def source_digest(leaving_out: Collection[str] = _NOT_HASHED) -> bytes | None:
    """A hash of the source that generates code, or None if it cannot be found, and then no cache is used."""
    if not os.path.isfile(__file__):
        return _bundle_digest()
    package, digest = os.path.dirname(os.path.dirname(__file__)), hashlib.sha256()
    for parent, folders, files in os.walk(package, followlinks=True):
        folders[:] = sorted(name for name in folders if name != "__pycache__" and name not in leaving_out)
        for name in sorted(name for name in files if name.endswith((".py", ".pyc"))):
            try:
                with open(os.path.join(parent, name), "rb") as file:
                    digest.update(f"{parent[len(package) :]}/{name}".encode() + file.read())
            except OSError:
                return None
    return digest.digest()


def folder() -> Path:
    chosen = os.environ.get("SMALLMAT_CACHE_DIR")
    if chosen:
        return Path(os.path.expanduser(chosen))
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or ("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(os.path.expanduser(base), "smallmat")


def sealed(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest() + code


def unsealed(name: str, data: bytes) -> bytes | None:
    return data[32:] if data == sealed(name, data[32:]) else None


def _is_trusted(status: os.stat_result) -> bool:
    """An entry is machine code, so only this user or root may have been able to write it."""
    return not hasattr(os, "geteuid") or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def read(name: str) -> bytes | None:
    path = folder() / (name + _SUFFIX)
    try:
        with open(path, "rb") as file:
            status, code = os.fstat(file.fileno()), unsealed(name, file.read())
    except OSError:
        return None
    if not _is_trusted(status) or code is None:
        return None
    if time.time() - status.st_mtime > _DAY:
        with contextlib.suppress(OSError):
            os.utime(path)  # entries in use are evicted last
    return code


def _for_all_to_read(path: str, flags: int) -> int:
    return os.open(path, flags, 0o644)


def write(name: str, code: bytes) -> None:
    unfinished = folder() / f"{name}.{os.urandom(6).hex()}{_UNFINISHED}"
    try:
        folder().mkdir(mode=0o755, parents=True, exist_ok=True)
        with open(unfinished, "xb", opener=_for_all_to_read) as file:
            file.write(sealed(name, code))
        os.replace(unfinished, folder() / (name + _SUFFIX))
        _remove(folder() / (name + _UNFINISHED))  # Any claim has done its work.
    except OSError:
        _remove(unfinished)
    _evict()


class Claim(NamedTuple):
    """The right to compile an entry, which lasts while `file` is open here or in a child that has inherited it.

    There is no file if the right `is_taken` by another process, or if the folder cannot be written.
    """

    file: BinaryIO | None
    is_taken: bool = False


def _claimed(path: Path, files: contextlib.ExitStack) -> Claim:
    if sys.platform == "win32":
        try:
            path.unlink(missing_ok=True)  # Windows refuses while any process has the file open.
            return Claim(files.enter_context(open(path, "xb")))
        except (PermissionError, FileExistsError):
            return Claim(None, is_taken=path.exists())
    import fcntl

    file = files.enter_context(open(path, "ab", opener=_for_all_to_read))  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return Claim(None, is_taken=True)
    return Claim(file)


@contextlib.contextmanager
def claim(name: str) -> Iterator[Claim]:
    """Lets one of many processes compile an entry. The system ends the claim of one that is killed."""
    with contextlib.ExitStack() as files:
        try:
            folder().mkdir(mode=0o755, parents=True, exist_ok=True)
            found = _claimed(folder() / (name + _UNFINISHED), files)
        except OSError:
            found = Claim(None)
        yield found


def entries() -> list[tuple[float, int, str]]:
    """(last use, size, path) of our files, newest first. Other files in the folder are never touched."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as listing:
        for entry in listing:
            if entry.name.endswith((_SUFFIX, _UNFINISHED)):
                with contextlib.suppress(OSError):
                    status = entry.stat()
                    found.append((status.st_mtime, status.st_size, entry.path))
    return sorted(found, reverse=True)


def _evict() -> None:
    total = 0
    for used, size, path in entries():
        total += size
        if total > MOST_BYTES or (path.endswith(_UNFINISHED) and time.time() - used > _DAY):
            _remove(path)


def clear() -> None:
    for _, _, path in entries():
        _remove(path)


def _remove(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
