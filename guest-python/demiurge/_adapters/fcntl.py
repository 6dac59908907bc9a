"""Stands in for `fcntl`. Its locks are held by the host, exclude other calls and processes, and end with the call."""

import errno
import os
from typing import Protocol

from wit_world.imports import files

from demiurge._host import ask

LOCK_SH, LOCK_EX, LOCK_NB, LOCK_UN = 1, 2, 4, 8

_MODES = {LOCK_SH: files.LockMode.SHARED, LOCK_EX: files.LockMode.EXCLUSIVE, LOCK_UN: files.LockMode.RELEASED}


class _HasFileno(Protocol):
    def fileno(self) -> int: ...


def flock(fd: int | _HasFileno, operation: int, /) -> None:
    mode = _MODES.get(operation & ~LOCK_NB)
    if mode is None:
        raise OSError(errno.EINVAL, "a lock is LOCK_SH, LOCK_EX or LOCK_UN")
    inode = os.fstat(fd if isinstance(fd, int) else fd.fileno()).st_ino
    if not ask(files.lock, inode, mode, not operation & LOCK_NB):
        raise BlockingIOError(errno.EWOULDBLOCK, "another call holds the lock")


def lockf(fd: int | _HasFileno, cmd: int, len: int = 0, start: int = 0, whence: int = 0, /) -> None:
    """Locks the whole file, whatever range is named."""
    flock(fd, cmd)
