"""`MEMORY.md` and `USER.md`: entries of text, with a line holding `§` between them."""

import os

FOLDER = "/core/memory"
NAMES = {"memory": "MEMORY.md", "user": "USER.md"}
SEPARATOR = "\n§\n"


def limits() -> dict[str, int]:
    """The size of each file, in characters, by target."""
    # PyYAML would take longer over these two numbers than the rest of the slot.
    with open(os.path.join(os.path.dirname(__file__), "config.yaml"), "rb") as file:
        words = [word for line in file.read().decode().splitlines() for word in line.partition("#")[0].split()]
    return {target: int(words[words.index(f"{target}_chars:") + 1].strip("'\"")) for target in NAMES}


def read(target: str) -> list[str]:
    try:
        with open(f"{FOLDER}/{NAMES[target]}", encoding="utf-8") as file:
            text = file.read().removeprefix("\ufeff")
    except FileNotFoundError:
        return []
    lines = "\n".join(line.rstrip() for line in text.split("\n"))
    return [entry.strip() for entry in f"\n{lines}\n".split(SEPARATOR) if entry.strip()]


def write(target: str, entries: list[str]) -> None:
    """Replaces a file in one step. The caller holds the lock."""
    path = f"{FOLDER}/{NAMES[target]}"
    with open(f"{path}.tmp", "wb") as file:
        file.write(SEPARATOR.join(entries).encode())
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.tmp", path)


def size(entries: list[str]) -> int:
    return len(SEPARATOR.join(entries))
