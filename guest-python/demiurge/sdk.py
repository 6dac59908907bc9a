"""The types of `ctx` and of what its clients take and return."""

from demiurge._contexts import BootstrapContext, InputContext, OutputContext, ToolContext
from demiurge._host import CapabilityDenied, JsonValue
from demiurge._values import (
    AgentDeliverySummary,
    AgentInput,
    AgentRunResult,
    AgentSpawnHandle,
    AgentToolSummary,
    ArtifactInput,
    ArtifactRef,
    ContentBlock,
    DeliveryHandle,
    HistoryMessageSummary,
    RawInput,
    Sender,
    ToolResult,
    TurnContext,
)

__all__ = [
    "AgentDeliverySummary",
    "AgentInput",
    "AgentRunResult",
    "AgentSpawnHandle",
    "AgentToolSummary",
    "ArtifactInput",
    "ArtifactRef",
    "BootstrapContext",
    "CapabilityDenied",
    "ContentBlock",
    "DeliveryHandle",
    "HistoryMessageSummary",
    "InputContext",
    "JsonValue",
    "OutputContext",
    "RawInput",
    "Sender",
    "ToolContext",
    "ToolResult",
    "TurnContext",
]
