"""The plain values that pass between authored code and the `ctx` clients."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from wit_world.imports import turn

from demiurge._host import JsonValue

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
    images: Sequence[bytes | str | os.PathLike[str]] = ()
    """Pictures for the model: the bytes or the path of a PNG, JPEG, GIF or WebP file each."""


@dataclass(frozen=True, slots=True)
class Prompt:
    """What a command returns to have the model answer `text`, in place of the command line."""

    text: str


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class Completion:
    """A model's answer. `data` is its value as JSON, if a schema was given."""

    text: str
    data: JsonValue = None
    usage: Usage = Usage()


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

    @property
    def operator(self) -> bool:
        return self.is_operator

    @property
    def key(self) -> str:
        """`CHANNEL:ID`, as sessions and the audit record it."""
        return f"{self.channel}:{self.id}"


@dataclass(slots=True)
class TurnContext:
    session_id: str
    turn_id: str
    core_id: str
    core_revision: str
    user_input: AgentInput
    metadata: dict[str, Any] = field(default_factory=dict)
    sender: Sender = Sender()

    @property
    def model(self) -> str:
        """The name of the model that answers this turn."""
        return turn.model()

    @property
    def usage(self) -> Usage:
        """The tokens that this turn has used so far."""
        used = turn.usage()
        return Usage(used.input_tokens, used.output_tokens)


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
