from typing import Any

from demiurge.sdk import ToolContext, ToolResult


def execute(ctx: ToolContext, args: dict[str, Any]) -> ToolResult:
    """Runs when the model calls the tool. The host has checked `args` against `input_schema`."""
    text: str = args["text"]
    return ToolResult(content=f"{len(text.split())} words")
