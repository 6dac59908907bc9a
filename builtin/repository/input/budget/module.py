from pathlib import Path

import yaml

from demiurge.sdk import InputContext


def process(ctx: InputContext) -> None:
    config = yaml.safe_load(Path(__file__).with_name("config.yaml").read_bytes())
    today = ctx.turn.metadata["runtime_local_now"][:10]
    days: dict[str, list[int]] = ctx.state.sender.get("budget", {})
    for day in days:
        if day < today:
            ctx.state.sender.delete(["budget", day])
    if config["exempt_operators"] and ctx.sender.operator:
        return
    used, ceiling = sum(days.get(today, [])), config["daily_tokens"]
    if used >= ceiling:
        ctx.input.reply(config["message"])
    elif config["cheaper_model"] and 100 * used >= config["cheaper_at_percent"] * ceiling:
        ctx.input.use_model(config["cheaper_model"])
