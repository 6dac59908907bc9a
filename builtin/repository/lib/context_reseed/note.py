"""The note's settings, and its file. Operators share one note, and every other sender has their own."""

import hashlib
import os

from demiurge.sdk import BootstrapContext, OutputContext, Sender

FOLDER = "/core/context"
# Starts a first line that names the marks of the session which wrote the note.
MARKS = "<!-- marks:"


class Settings:
    def __init__(self) -> None:
        # The file is three `name: value` lines, and PyYAML would take longer over them than the rest of the slot.
        with open(os.path.join(os.path.dirname(__file__), "config.yaml"), "rb") as file:
            lines = file.read().decode("utf-8-sig").lower().splitlines()
        entries = (line.partition("#")[0].partition(":") for line in lines)
        config = {name.strip(): value.strip(" \t'\"") for name, _, value in entries}
        self.automatic = config["mode"] == "auto"
        self.max_chars = int(config["max_chars"])
        self.notice = config["notice"] in ("true", "yes", "on")


def path(sender: Sender) -> str:
    if sender.operator:
        return f"{FOLDER}/reseed.md"
    return f"{FOLDER}/reseed.{hashlib.sha256(sender.key.encode()).hexdigest()[:24]}.md"


def read(ctx: BootstrapContext, max_chars: int) -> str:
    """The start of the sender's note: more than enough to fill `max_chars`. The session takes on its marks."""
    try:
        with open(path(ctx.sender), "rb") as file:
            text = file.read(8 * max_chars + 1024).decode("utf-8-sig", errors="replace")
    except FileNotFoundError:
        return ""
    if not text.startswith(MARKS):
        return text
    marks, _, text = text.partition("\n")
    ctx.marks.add(untrusted="untrusted" in marks, private="private" in marks)
    return text


def write(ctx: OutputContext, text: str) -> None:
    """Replaces the sender's note in one step, so that a session that starts meanwhile reads a whole one."""
    if marks := " untrusted" * ctx.marks.untrusted + " private" * ctx.marks.private:
        text = f"{MARKS}{marks} -->\n{text}"
    note = path(ctx.sender)
    draft = f"{note}.{ctx.turn.turn_id}.tmp"
    with open(draft, "wb") as file:
        file.write(text.encode(errors="replace"))
    os.replace(draft, note)
