"""The documents on disk, and the passages that they are cut into."""

import codecs
import os
from collections.abc import Iterator
from typing import NamedTuple

LARGEST_FILE = 1 << 20
SKIPPED_FOLDERS = {"node_modules", "target", "venv", "site-packages", "__pycache__"}

# Sizes are in bytes of UTF-8, which follow tokens more closely than characters do. Small models read 512 tokens.
LONGEST_PASSAGE = 1000
ENDS_AT_A_PARAGRAPH = 600
ENDS_AT_A_HEADING = 150


class Entry(NamedTuple):
    """A document or a folder as it was seen. A folder's time changes when a file comes or goes."""

    path: str
    is_folder: bool
    size: int
    modified: int


class Unreadable(Exception):
    """Why a document is left out."""


def look(root: str, path: str, *, is_folder: bool) -> Entry | None:
    try:
        status = os.lstat(f"{root}/{path}")
    except OSError:
        return None
    return Entry(path, is_folder, status.st_size, status.st_mtime_ns)


def walk(root: str, suffixes: tuple[str, ...]) -> Iterator[Entry]:
    """Every document and folder but the hidden ones. Links are not followed."""
    waiting = ["."]
    while waiting:
        folder = waiting.pop()
        # The folder is looked at first, so that a file which arrives during the listing changes it afterwards.
        entry = look(root, folder, is_folder=True)
        try:
            children = [child for child in os.scandir(f"{root}/{folder}") if not child.name.startswith(".")]
        except OSError:
            if folder == ".":
                raise
            continue
        if entry:
            yield entry
        for child in children:
            path = f"{folder}/{child.name}".removeprefix("./")
            if child.is_dir(follow_symlinks=False):
                if child.name not in SKIPPED_FOLDERS:
                    waiting.append(path)
            elif child.name.lower().endswith(suffixes) and child.is_file(follow_symlinks=False):
                yield from filter(None, [look(root, path, is_folder=False)])


def read(root: str, path: str) -> str:
    try:
        with open(f"{root}/{path}", "rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Unreadable("cannot be read") from error
    if len(content) > LARGEST_FILE:
        raise Unreadable(f"is over {LARGEST_FILE >> 20} MiB")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise Unreadable("is not text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def passages(text: str) -> Iterator[tuple[int, str]]:
    """Each passage with the number of its first line. An edit changes few, since they end where the text does."""
    first, size = 0, 0
    held: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        for piece in _pieces(line.rstrip().encode()):
            enough = ENDS_AT_A_HEADING if piece.startswith(b"#") else LONGEST_PASSAGE if piece else ENDS_AT_A_PARAGRAPH
            if held and (size >= enough or size + len(piece) > LONGEST_PASSAGE):
                yield first, "\n".join(held).rstrip()
                held, size = [], 0
            if held or piece.strip():
                first = first if held else number
                held.append(piece.decode())
                size += len(piece) + 1
    if held:
        yield first, "\n".join(held).rstrip()


def _pieces(line: bytes) -> Iterator[bytes]:
    """Cuts a long line between words if it has any, and otherwise between characters."""
    start = 0
    while len(line) - start > LONGEST_PASSAGE:
        end = line.rfind(b" ", start + LONGEST_PASSAGE // 2, start + LONGEST_PASSAGE) + 1 or start + LONGEST_PASSAGE
        while line[end] & 0xC0 == 0x80:
            end -= 1
        yield line[start:end]
        start = end
    yield line[start:]
