"""Imports authored code and the standard library from bytecode that the host hands over.

Nothing here reads `__pycache__`, so a shipped `.pyc` can never stand in for the source that was reviewed.
"""

import marshal
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from wit_world.imports import modules
from wit_world.imports.types import Entrypoint, Module

from demiurge._adapters import files, libraries, missing, stand_ins
from demiurge._host import ask, text
from demiurge._runtime import fresh

PYC_HEADER = 16
SITE_PACKAGES = "/site-packages"
# The package that a slot's module is a member of. Its search path is the slot's folder, then the library folder.
PACKAGE = "_slot"

_package = ModuleType(PACKAGE)
_package.__spec__ = ModuleSpec(PACKAGE, None, is_package=True)
_package.__path__ = []
# The top-level names whose modules are authored: the package, and libraries that were imported by their own names.
_authored = {PACKAGE}
_finders: list[Any] = []


class _Loader:
    def __init__(self, found: Module) -> None:
        self._found = found

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        found = self._found
        if found.compiled:
            code = marshal.loads(found.code[PYC_HEADER:])
        else:
            code = compile(found.code, found.path, "exec", dont_inherit=True)
        stand_ins.hide_from(module)
        exec(code, module.__dict__)

    def get_resource_reader(self, name: str) -> Any:
        from importlib.resources.readers import FileReader

        return FileReader(self)  # type: ignore[arg-type]  # It reads only `path`.

    @property
    def path(self) -> str:
        return self._found.path


def _spec(name: str, found: Module) -> ModuleSpec:
    spec = ModuleSpec(name, _Loader(found), origin=found.path)  # type: ignore[arg-type]  # The ABC is slow to check.
    spec.has_location = True
    if found.is_package:
        spec.submodule_search_locations = [found.path.removesuffix("/__init__.py")]
    return spec


class _HostFinder:
    """Comes before the dependencies, so that none of them can shadow the standard library."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        top, _, rest = text(name).partition(".")
        if top not in _authored:
            if name == "sqlite3":
                # It opens its files from C, past the wrappers that would do this.
                files.enter_workspace()
            found = modules.standard(text(name))
            return None if found is None else _spec(name, found)
        found = ask(modules.authored, rest if top == PACKAGE else text(name))
        if found is None:
            shown = name.removeprefix(PACKAGE)
            raise ModuleNotFoundError(f"No module named {shown!r} in the slot's folder or in agent/lib", name=name)
        return _spec(name, found)


class _LastFinder:
    """Finds authored code by its own name, as in `import words`, where nothing else has that name."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        missing.explain(name)
        found = None if "." in name else ask(modules.authored, text(name))
        if found is None:
            return None
        _authored.add(name)
        return _spec(name, found)


def prepare() -> None:
    sys.modules[PACKAGE] = _package
    sys.dont_write_bytecode = True
    # The host keeps the dependencies' bytecode under this prefix, and every other `__pycache__` is passed over.
    sys.pycache_prefix = f"{SITE_PACKAGES}/__pycache__"
    built_in = [finder for finder in sys.meta_path if finder is not PathFinder]
    _finders[:] = [*built_in, _HostFinder(), libraries.Finder, _LastFinder()]


def activate() -> None:
    """Waits for a call, since componentize-py still imports from its own folders after the snapshot is prepared."""
    if fresh.is_snapshot:
        # The search was set up for its libraries, which may have added to it.
        fresh.renew()
    else:
        sys.meta_path = _finders
        sys.path = [SITE_PACKAGES]


def load(entrypoint: Entrypoint) -> Callable[..., Any]:
    activate()
    _package.__path__ = entrypoint.search_path
    name = f"{PACKAGE}.{entrypoint.name}"
    spec = _spec(name, entrypoint.module)
    module = sys.modules[name] = ModuleType(name)
    module.__spec__, module.__file__ = spec, entrypoint.module.path
    module.__package__ = name.rpartition(".")[0]
    _Loader(entrypoint.module).exec_module(module)
    function = getattr(module, entrypoint.function, None)
    if not callable(function):
        file = entrypoint.module.path.removeprefix("/core/")
        raise AttributeError(f"{file} defines no function `{entrypoint.function}`, which its `entrypoint` names")
    return function  # type: ignore[no-any-return]
