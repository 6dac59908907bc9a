from demiurge.sdk import BootstrapContext


def process(ctx: BootstrapContext) -> None:
    """Runs once in a session. What it adds stays in the prompt for the whole of it."""
    ctx.bootstrap.add("Write dates as YYYY-MM-DD.")
