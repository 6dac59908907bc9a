"""Gives a refused file operation the host's reason, and starts relative paths from the workspace."""

import builtins
import contextlib
import errno
import functools
import io
import os
from collections.abc import Callable
from typing import Any

from wit_world.imports import files

from demiurge._adapters import appending, unclosed
from demiurge._clients import session
from demiurge._host import exception

_WITH_PATHS = """
    access chdir getcwd link listdir lstat mkdir open readlink remove rename replace rmdir scandir stat symlink truncate
    unlink utime
"""
_chdir = os.chdir


@functools.cache
def enter_workspace() -> None:
    """Waits until a path may be used, so that a slot which uses none does not pay for it."""
    with contextlib.suppress(OSError):
        _chdir(session.facts().workspace)


class _Explained:
    """A class and not a function, so that like the built-in it wraps it does not bind when a class holds it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        enter_workspace()
        try:
            return self._function(*args, **kwargs)
        except OSError as error:
            refusal = files.last_refusal() if error.errno in (errno.EACCES, errno.EDQUOT) else None
            if refusal is None:
                raise
            explained = exception(refusal)
            if isinstance(explained, OSError):
                explained.errno = error.errno
        raise explained


@functools.wraps(appending.open)
def _open(*args: Any, **kwargs: Any) -> Any:
    file = appending.open(*args, **kwargs)
    unclosed.track(file)
    return file


def _keep_mode(*args: object, **kwargs: object) -> None:
    """WASI has no permission bits. Code that tightens them, as `shutil.copy` does, should still work."""


def install() -> None:
    vars(builtins)["open"] = vars(io)["open"] = _Explained(_open)
    for name in _WITH_PATHS.split():
        vars(os)[name] = _Explained(getattr(os, name))
    unclosed.install()
    vars(os)["chmod"] = vars(os)["fchmod"] = _keep_mode
