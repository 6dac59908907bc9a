"""`ctx.tools`."""

from collections.abc import Mapping
from typing import Any

from wit_world.imports import tools

from demiurge._host import ask, from_json, need, text, to_json
from demiurge._runtime import event_loop
from demiurge._values import ToolResult


class ToolsClient:
    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        """Runs a tool that the core has. It needs `tool.call:NAME`, and any approval that the tool asks for."""
        name = text(name, "a tool's name")
        need("tool.call", name)
        operation = ask(tools.start, name, to_json(dict(arguments or {})))
        await event_loop.finished(operation)
        return ToolResult(**from_json(ask(tools.finish, operation)))
