from typing import Any

from recall.search import Search, render

from demiurge.sdk import ToolContext, ToolResult


async def execute(ctx: ToolContext, args: dict[str, Any]) -> ToolResult:
    if not (query := args["query"].strip()):
        return ToolResult(content="Give a `query`.", is_error=True)
    search = Search(ctx, ctx.workspace)
    try:
        found = await search.find(query, int(args.get("limit", 5)), check_all=args.get("refresh", False))
    except (OSError, RuntimeError) as error:
        return ToolResult(content=f"The documents cannot be searched: {error}", is_error=True)
    # The text comes out of the index, where the host cannot tell that it was the workspace's.
    ctx.marks.add(untrusted=True, private=True)
    content = "\n\n".join([render(found) or "The index holds no passages.", *search.notes])
    return ToolResult(content=content, data=[one._asdict() for one in found])
