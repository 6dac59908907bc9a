"""`ctx.state`."""

from collections.abc import Callable, Mapping
from typing import Any

from wit_world.imports import state_core_read, state_core_write, state_session_read, state_session_write
from wit_world.imports.types import StateChange, StateChange_Append, StateChange_Merge, StateChange_Set

from demiurge._host import JsonValue, ask, from_json, need, text, to_json


class StateScope:
    """JSON values by key. A key with dots reaches into objects. Each write is atomic."""

    def __init__(
        self,
        name: str,
        get: Callable[[str], str | None],
        snapshot: Callable[[], str],
        write: Callable[[str, StateChange], str | None],
    ) -> None:
        self._reading, self._writing = f"state.{name}.read", f"state.{name}.write"
        self._get, self._snapshot, self._write = get, snapshot, write

    def get(self, target: str, default: JsonValue = None) -> JsonValue:
        key = text(target, "a state key")
        need(self._reading, key)
        value = ask(self._get, key)
        return default if value is None else from_json(value)

    def snapshot(self) -> dict[str, Any]:
        """Every key. It needs the grant to read them all."""
        need(self._reading)
        return dict(from_json(ask(self._snapshot)))

    def set(self, target: str, value: JsonValue) -> JsonValue:
        """Replaces a value. This, `merge` and `append` give the new value if the caller may read it, else None."""
        return self._change(target, StateChange_Set(to_json(value)))

    def merge(self, target: str, value: Mapping[str, Any]) -> JsonValue:
        return self._change(target, StateChange_Merge(to_json(value)))

    def append(self, target: str, value: JsonValue) -> JsonValue:
        return self._change(target, StateChange_Append(to_json(value)))

    def _change(self, target: str, change: StateChange) -> JsonValue:
        key = text(target, "a state key")
        need(self._writing, key)
        value = ask(self._write, key, change)
        return None if value is None else from_json(value)


class StateClient:
    session = StateScope("session", state_session_read.get, state_session_read.snapshot, state_session_write.write)
    """This session's own."""
    core = StateScope("core", state_core_read.get, state_core_read.snapshot, state_core_write.write)
    """Shared by every session of the core."""
