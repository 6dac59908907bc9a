"""`MEMORY.md` and `USER.md`: entries of text, with a line holding `§` between them. Each person has their own two."""

import hashlib
import os
from collections.abc import Iterable
from typing import Self

from demiurge.sdk import Sender

ROOT = "/core/memory"
NAMES = {"memory": "MEMORY.md", "user": "USER.md"}
SEPARATOR = "\n§\n"
MARKS = "<!-- marks:"


class Entry:
    """A fact, with the marks of the session that saved it. In a file they are a comment on its first line."""

    def __init__(self, text: str, *, untrusted: bool, private: bool) -> None:
        self.text, self.untrusted, self.private = text, untrusted, private

    @classmethod
    def parse(cls, stored: str) -> Self:
        first, _, rest = stored.partition("\n")
        first = first.lower()
        if not first.startswith(MARKS):
            return cls(stored, untrusted=False, private=False)
        return cls(rest.strip(), untrusted="untrusted" in first, private="private" in first)

    def stored(self) -> str:
        marks = " untrusted" * self.untrusted + " private" * self.private
        # A text that starts as the comment does must not be taken for it.
        needs_comment = marks or self.text.lower().startswith(MARKS)
        return f"{MARKS}{marks} -->\n{self.text}" if needs_comment else self.text


def limits() -> dict[str, int]:
    """The size of each file, in characters, by target."""
    # PyYAML would take longer over these two numbers than the rest of the slot.
    with open(os.path.join(os.path.dirname(__file__), "config.yaml"), "rb") as file:
        words = [word for line in file.read().decode().splitlines() for word in line.partition("#")[0].split()]
    return {target: int(words[words.index(f"{target}_chars:") + 1].strip("'\"")) for target in NAMES}


def path(sender: Sender, target: str) -> str:
    if sender.operator:
        return f"{ROOT}/{NAMES[target]}"
    # An id can be any text. The first part is for a person to read, and the hash tells two senders apart.
    readable = "".join(c if c.isascii() and c.isalnum() else "-" for c in sender.key[:40])
    return f"{ROOT}/people/{readable}-{hashlib.sha256(sender.key.encode()).hexdigest()[:24]}/{NAMES[target]}"


def read(path: str) -> list[Entry]:
    try:
        with open(path, encoding="utf-8") as file:
            text = file.read().removeprefix("\ufeff")
    except FileNotFoundError:
        return []
    lines = "\n".join(line.rstrip() for line in text.split("\n"))
    entries = (Entry.parse(stored.strip()) for stored in f"\n{lines}\n".split(SEPARATOR))
    return [entry for entry in entries if entry.text]


def write(path: str, entries: list[Entry]) -> None:
    """Replaces a file in one step. The caller holds the lock."""
    with open(f"{path}.tmp", "wb") as file:
        file.write(SEPARATOR.join(entry.stored() for entry in entries).encode())
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.tmp", path)


def joined(entries: Iterable[Entry]) -> str:
    """The entries as the model gets them, which is also what counts against a limit."""
    return SEPARATOR.join(entry.text for entry in entries)


def marks(entries: list[Entry]) -> dict[str, bool]:
    """The marks that a session takes on when it is shown these entries."""
    return {"untrusted": any(one.untrusted for one in entries), "private": any(one.private for one in entries)}
