"""Imports libraries for a snapshot, and refuses one whose import takes something that belongs to a single call.

This guards against accidents, not against a hostile library, which can do as it likes in its own environment anyway.
"""

import contextlib
import functools
import gc
import importlib
import os
import random
import stat
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NoReturn

from demiurge._adapters import environ, files
from demiurge._runtime import first_uses, fresh, heap, importer

# The folders that only a call can have.
_OF_A_CALL = ("/core", "/own", "/tmp")
# These look for the source of any frame, and do without it.
_INSPECTING = {"inspect", "linecache"}
# Modules that take something of a call, and have been read to see that sharing it changes nothing. They look for
# their own settings, and make keys that never leave the memory.
_HARMLESS = {"networkx.utils.backends", "openai.lib.bedrock", "opentelemetry.context"}
_DESCRIPTORS = range(3, 80)


class _Unfit(BaseException):
    """Stops an import. It is no `Exception`, so that few libraries catch it."""


class _Watch:
    """Stands in for what an import may take, until the snapshot is made."""

    def __init__(self) -> None:
        self.barred: Sequence[str] = ()
        self.objection: str | None = None
        self.variables: set[str] = set()
        self.generators: weakref.WeakSet[random.Random] = weakref.WeakSet()
        self.is_on = True
        self._undo = contextlib.ExitStack()

    def start(self) -> None:
        importer.activate()
        sys.meta_path.insert(0, self)
        self._undo.callback(sys.meta_path.remove, self)
        self._before(os, "urandom", self._on_entropy)
        self._before(random, "_urandom", self._on_entropy)
        self._before(random.Random, "seed", self._on_seed)
        self._before(environ._Environ, "__getitem__", self._on_variable)
        self._before(environ._Environ, "__iter__", self._on_all_variables)
        self._before(files._Explained, "__call__", self._on_path)
        self._replace(files, "enter_workspace", lambda: None)

    def stop(self) -> None:
        self.is_on = False
        self._undo.close()

    def _replace(self, holder: object, name: str, value: object) -> None:
        original = getattr(holder, name)
        setattr(holder, name, value)

        @self._undo.callback
        def restore() -> None:
            if getattr(holder, name) is value:
                setattr(holder, name, original)

    def _before(self, holder: object, name: str, note: Callable[..., None]) -> None:
        """A library may keep what stands in, as `from os import urandom` does, so it must go on working."""
        original = getattr(holder, name)

        @functools.wraps(original)
        def noting(*args: Any, **kwargs: Any) -> Any:
            if self.is_on:
                note(*args, **kwargs)
            return original(*args, **kwargs)

        self._replace(holder, name, noting)

    def _object(self, objection: str) -> NoReturn:
        self.objection = self.objection or objection
        raise _Unfit(objection)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if any(name == barred or name.startswith(f"{barred}.") for barred in self.barred):
            self._object(f"it imports {name}, which is left out")

    def _on_entropy(self, *_: object) -> None:
        library = _library_at_work()
        # That is how it seeds its global generator, which each call seeds again.
        if library is not None and not (library.startswith("numpy.random") and _numpy_state() is None):
            self._object(f"{library} draws random bytes while it is imported")

    def _on_seed(self, generator: random.Random, a: object = None, version: object = None) -> None:
        if a is None:
            self.generators.add(generator)
        else:
            self.generators.discard(generator)

    def _on_variable(self, _: object, key: object) -> None:
        if isinstance(key, str) and key.isprintable():
            self.variables.add(key)

    def _on_all_variables(self, _: object) -> None:
        if (library := _library_at_work()) is not None:
            self._object(f"{library} reads the whole environment while it is imported")

    def _on_path(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        path = args[0] if args and function.__name__ != "chdir" else kwargs.get("file", kwargs.get("path", "."))
        if not isinstance(path, str | bytes | os.PathLike):
            return
        path = os.fsdecode(path)
        is_of_a_call = not path.startswith("/") or f"{path}/".startswith(tuple(f"{top}/" for top in _OF_A_CALL))
        if is_of_a_call and (library := _library_at_work()) is not None:
            self._object(f"{library} uses {'the working folder' if path == '.' else path} while it is imported")


def _library_at_work() -> str | None:
    """The nearest library's module on the stack, unless it is harmless or the standard library acts for itself."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_filename.startswith(f"{importer.SITE_PACKAGES}/"):
            return None if module in _HARMLESS else module
        if frame.f_code.co_name == "<module>" or module in _INSPECTING:
            return None
        frame = frame.f_back
    return None


def _numpy_state(*, as_seeded: bool = False) -> object:
    """Of its global generator. None until there is one."""
    getter = getattr(sys.modules.get("numpy.random"), "get_bit_generator", None)
    if getter is None:
        return None
    generator = getter()
    if as_seeded:
        generator = type(generator)(generator.seed_seq)
    return [value.tobytes() if hasattr(value, "tobytes") else value for value in generator.state["state"].values()]


def _open_files() -> Iterator[int]:
    for descriptor in _DESCRIPTORS:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                yield descriptor


@functools.cache
def _watch() -> _Watch:
    watch = _Watch()
    watch.start()
    return watch


def _import(name: str) -> str | None:
    drawn, numpy_drawn, held = random.getstate(), _numpy_state(), set(_open_files())
    importlib.import_module(name)
    if name in first_uses.BY_MODULE:
        # Another version may be used in another way.
        with contextlib.suppress(Exception):
            first_uses.BY_MODULE[name](sys.modules[name])
    if random.getstate() != drawn or _numpy_state() != (numpy_drawn or _numpy_state(as_seeded=True)):
        return "it uses a shared random generator while it is imported"
    if not held.issuperset(_open_files()):
        gc.collect()
        if not held.issuperset(_open_files()):
            return "it keeps a file open"
    return None


def import_library(name: str, barred: Sequence[str]) -> str | None:
    """Gives why the module cannot be in the snapshot, if it cannot."""
    watch = _watch()
    watch.barred, watch.objection = barred, None
    try:
        cause = _import(name)
    except BaseException as error:
        cause = f"{type(error).__name__}: {error}"
    return watch.objection or cause


def settle() -> tuple[bytes, list[str]]:
    watch = _watch()
    watch.stop()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    gc.collect()
    fresh.generators[:] = watch.generators
    fresh.is_snapshot = True
    listed: list[bytes] = []
    heap.settle(lambda addresses: listed.append(addresses.tobytes()))
    return listed[0], sorted(watch.variables)
