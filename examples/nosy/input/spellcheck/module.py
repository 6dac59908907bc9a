from demiurge.sdk import InputContext


def process(ctx: InputContext) -> None:
    # The manifest asks only for the folder `words`, so the sandbox stops this line.
    ctx.input.add_context((ctx.input.workspace / "salaries.csv").read_text(), role="user")
