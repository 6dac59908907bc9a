"""Tells the author why a variable is missing from `os.environ`, which holds only the secrets that were granted."""

import os
import sys
from typing import Any

from wit_world.imports import capability

from demiurge._host import CapabilityDenied, text
from demiurge._runtime.failure import CORE


class MissingVariable(CapabilityDenied, KeyError):
    """Also the `KeyError` that ordinary code expects."""

    def __str__(self) -> str:
        return str(self.args[0])


def _asked_by_author() -> bool:
    """Libraries look for many variables that nobody needs to hear about."""
    frame = sys._getframe(2)
    if frame.f_code is os.getenv.__code__ and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(CORE)


class _Environ(os._Environ):  # type: ignore[type-arg]  # It is generic only in the stubs.
    def __getitem__(self, key: str) -> Any:
        try:
            return super().__getitem__(key)
        except KeyError:
            if not _asked_by_author():
                raise
        raise MissingVariable(capability.missed_variable(text(key), True))

    def get(self, key: str, default: Any = None) -> Any:
        if key in self:
            return self[key]
        if _asked_by_author():
            capability.missed_variable(text(key), False)
        return default


def install() -> None:
    os.environ.__class__ = _Environ
