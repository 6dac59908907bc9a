"""Finds the operator's dependencies, and adapts those that need what the sandbox lacks when they are imported."""

from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from demiurge._adapters import httpx_client, urllib3_client


def _stream_arrays(module: ModuleType) -> None:
    """numpy hands a real file to C by `os.dup`, which WASI lacks. It reads and writes any other stream by itself."""
    vars(module)["isfileobj"] = lambda file: False


_ADAPTERS: dict[str, Callable[[ModuleType], None]] = {
    "httpx._transports.default": httpx_client.adapt_transports,
    "httpx2._transports.default": httpx_client.adapt_transports,
    "numpy.lib._format_impl": _stream_arrays,
    "requests.adapters": urllib3_client.adapt_requests,
    "urllib3.connection": urllib3_client.adapt_connections,
    "urllib3.connectionpool": urllib3_client.adapt_pools,
}


class _AdaptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _ADAPTERS[self.name](module)


class Finder(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = super().find_spec(fullname, path, target)
        if fullname in _ADAPTERS and spec and spec.origin:
            spec.loader = _AdaptingLoader(fullname, spec.origin)
        return spec
