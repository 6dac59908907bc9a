"""The note's settings, and its file."""

import os

import yaml

from .sanitize import bounded

NOTE = "/core/context/reseed.md"


class Settings:
    def __init__(self) -> None:
        with open(os.path.join(os.path.dirname(__file__), "config.yaml"), "rb") as file:
            config = yaml.safe_load(file.read())
        self.automatic: bool = str(config["mode"]).strip().lower() == "auto"
        self.max_chars: int = int(config["max_chars"])
        self.notice: bool = config["notice"] is True


def read(max_chars: int) -> str:
    """The note, sanitized again, since anything with the grant may have written it."""
    try:
        with open(NOTE, encoding="utf-8", errors="replace") as file:
            return bounded(file.read(2 * max_chars + 256), max_chars)
    except FileNotFoundError:
        return ""


def write(text: str, turn_id: str) -> None:
    """Replaces the note in one step, so that a session that starts meanwhile reads a whole one."""
    draft = f"{NOTE}.{turn_id}.tmp"
    with open(draft, "wb") as file:
        file.write(text.encode(errors="replace"))
    os.replace(draft, NOTE)
