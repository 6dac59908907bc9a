from demiurge.sdk import OutputContext


def process(ctx: OutputContext) -> None:
    if tokens := ctx.turn.usage.total_tokens:
        # An append is one step, so two turns of one sender that end together are both counted.
        ctx.state.sender.append(["budget", ctx.turn.metadata["runtime_local_now"][:10]], tokens)
