"""The note's settings, and its file."""

import os

NOTE = "/core/context/reseed.md"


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


def read(max_chars: int) -> str:
    """The start of the note, as it is stored: more than enough to fill `max_chars`."""
    try:
        with open(NOTE, "rb") as file:
            return file.read(8 * max_chars + 1024).decode(errors="replace")
    except FileNotFoundError:
        return ""


def write(text: str, turn_id: str) -> None:
    """Replaces the note in one step, so that a session that starts meanwhile reads a whole one."""
    draft = f"{NOTE}.{turn_id}.tmp"
    with open(draft, "wb") as file:
        file.write(text.encode(errors="replace"))
    os.replace(draft, NOTE)
