"""Writes out the files that a call leaves open. Its instance is thrown away, so Python never exits and closes them."""

import gc
import io
import sys
import weakref
from collections.abc import Callable
from typing import Any

from wit_world.imports import files

# What holds data back, from the outermost layer to the innermost: a module, its class, and what passes the data on. An
# archive is whole only once it is closed.
_LAYERS = (
    ("io", "TextIOWrapper", "flush"),
    ("wave", "Wave_write", "close"),
    ("tarfile", "TarFile", "close"),
    ("zipfile", "_ZipWriteFile", "close"),
    ("zipfile", "ZipFile", "close"),
    ("gzip", "GzipFile", "close"),
    ("io", "BufferedWriter", "flush"),
    ("io", "BufferedRandom", "flush"),
)

# The raw files that were opened for writing and still exist, and the failures to write one out. While both are empty,
# the end of a call has nothing to do.
opened: set[weakref.ref[io.FileIO]] = set()
failures: list[BaseException] = []


def track(file: Any) -> None:
    buffered = getattr(file, "buffer", file)
    raw = getattr(buffered, "raw", buffered)
    if raw.writable():
        opened.add(weakref.ref(raw, opened.discard))


def write_out() -> BaseException | None:
    """Gives the first failure to write a file that the call did not close itself. The others are still written."""
    if any((raw := reference()) is not None and not raw.closed for reference in tuple(opened)):
        # The snapshot is frozen, so these are the call's own objects.
        objects = gc.get_objects()
        kinds = set(map(type, objects))
        for module, name, method in _LAYERS:
            layer = getattr(sys.modules.get(module), name, ())
            found = {kind for kind in kinds if issubclass(kind, layer)}
            for holder in [one for one in objects if type(one) in found] if found else ():
                _pass_on(holder, method)
    return failures[0] if failures else None


def _pass_on(holder: Any, method: str) -> None:
    try:
        if not isinstance(holder, io.IOBase) or not holder.closed:
            getattr(holder, method)()
    except (OSError, MemoryError) as error:
        _note(error, getattr(holder, "name", None) or getattr(holder, "filename", None))
    except (ValueError, AttributeError):
        # The call detached or closed the file under it, or failed to open one, so it has nowhere to write.
        pass


def _note(error: BaseException, name: object) -> None:
    if refusal := files.last_refusal():
        error.add_note(refusal.message)
    error.add_note(f"{name or 'A file'} was left open, and what was written to it could not be saved.")
    failures.append(error)


def _noting(report: Callable[[Any], object]) -> Callable[[Any], None]:
    """Python closes a file that is no longer referred to, and only prints a failure to do so."""

    def hook(unraisable: Any) -> None:
        is_file = isinstance(unraisable.object, io.IOBase) or "finalizing file" in (unraisable.err_msg or "")
        if is_file and isinstance(unraisable.exc_value, OSError):
            _note(unraisable.exc_value, None)
        report(unraisable)

    return hook


def install() -> None:
    sys.unraisablehook = _noting(sys.unraisablehook)
