"""Reports what authored code raised, in the author's own frames."""

import asyncio
import errno
from collections.abc import Iterable, Iterator
from traceback import FrameSummary, StackSummary, TracebackException
from types import FrameType

from wit_world.imports import files
from wit_world.imports.types import Ending, Ending_Done, Ending_OutOfMemory, Ending_Raised

from demiurge._adapters import unclosed
from demiurge._host import text

CORE = "/core/"
_MOST_FRAMES = 24
# Memory that is given up to describe a MemoryError.
_reserve = [bytearray(1 << 20)]
# An error is never freed, since freeing what its frames hold can itself overflow the stack.
_kept: list[BaseException] = []


def ending(error: BaseException) -> Ending:
    _reserve.clear()
    _kept.append(error)
    if isinstance(error, OSError) and error.errno in (errno.EDQUOT, errno.EIO) and (refusal := files.last_refusal()):
        error.add_note(refusal.message)
    report = TracebackException.from_exception(error, lookup_lines=False, compact=True)
    _keep_authors_frames(report)
    described = _relative(report.format())
    return Ending_OutOfMemory(described) if isinstance(error, MemoryError) else Ending_Raised(described)


def after_writing_out(so_far: Ending) -> Ending:
    """How a call ends once the files that it left open are written. One that cannot be is a failure of the call."""
    try:
        error = unclosed.write_out()
    except BaseException as raised:
        error = raised
    if error is None:
        return so_far
    failed = ending(error)
    if isinstance(so_far, Ending_Done):
        return failed
    return type(so_far)(f"{failed.value}\n\n{so_far.value}")


def waiting_frames() -> str:
    """Where the author's tasks are suspended. Those frames are on no stack, so the host cannot find them itself."""
    try:
        if asyncio.current_task() is not None:
            return ""
    except RuntimeError:
        return ""
    frames = [(frame, frame.f_lineno) for task in asyncio.all_tasks() for frame in _awaiting(task.get_coro())]
    return _relative(_authors(StackSummary.extract(iter(frames))).format())


def _awaiting(coroutine: object) -> Iterator[FrameType]:
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = getattr(coroutine, "cr_await", None)


def _authors(stack: Iterable[FrameSummary]) -> StackSummary:
    frames = [frame for frame in stack if frame.filename.startswith(CORE)]
    if len(frames) > _MOST_FRAMES:
        del frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2]
    return StackSummary.from_list(frames)


def _keep_authors_frames(report: TracebackException) -> None:
    pending = [report]
    while pending:
        one = pending.pop()
        one.stack = _authors(one.stack)
        pending += [
            linked for linked in (one.__cause__, one.__context__, *(one.exceptions or ())) if linked is not None
        ]


def _relative(lines: Iterable[str]) -> str:
    return text("".join(lines).replace(f'File "{CORE}', 'File "').rstrip())
