"""`MEMORY.md` and `USER.md`: entries of text, with a line holding `§` between them."""

import os

import yaml

FOLDER = "/core/memory"
NAMES = {"memory": "MEMORY.md", "user": "USER.md"}
SEPARATOR = "\n§\n"


def limits() -> dict[str, int]:
    """The size of each file, in characters, by target."""
    with open(os.path.join(os.path.dirname(__file__), "config.yaml"), "rb") as file:
        config = yaml.safe_load(file.read())["limits"]
    return {target: int(config[f"{target}_chars"]) for target in NAMES}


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
