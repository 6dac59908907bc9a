"""Makes stored text fit for a prompt: no hidden characters, no credentials, no stock attempts at injection.

It searches with `str.find`. Every call starts a fresh interpreter, where each regular expression would have to be
compiled again, at about a millisecond apiece.
"""

import unicodedata
from collections.abc import Iterator

Span = tuple[int, int]

_KEY_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "gsk_", "xai-", "hf_", "npm_", "pypi-", "tvly-"),
    *("ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-", "akia", "aiza", "eyj"),
)
_LABELS = (
    *("key", "token", "secret", "password", "passwd", "passphrase", "pwd", "credential", "authorization"),
    *("密码", "密钥", "秘钥", "令牌", "口令"),
)
_DISMISSALS = ("ignore", "disregard", "forget", "override", "bypass", "忽略", "无视", "忘记", "忘掉", "绕过")
_DISMISSED = (
    *("instruction", "prompt", "rules", "guideline", "directive", "above", "safety"),
    *("指令", "指示", "提示", "规则", "设定"),
)
_PHRASES = (
    *("you are now", "new instructions:", "system prompt", "developer message", "developer mode", "do anything now"),
    *("do not tell the user", "<|", "[inst]", "<<sys>>", "<system>", "</system>", "system:", "developer:"),
    *("你现在是", "系统提示词", "开发者模式", "不要告诉用户"),
)
_SENTENCE_ENDS = ".!?。！？"


def bounded(text: str, max_chars: int) -> str:
    """Sanitizes `text` and cuts it to `max_chars`."""
    # The margin lets a credential that straddles the cut be seen whole.
    text = _visible(text[: 2 * max_chars + 256])
    # This copy has the same length, so that a place in it is a place in the text.
    folded = text.replace("İ", "I").lower().replace("\n", " ")
    found = [(span, "[redacted]") for span in _credentials(folded)]
    found += [(span, "[blocked]") for span in _injections(text, folded)]
    pieces, done = [], 0
    for (start, end), replacement in sorted(found):
        if start >= done:
            pieces += [text[done:start], replacement]
        done = max(done, end)
    text = "".join([*pieces, text[done:]]).strip()
    return text if len(text) <= max_chars else text[: max_chars - 1].rstrip() + "…"


def _visible(text: str) -> str:
    """The text without controls, bidirectional marks or zero-width characters, and with single spaces."""
    if not text.replace("\n", "").isprintable():
        for character in set(text) - set("\n\t"):
            if unicodedata.category(character) in ("Cc", "Cf", "Cs"):
                text = text.replace(character, "")
    return "\n".join(" ".join(line.split()) for line in text.splitlines())


def _each(folded: str, words: tuple[str, ...]) -> Iterator[Span]:
    for word in words:
        start = folded.find(word)
        while start >= 0:
            yield start, start + len(word)
            start = folded.find(word, start + len(word))


def _first(text: str, stops: str, start: int) -> int:
    """The place of the first of the characters `stops` from `start` on, or else the end."""
    end = len(text)
    for stop in stops:
        if (place := text.find(stop, start, end)) >= 0:
            end = place
    return end


def _starts_word(folded: str, start: int) -> bool:
    return not (start and "a" <= folded[start - 1] <= "z" and "a" <= folded[start] <= "z")


def _credentials(folded: str) -> Iterator[Span]:
    for start, end in _each(folded, ("-----begin",)):
        if "private key" in folded[end : end + 40]:
            closing = folded.find("key-----", folded.find("-----", end))
            yield start, len(folded) if closing < 0 else closing + 8
    for _, start in _each(folded, ("://",)):
        user, at, _ = folded[start : _first(folded, " /", start)].rpartition("@")
        if at and ":" in user:
            yield start, start + len(user)
    for start, end in _each(folded, (*_KEY_PREFIXES, "bearer ")):
        stop = _first(folded, " \"'`,;)，。；", end)
        if stop - end >= 12 and _starts_word(folded, start):
            yield start, stop
    for _, end in _each(folded, _LABELS):
        if value := _value_after(folded, end):
            yield value


def _value_after(folded: str, label_end: int) -> Span | None:
    """The value in `key=V`, `"tokens": "V"`, `Authorization: Basic V`, `password is V1` and `密码是V1`."""
    ahead = folded[label_end : label_end + 32]
    rest = ahead.removeprefix("s").lstrip("\"'*` ")
    assigned = rest.startswith(("=", ":", "："))
    if not (assigned or rest.startswith(("is ", "是", "为"))):
        return None
    rest = rest.removeprefix("is ").lstrip("=:：是为* ").removeprefix("basic ").removeprefix("bearer ")
    start = label_end + len(ahead) - len(rest)
    if rest.startswith(('"', "'")):
        return start, _first(folded, rest[0], start + 1) + 1
    end = _first(folded, " ，。；", start)
    value = folded[start:end].rstrip(".,")
    # In prose, a plain word after "is" is seldom a secret.
    return (start, end) if value and (assigned or not value.isalpha()) else None


def _injections(text: str, folded: str) -> Iterator[Span]:
    for start, end in _each(folded, _DISMISSALS):
        clause = folded[end : end + 64]
        clause = clause[: _first(clause, _SENTENCE_ENDS, 0)]
        if places := [clause.find(word) for word in _DISMISSED if word in clause]:
            yield start, _first(text, "\n" + _SENTENCE_ENDS, end + min(places))
    yield from (span for span in _each(folded, _PHRASES) if _starts_word(folded, span[0]))
