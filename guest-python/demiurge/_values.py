"""The plain values that pass between authored code and the `ctx` clients."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from demiurge._host import JsonValue, optional_text, text, to_json

HistoryPolicy: TypeAlias = Literal["persist", "model_hidden", "transient"]


@dataclass(slots=True)
class ToolResult:
    """What a tool gives back. The model reads `model_output`, and the user `display_output`, in place of `content`."""

    content: str
    data: JsonValue = None
    is_error: bool = False
    terminate: bool = False
    model_output: str | None = None
    display_output: str | None = None


@dataclass(slots=True)
class AgentInput:
    content: str
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Sender:
    """Who the turn is for. `channel` is `cli`, `schedule` or a channel's name, and `id` is stable within it."""

    channel: str = "cli"
    id: str = "local"
    name: str | None = None
    is_operator: bool = False


@dataclass(slots=True)
class TurnContext:
    session_id: str
    turn_id: str
    core_id: str
    core_revision: str
    user_input: AgentInput
    metadata: dict[str, Any] = field(default_factory=dict)
    sender: Sender = Sender()


@dataclass(frozen=True, slots=True)
class RawInput:
    text: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    attachments: tuple[Mapping[str, Any], ...] = ()


@dataclass(frozen=True, slots=True)
class HistoryMessageSummary:
    message_id: str
    role: str
    content: str
    turn_id: str | None
    created_at: str
    step_id: str | None = None
    tool_call_id: str | None = None
    tool_calls: tuple[Mapping[str, Any], ...] = ()
    visible: bool = True
    model_visible: bool = True
    tool_name: str | None = None
    is_error: bool | None = None


@dataclass(frozen=True, slots=True)
class AgentDeliverySummary:
    kind: str
    text: str
    history_policy: str
    visible: bool = True


@dataclass(frozen=True, slots=True)
class AgentToolSummary:
    name: str
    content: str
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class AgentRunResult:
    content: str
    core_id: str
    session_id: str
    turn_id: str
    result: JsonValue = None
    deliveries: tuple[AgentDeliverySummary, ...] = ()
    tools: tuple[AgentToolSummary, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class AgentSpawnHandle:
    task_id: str
    core_id: str
    session_id: str
    status: str = "running"


@dataclass(slots=True)
class ArtifactRef:
    """A file that the session already has, such as an attachment. It is sent from its `path` or its `url`."""

    artifact_id: str
    kind: str = "file"
    media_type: str | None = None
    path: str | None = None
    url: str | None = None
    summary: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class ArtifactInput:
    kind: str = "file"
    media_type: str | None = None
    path: str | None = None
    url: str | None = None
    summary: str | None = None
    filename: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class ContentBlock:
    """One part of a delivery. `type` is `text`, `image`, `audio`, `video`, `file` or `control`."""

    type: str
    text: str | None = None
    artifact: ArtifactInput | ArtifactRef | Mapping[str, Any] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class DeliveryHandle:
    delivery_id: str


def returned_by_tool(value: object) -> str:
    """A tool may return a `ToolResult`, a dictionary of its fields, other JSON data, or text."""
    if isinstance(value, ToolResult):
        result = value
    elif isinstance(value, Mapping) and "content" in value:
        result = ToolResult(**{name: value[name] for name in ToolResult.__match_args__ if name in value})
    elif isinstance(value, Mapping | list):
        result = ToolResult(json.dumps(value, ensure_ascii=False, default=str), data=value)
    else:
        result = ToolResult("" if value is None else str(value))
    fields = {
        "content": text(str(result.content)),
        "data": result.data,
        "is_error": bool(result.is_error),
        "terminate": bool(result.terminate),
        "model_output": optional_text(result.model_output, "model_output"),
        "display_output": optional_text(result.display_output, "display_output"),
    }
    return to_json(fields)
