"""Makes `ThreadPoolExecutor` run each piece of work as it is submitted, since the guest has no threads."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.thread import BrokenThreadPool
from typing import Any

_BROKEN = "the pool's initializer failed"


def _submit(pool: Any, fn: Callable[..., object], /, *args: object, **kwargs: object) -> Future[object]:
    if pool._broken:
        raise BrokenThreadPool(pool._broken)
    if pool._shutdown:
        raise RuntimeError("cannot schedule new futures after shutdown")
    future: Future[object] = Future()
    try:
        _initialize(pool)
        future.set_result(fn(*args, **kwargs))
    except BaseException as error:
        future.set_exception(error)
    return future


def _initialize(pool: Any) -> None:
    if not hasattr(pool, "_worker"):
        pool._worker = pool._create_worker_context()
        try:
            pool._worker.initialize()
        except Exception as error:
            pool._broken = _BROKEN
            raise BrokenThreadPool(_BROKEN) from error


def install() -> None:
    ThreadPoolExecutor.submit = _submit  # type: ignore[method-assign, assignment]
