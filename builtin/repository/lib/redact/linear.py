"""Refuses a pattern of the operator's on which some text could take more than linear time.

Python's engine backtracks, so this bounds the ways in which a pattern can be tried at one place in the text.
"""

import importlib
import math
from typing import Any

MOST_WAYS = 4096

# The standard library has no public parser of patterns. The sandbox always runs one version of Python.
_parser: Any = importlib.import_module("re._parser")


def check(pattern: str) -> None:
    try:
        ways = _ways(_parser.parse(pattern), is_last=True)
    except _parser.error as error:
        raise ValueError(f"redact's `pattern` is not a regular expression: {error}") from None
    if ways > MOST_WAYS:
        raise ValueError(
            "redact's `pattern` could take too long on some texts. Give each repeat that is not at the end a small "
            "upper bound, as in \\w{1,40}, and repeat no repeat"
        )


def _ways(items: Any, *, is_last: bool) -> float:
    """`is_last` says that nothing after these items can fail."""
    last = len(items) - 1
    return math.prod(_ways_of(op.name, arg, is_last=is_last and at == last) for at, (op, arg) in enumerate(items))


def _ways_of(name: str, argument: Any, *, is_last: bool) -> float:
    match name:
        case "SUBPATTERN":
            return _ways(argument[-1], is_last=is_last)
        case "ATOMIC_GROUP":
            return _ways(argument, is_last=is_last)
        case "ASSERT" | "ASSERT_NOT":
            return _ways(argument[-1], is_last=False)
        case "BRANCH":
            return sum(_ways(branch, is_last=is_last) for branch in argument[1])
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, body = argument
            each = _ways(body, is_last=False)
            if each == 1:
                # At the end, it has matched as soon as it has its least count, and the search goes on after it.
                return 1 if is_last else float(most - least + 1)
            return float((most - least + 1) * each**most) if most <= 12 and each <= MOST_WAYS else math.inf
        case "GROUPREF_EXISTS":
            return math.inf
    return 1
