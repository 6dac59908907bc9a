"""Lets a file opened with `a+` be read: with `O_APPEND`, wasi-libc moves to the end when asked where it is."""

import io
import os
from collections.abc import Callable
from typing import Any

_open = io.open


class _AppendingFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        self.seek(0, os.SEEK_END)
        return super().write(data)


def open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[str, int], int] | None = None,
) -> Any:
    if not ("a" in mode and "+" in mode):
        return _open(file, mode, buffering, encoding, errors, newline, closefd, opener)
    raw = _AppendingFile(file, "a+", closefd, lambda path, flags: (opener or os.open)(path, flags & ~os.O_APPEND))
    if "b" in mode:
        return io.BufferedRandom(raw) if buffering else raw
    return io.TextIOWrapper(io.BufferedRandom(raw), encoding, errors, newline, line_buffering=buffering == 1)
