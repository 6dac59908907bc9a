"""Comparing embeddings without numpy.

Multiplying out thousands of vectors would take seconds here. So each also has a code of one bit for each dimension,
its sign. Comparing two codes is a few operations on integers, and that picks the few vectors worth multiplying out.
"""

import heapq
import math
from array import array
from collections.abc import Iterable, Sequence

# Large models put what matters most in their first dimensions.
CODE_BITS = 1024


def unit(vector: Sequence[float]) -> list[float]:
    length = math.sqrt(math.sumprod(vector, vector)) or 1.0
    return [number / length for number in vector]


def pack(vector: Sequence[float]) -> bytes:
    return array("f", vector).tobytes()


def unpack(packed: bytes) -> list[float]:
    return array("f", packed).tolist()


def similarity(vector: Sequence[float], packed: bytes) -> float:
    """The cosine of two unit vectors."""
    return math.sumprod(vector, unpack(packed))


def is_same(vector: Sequence[float], packed: bytes) -> bool:
    """Servers give slightly different vectors for the same text from one request to the next."""
    other = unpack(packed)
    return len(other) == len(vector) and math.dist(vector, other) < 0.2


def code(vector: Sequence[float]) -> bytes:
    return _bits([number > 0 for number in vector[:CODE_BITS]]).to_bytes((min(len(vector), CODE_BITS) + 7) // 8)


def shortlist(query: Sequence[float], codes: Iterable[tuple[int, bytes]], count: int) -> list[int]:
    """The ids of the codes that best share the query's signs, in the half of its dimensions that are strongest."""
    sizes = [abs(number) for number in query[:CODE_BITS]]
    median = sorted(sizes)[(len(sizes) - 1) // 2]
    strong = _bits([size > median for size in sizes]) or -1
    signs, number = int.from_bytes(code(query)), int.from_bytes
    distances = [(((number(other) ^ signs) & strong).bit_count(), key) for key, other in codes]
    return [key for _, key in heapq.nsmallest(count, distances)]


def _bits(flags: list[bool]) -> int:
    return int(bytes(flags).translate(bytes.maketrans(b"\0\1", b"01")), 2)
