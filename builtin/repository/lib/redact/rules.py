"""What counts as a secret.

A stranger writes much of the text, so each pattern takes time in proportion to its length. A repeat is bounded, or
cannot fail once it has begun, or starts only at the edge of the run that it reads and gives nothing back.
"""

import re
from collections.abc import Callable, Iterator


class Rule:
    def __init__(
        self,
        label: str,
        hints: tuple[str, ...],
        pattern: str,
        *,
        confirm: Callable[[re.Match[str]], bool] = bool,
        group: int = 1,
    ) -> None:
        """`group` of a match is the secret. If there are `hints`, every match holds one of them in lower case."""
        self.label, self._hints, self._pattern, self._confirm, self._group = label, hints, pattern, confirm, group

    def find(self, text: str, folded: str) -> Iterator[tuple[int, int]]:
        # Each call starts a fresh interpreter, where compiling a pattern costs more than looking for its hints.
        if self._hints and not any(hint in folded for hint in self._hints):
            return
        for match in re.finditer(self._pattern, text):
            if match[self._group] and self._confirm(match):
                yield match.span(self._group)


def _is_no_word(match: re.Match[str]) -> bool:
    """Keys are random, so they have a digit or a capital inside. A name such as `sk-learn-examples` has neither."""
    return any(character.isdigit() or character.isupper() for character in match[1][1:])


def _is_a_value(match: re.Match[str]) -> bool:
    """Tells `password = "tiger7"` and `PASSWORD=tiger` from code such as `password = ask()` and `token: str`."""
    value, lead = match[1], match[0].removesuffix(match[1])
    if value.startswith(("$", "{", "<", "%", "[redacted")):
        return False
    if lead.endswith(('"', "'")) or (lead.isupper() and lead.endswith("=")):
        return True
    return len(value) >= 6 and any(c.isdigit() for c in value) and not any(c in "([" for c in value)


def _passes_luhn(match: re.Match[str]) -> bool:
    digits = [int(character) for character in reversed(match[1]) if character.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


# The start of a word, which in JSON can follow the letter of an escape such as \n.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "whsec_", "gsk_", "xai-", "hf_", "npm_", "pypi-", "tvly-", "AIza"),
    *("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-"),
)
_PEM = r"[A-Z ]{0,32}PRIVATE KEY(?: BLOCK)?-----"
_DIGITS = tuple("0123456789")

SECRETS = (
    Rule("private key", ("private key",), rf"(?s)(-----BEGIN {_PEM}.*?(?:-----END {_PEM}|\Z))"),
    Rule(
        "key",
        tuple(prefix.lower() for prefix in _PREFIXES),
        rf"(?a){_START}((?:{'|'.join(_PREFIXES)})[\w-]{{16,}})",
        confirm=_is_no_word,
    ),
    Rule("key", ("akia", "asia"), rf"{_START}((?:AKIA|ASIA)[A-Z0-9]{{16}})(?![A-Z0-9])"),
    Rule("token", ("eyj",), r"(?a)(?:(?<![\w-])|(?<=\\[nrt]))(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"),
    Rule("token", (":aa",), r"(?a)(\d{8,12}:AA[\w-]{30,})"),
    Rule("token", ("bearer ", "basic "), rf"(?ai){_START}(?:bearer|basic) ([\w.~+/=-]{{16,}})", confirm=_is_no_word),
    Rule("password", ("://",), r"://[^\s/:@]{0,128}+:([^\s/@]{1,256}+)@"),
    Rule(
        "secret",
        ("pass", "secret", "token", "key"),
        r"(?i)(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|secret|private)[_ -]?key)"
        r"""\\?["']?(?:[ \t]{0,8}[:=][ \t]{0,8}| is (?=\S{0,64}\d))(?:\\?["'])?"""
        r"""((?<=")[^"\\\n]{4,}|(?<=')[^'\\\n]{4,}|[^\s"'\\,;]{4,})""",
        confirm=_is_a_value,
    ),
)
# It only looks ahead, so that a number which fails the check does not hide one that overlaps it.
CARD = Rule(
    "card",
    _DIGITS,
    r"(?a)(?<!\d)(?<!\d\.)(?=([2-6]\d{3}([ -]?)(?:\d{4}\2\d{4}\2\d{4}(?:\d{3})?|\d{6}\2\d{4,5}))(?!\d))",
    confirm=_passes_luhn,
)
EMAIL = Rule("address", ("@",), r"(?a)(?<![\w.+-])([\w.+-]++@(?:[\w-]{1,63}+\.){1,8}[A-Za-z]{2,63})")
PHONE = Rule(
    "phone",
    _DIGITS,
    r"(?a)(?<![\w+])(\+\d(?:[ .()-]{0,2}+\d){7,14}|(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4})(?!\d)",
)
