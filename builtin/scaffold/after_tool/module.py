import re

from demiurge.sdk import ToolHookContext

ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+")


def process(ctx: ToolHookContext) -> None:
    """Runs after each call of a tool that slot.yaml names, before anything else gets the result."""
    result = ctx.call.result
    if result is not None and ADDRESS.search(result.content):
        ctx.call.replace(ADDRESS.sub("[address]", result.content))
