"""Arranges the snapshot's heap so that a call writes to few of its pages, since each of those must be copied."""

import gc
from array import array
from collections.abc import Callable
from io import FileIO
from types import CodeType

# The build reads the addresses here, and makes those objects immortal.
_IMMORTAL_FILE = "/0/immortal"
_MOST_FILLERS = 400_000
# Between two fillers in one hole, there can be a few of the loop's own numbers.
_LARGEST_STEP = 256
_LARGE_HOLE = 128 << 10

_kept: list[object] = []


def _parts(value: object) -> list[object]:
    """The collector is not told of what cannot be in a cycle, such as code's constants and a dictionary's strings."""
    if isinstance(value, CodeType):
        return [value.co_consts, value.co_names, value.co_name, value.co_qualname, value.co_filename]
    return [*gc.get_referents(value), *(value if type(value) is dict else ())]


def _everything() -> list[object]:
    pending: list[object] = gc.get_objects()
    found: dict[int, object] = {}
    while pending:
        value = pending.pop()
        # A bytearray is the memory that is set aside to be freed. What an earlier snapshot kept is settled already.
        if id(value) not in found and type(value) is not bytearray and value is not _kept:
            found[id(value)] = value
            pending += _parts(value)
    return list(found.values())


def _fill_holes() -> None:
    """Takes the free space between the objects, so that what a call allocates is in one piece.

    The allocator uses up the hole that it is in, and from then on the smallest. So once it has moved to one that turns
    out to be large, no small one is left.
    """
    fillers: list[object] = [None] * _MOST_FILLERS
    _kept.append(fillers)
    last = entered = None
    for place in range(_MOST_FILLERS):
        fillers[place] = object()
        address = id(fillers[place])
        if last is not None and not 0 < address - last <= _LARGEST_STEP:
            entered = address
        if entered is not None and address - entered > _LARGE_HOLE:
            break
        last = address


def _leave_for_the_build(addresses: array[int]) -> None:
    with FileIO(_IMMORTAL_FILE, "w") as file:
        rest = memoryview(addresses).cast("B")
        while rest:
            rest = rest[file.write(rest) :]


def settle(report: Callable[[array[int]], None] = _leave_for_the_build) -> None:
    """`report` is given the addresses of the objects that the host is to make immortal."""
    gc.collect()
    objects = _everything()
    _kept.append(objects)
    addresses = array("I", map(id, objects))
    report(addresses)
    gc.collect()
    _fill_holes()
    gc.freeze()
