"""`ctx.state`."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypeAlias

from wit_world.imports import (
    state_core_read,
    state_core_write,
    state_sender_read,
    state_sender_write,
    state_session_read,
    state_session_write,
)
from wit_world.imports.types import (
    StateChange,
    StateChange_Append,
    StateChange_Merge,
    StateChange_Set,
    StateKey,
    StateKey_Dotted,
    StateKey_Parts,
)

from demiurge._host import JsonValue, ask, from_json, need, text, to_json

Key: TypeAlias = str | list[str] | tuple[str, ...]


class StateScope:
    """JSON values by key. Each write is atomic.

    A key with dots reaches into objects. So does a list, whose parts may hold any text: `["seen", address]`.
    """

    def __init__(self, name: str, reader: ModuleType, writer: ModuleType) -> None:
        self._reading, self._writing = f"state.{name}.read", f"state.{name}.write"
        self._reader, self._writer = reader, writer

    def get(self, target: Key, default: JsonValue = None) -> JsonValue:
        value = ask(self._reader.get_at, _key(self._reading, target))
        return default if value is None else from_json(value)

    def snapshot(self) -> dict[str, Any]:
        """Every key. It needs the grant to read them all."""
        need(self._reading)
        return dict(from_json(ask(self._reader.snapshot)))

    def set(self, target: Key, value: JsonValue) -> JsonValue:
        """Replaces a value. This, `merge` and `append` give the new value if the caller may read it, else None."""
        return self._change(target, StateChange_Set(to_json(value)))

    def merge(self, target: Key, value: Mapping[str, Any]) -> JsonValue:
        return self._change(target, StateChange_Merge(to_json(value)))

    def append(self, target: Key, value: JsonValue) -> JsonValue:
        return self._change(target, StateChange_Append(to_json(value)))

    def delete(self, target: Key) -> None:
        """Removes a key. One that is not set is no error."""
        ask(self._writer.delete, _key(self._writing, target))

    def _change(self, target: Key, change: StateChange) -> JsonValue:
        value = ask(self._writer.write_at, _key(self._writing, target), change)
        return None if value is None else from_json(value)


def _key(capability: str, target: Key) -> StateKey:
    if not isinstance(target, list | tuple):
        dotted = text(target, "a state key")
        need(capability, dotted)
        return StateKey_Dotted(dotted)
    parts = [text(part, "a part of a state key") for part in target]
    need(capability, ".".join(part.replace("\\", "\\\\").replace(".", "\\.") for part in parts))
    return StateKey_Parts(parts)


class StateClient:
    session = StateScope("session", state_session_read, state_session_write)
    """This session's own."""
    sender = StateScope("sender", state_sender_read, state_sender_write)
    """The sender's own, in all their sessions with the core."""
    core = StateScope("core", state_core_read, state_core_write)
    """Shared by every session of the core."""
