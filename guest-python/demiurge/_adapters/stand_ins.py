"""Lets `ssl`, `ctypes`, `bz2`, `lzma` and `mmap` import, by standing in for the C modules that this Python lacks.

Libraries import these for features that they seldom use, so the refusal waits for the use.
"""

import builtins
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from demiurge._adapters import ctypes, ssl
from demiurge._adapters.missing import COMPRESSION, Unavailable

_LZMA = {
    **{"FORMAT_AUTO": 0, "FORMAT_XZ": 1, "FORMAT_ALONE": 2, "FORMAT_RAW": 3},
    **{
        "CHECK_NONE": 0,
        "CHECK_CRC32": 1,
        "CHECK_CRC64": 4,
        "CHECK_SHA256": 10,
        "CHECK_ID_MAX": 15,
        "CHECK_UNKNOWN": 16,
    },
    **{"FILTER_LZMA1": (1 << 62) + 1, "FILTER_LZMA2": 33, "FILTER_DELTA": 3, "FILTER_X86": 4, "FILTER_POWERPC": 5},
    **{"FILTER_IA64": 6, "FILTER_ARM": 7, "FILTER_ARMTHUMB": 8, "FILTER_SPARC": 9},
    **{"MF_HC3": 3, "MF_HC4": 4, "MF_BT2": 18, "MF_BT3": 19, "MF_BT4": 20},
    **{"MODE_FAST": 1, "MODE_NORMAL": 2, "PRESET_DEFAULT": 6, "PRESET_EXTREME": 1 << 31},
}
_MMAP = {
    **{"ACCESS_DEFAULT": 0, "ACCESS_READ": 1, "ACCESS_WRITE": 2, "ACCESS_COPY": 3},
    **{"PROT_READ": 1, "PROT_WRITE": 2, "PROT_EXEC": 4},
    **{"MAP_SHARED": 1, "MAP_PRIVATE": 2, "MAP_ANON": 32, "MAP_ANONYMOUS": 32},
    **{"PAGESIZE": 1 << 16, "ALLOCATIONGRANULARITY": 1 << 16},
}


class LZMAError(Exception): ...


def _add(name: str, reason: str, refused: str, **members: object) -> None:
    """Each refused name is a class, so that it can be subclassed and named in an annotation."""
    shown = name.lstrip("_")

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise Unavailable(f"{shown} cannot be used in a slot or tool: {reason}")

    module = sys.modules[name] = ModuleType(name)
    module.__spec__ = ModuleSpec(name, None)
    vars(module).update(members)
    for member in refused.split():
        setattr(module, member, type(member, (), {"__new__": refuse, "__module__": shown}))


def _import_without_compressors(name: str, *args: Any, **kwargs: Any) -> ModuleType:
    if name in ("bz2", "lzma"):
        raise ModuleNotFoundError(f"{name} cannot be used in a slot or tool: {COMPRESSION}", name=name)
    return __import__(name, *args, **kwargs)


def hide_from(module: ModuleType) -> None:
    """The archive modules take an import for proof that a format works, and `tarfile` tries each on every file."""
    if module.__name__ in ("tarfile", "zipfile"):
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import_without_compressors}


def install() -> None:
    """Comes after `asyncio` and `shutil` are imported, so that they go on knowing what is absent."""
    sys.modules.update(_ssl=ssl, _ctypes=ctypes)
    _add("_bz2", COMPRESSION, "BZ2Compressor BZ2Decompressor")
    _add(
        "_lzma",
        COMPRESSION,
        "LZMACompressor LZMADecompressor _encode_filter_properties _decode_filter_properties",
        LZMAError=LZMAError,
        is_check_supported=lambda check: False,
        **_LZMA,
    )
    _add("mmap", "the sandbox cannot map files; read them instead", "mmap", error=OSError, **_MMAP)
