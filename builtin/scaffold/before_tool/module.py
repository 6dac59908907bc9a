from demiurge.sdk import ToolHookContext


def process(ctx: ToolHookContext) -> None:
    """Runs before each call of a tool that slot.yaml names. It can deny the call, or have the operator asked."""
    if str(ctx.call.arguments.get("path", "")).endswith(".lock"):
        ctx.call.deny("A lock file is written by its package manager.")
