"""Crossing to the host: text and JSON that WIT can carry, and refusals as exceptions."""

import json
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeAlias, TypeVar

from componentize_py_types import Err
from wit_world.imports import capability
from wit_world.imports.types import Refusal, RefusalKind

JsonValue: TypeAlias = Any

P = ParamSpec("P")
T = TypeVar("T")


class CapabilityDenied(PermissionError):
    """The slot or tool lacks a grant. The message names it, and says where to add it."""


CapabilityDenied.__module__ = "demiurge.sdk"

_EXCEPTIONS: dict[RefusalKind, type[Exception]] = {
    RefusalKind.DENIED: CapabilityDenied,
    RefusalKind.INVALID: ValueError,
    RefusalKind.FAILED: RuntimeError,
    RefusalKind.IO: OSError,
    RefusalKind.TIMED_OUT: TimeoutError,
}
_held: set[str] = set()


def exception(refusal: Refusal) -> Exception:
    return _EXCEPTIONS[refusal.kind](refusal.message)


def ask(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        return function(*args, **kwargs)
    except Err as error:
        refusal = error.value
    raise exception(refusal)


def need(name: str, target: str | None = None) -> None:
    """Raises where the interface behind `name` may be absent, since calling an absent one ends the guest."""
    if name not in _held:
        ask(capability.require_target, name, target)
        _held.add(name)


def forget_grants() -> None:
    _held.clear()


def text(value: object, what: str = "text") -> str:
    """Checks a value before the bindings see it: they end the guest on anything but a string of valid Unicode."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    return value if value.isascii() else value.encode(errors="replace").decode()


def optional_text(value: object, what: str) -> str | None:
    return None if value is None else text(value, what)


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


to_json: Callable[[JsonValue], str] = json.JSONEncoder(allow_nan=False, default=_plain).encode
from_json: Callable[[str], JsonValue] = json.JSONDecoder().decode


def describe(metadata: Mapping[str, Any] | None) -> str | None:
    """Metadata as JSON, in which a path or a date becomes its text."""
    return json.dumps(dict(metadata), allow_nan=False, default=str) if metadata else None
