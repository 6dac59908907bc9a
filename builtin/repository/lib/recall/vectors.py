"""Comparing embeddings without numpy.

Multiplying out thousands of vectors would take seconds here. So each also has a code of one bit for each dimension,
its sign. Comparing two codes is a few operations on integers, and that picks the few vectors worth multiplying out.
"""

import heapq
import math
from array import array
from collections.abc import Sequence

# Large models put what matters most in their first dimensions.
CODE_BITS = 512
# The shortlist is as long as this many products allow, within these bounds.
MOST_PRODUCTS = 100_000
SHORTEST_LIST, LONGEST_LIST = 48, 128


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


def shortlist(query: Sequence[float], codes: bytes) -> list[int]:
    """The places of the codes that best share the query's signs, in the half of its dimensions that are strongest."""
    sizes = [abs(number) for number in query[:CODE_BITS]]
    median = sorted(sizes)[(len(sizes) - 1) // 2]
    strong = _bits([size > median for size in sizes]) or -1
    own = code(query)
    signs, number, width = int.from_bytes(own), int.from_bytes, len(own)
    distances = [((number(codes[at : at + width]) ^ signs) & strong).bit_count() for at in range(0, len(codes), width)]
    count = max(SHORTEST_LIST, min(LONGEST_LIST, MOST_PRODUCTS // len(query)))
    return heapq.nsmallest(count, range(len(distances)), key=distances.__getitem__)


def _bits(flags: list[bool]) -> int:
    return int(bytes(flags).translate(bytes.maketrans(b"\0\1", b"01")), 2)
