"""`ctx.history`."""

from collections.abc import Iterable

from wit_world.imports import capability, history, history_full
from wit_world.imports.types import Message, MessageRole

from demiurge._host import ask, from_json
from demiurge._values import HistoryMessageSummary


class HistoryClient:
    def recent_messages(self, limit: int, roles: Iterable[str] | None = None) -> list[HistoryMessageSummary]:
        """The session's last messages, oldest first. A package sees tool calls only with `history.tools`."""
        names = {roles} if isinstance(roles, str) else set(roles or ())
        wanted = [role for role in MessageRole if not names or role.name.lower() in names]
        if limit <= 0 or not wanted:
            return []
        recent = history_full.recent if capability.can("history.tools") else history.recent
        return [_summary(message) for message in ask(recent, min(int(limit), 2**32 - 1), wanted)]


def _summary(message: Message) -> HistoryMessageSummary:
    return HistoryMessageSummary(
        message_id=message.id,
        role=message.role.name.lower(),
        content=message.content,
        turn_id=message.turn_id,
        created_at=message.created_at,
        step_id=message.step_id,
        tool_call_id=message.tool_call_id,
        tool_calls=tuple(map(from_json, message.tool_calls)),
        visible=message.visible,
        model_visible=message.model_visible,
        tool_name=message.tool_name,
        is_error=message.is_error,
    )
