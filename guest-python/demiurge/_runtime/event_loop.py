"""An asyncio loop over the host's `operations`. The stock one needs sockets and threads, and the guest has neither."""

import asyncio
import importlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, TypeVarTuple

from wit_world.imports import operations

from demiurge._runtime import failure

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_LONGEST_WAIT_SECONDS = 10**9
_waiting: dict[int, "asyncio.Future[None]"] = {}


def _wait(seconds: float | None) -> None:
    done = operations.wait(None if seconds is None else int(min(seconds, _LONGEST_WAIT_SECONDS) * 1e9))
    if done is None:
        operations.give_up(failure.waiting_frames())
    for operation in done or ():
        future = _waiting.get(operation)
        if future is not None and not future.done():
            future.set_result(None)


def sleep(seconds: float) -> None:
    """`time.sleep`, through the host's own wait, so that a call which sleeps past its time is stopped at this line."""
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        _wait(left)


async def finished(operation: int) -> None:
    """Waits until the result of an operation can be taken without blocking the other tasks."""
    _waiting[operation] = asyncio.get_running_loop().create_future()
    try:
        await _waiting[operation]
    except asyncio.CancelledError:
        operations.cancel(operation)
        raise
    finally:
        del _waiting[operation]


class _Selector:
    def select(self, timeout: float | None) -> tuple[()]:
        if timeout != 0 or _waiting:
            _wait(timeout)
        return ()


class EventLoop(asyncio.BaseEventLoop):
    _selector = _Selector()

    def _process_events(self, events: tuple[()]) -> None:
        pass

    def _write_to_self(self) -> None:
        pass

    def run_in_executor(self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> "asyncio.Future[T]":
        """Runs the function at once, which is how `asyncio.to_thread` works without threads."""
        future: asyncio.Future[T] = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        """No work is ever pending, and the stock method would start a thread to wait for it."""


_loop = EventLoop()


def run(awaitable: Awaitable[T]) -> T:
    return _loop.run_until_complete(awaitable)


def install() -> None:
    vars(asyncio)["new_event_loop"] = vars(asyncio.events)["new_event_loop"] = EventLoop
    vars(time)["sleep"] = sleep
    # Importing this declares componentize-py's own loop to be running, and it would be imported later anyway.
    importlib.import_module("componentize_py_async_support")
    asyncio.events._set_running_loop(None)
    asyncio.set_event_loop(_loop)
