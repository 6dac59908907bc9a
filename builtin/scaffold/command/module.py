from demiurge.sdk import CommandContext, Prompt


def run(ctx: CommandContext, text: str) -> str | Prompt:
    """Runs when someone types the command, with the text after its name. A string is the reply."""
    first, _, rest = text.partition(" ")
    if first == "shorten":
        return Prompt(f"Say this in half the words:\n\n{rest}")
    return f"{len(text.split())} words"
