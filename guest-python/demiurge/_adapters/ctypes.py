"""Stands in for `_ctypes`, under the standard `ctypes`.

Types can be declared, and simple ones have a size and hold a value. What needs an address or a C function raises.
"""

import functools
import struct
from typing import Any, NoReturn

from demiurge._adapters.missing import Unavailable

__version__ = "1.1.0"
RTLD_LOCAL, RTLD_GLOBAL = 0, 0x100
FUNCFLAG_CDECL, FUNCFLAG_PYTHONAPI, FUNCFLAG_USE_ERRNO, FUNCFLAG_USE_LASTERROR = 1, 4, 8, 16
SIZEOF_TIME_T = 8
_memmove_addr = _memset_addr = _string_at_addr = _wstring_at_addr = _cast_addr = _memoryview_at_addr = 0

_REASON = "ctypes cannot load, call or share memory with native code in a slot or tool"
_INTEGERS = "bBhHiIlLqQ"
# The `struct` format of the same size, for each code that `struct` lacks.
_FORMATS = {"O": "P", "z": "P", "Z": "P", "X": "P", "u": "I", "v": "h", "g": "d", "F": "2f", "D": "2d", "G": "2d"}
_ZEROS = {**dict.fromkeys(_INTEGERS + "fdg?", 0), "c": b"\0", "u": "\0"}


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise Unavailable(_REASON)


byref = addressof = resize = get_errno = set_errno = _refuse


class ArgumentError(Exception): ...


class CField: ...


@functools.cache
def _array_of(item: type, length: int) -> type:
    return _Type(f"{item.__name__}_Array_{length}", (Array,), {"_type_": item, "_length_": length})


class _Type(type):
    def __mul__(cls, length: int) -> type:
        return _array_of(cls, length)

    __rmul__ = __mul__
    from_address = from_buffer = from_buffer_copy = from_param = in_dll = _refuse


class _CData(metaclass=_Type):
    def __init__(self, *args: object, **kwargs: object) -> None:
        _refuse()


class Array(_CData): ...


class Structure(_CData): ...


class Union(_CData): ...


class _Pointer(_CData): ...


class _SimpleCData(_CData):
    _type_: str

    def __init__(self, value: object = None) -> None:
        self.value = _ZEROS.get(self._type_) if value is None else value

    @property
    def value(self) -> Any:
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        code = self._type_
        if code in _INTEGERS:
            size = sizeof(self)
            value = int.from_bytes((value & (256**size - 1)).to_bytes(size), signed=code.islower())
        elif code in "fd?":
            (value,) = struct.unpack(code, struct.pack(code, value))
        self._value = value

    def __bool__(self) -> bool:
        return bool(self.value) and self.value != _ZEROS.get(self._type_)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r})"


class CFuncPtr(_CData):
    def __init__(self, target: object = None, *flags: object) -> None:
        if isinstance(target, tuple):
            raise AttributeError(f"there is no function {target[0]}: {_REASON}")

    __call__ = _refuse


def dlopen(name: str | None, mode: int = 0) -> int:
    """The program itself opens, as `ctypes.util` needs, and has no functions."""
    if name is not None:
        _refuse()
    return 0


def _layout(of: Any) -> tuple[int, int]:
    """The size and the alignment."""
    kind: Any = of if isinstance(of, type) else type(of)
    bases = kind.__mro__
    if _CData not in bases:
        raise TypeError(f"{kind.__name__} is not a ctypes type")
    if Array in bases:
        size, aligned = _layout(kind._type_)
        return size * kind._length_, aligned
    if Structure in bases or Union in bases:
        _refuse()
    code = _FORMATS.get(kind._type_, kind._type_) if _SimpleCData in bases else "P"
    return struct.calcsize(code), struct.calcsize(code[-1])


def sizeof(of: object, /) -> int:
    return _layout(of)[0]


def alignment(of: object, /) -> int:
    return _layout(of)[1]
