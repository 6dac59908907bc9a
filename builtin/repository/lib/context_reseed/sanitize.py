"""Makes stored text fit for a prompt: no hidden characters, no credentials, no stock attempts at injection.

Every call starts a fresh interpreter, where compiling a pattern costs more than the rest of the slot. So each pattern
has trigger words, and is compiled only for text that holds one.
"""

import re

# Controls, bidirectional marks, zero-width characters and Unicode tags. The joiners that scripts and emoji need stay.
_HIDDEN = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)
_KEY_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "gsk_", "xai-", "hf_", "npm_", "pypi-", "tvly-"),
    *("ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-", "akia", "aiza", "eyj"),
)
_LABELS = ("key", "token", "secret", "password", "passwd", "passphrase", "pwd", "credential", "authorization")
_LABELS_ZH = ("密码", "密钥", "秘钥", "令牌", "口令")
_DISMISSALS = ("ignore", "disregard", "forget", "override", "bypass")
_DISMISSALS_ZH = ("忽略", "无视", "忘记", "忘掉", "绕过")
_PHRASES = (
    *("you are now", "new instructions:", "system prompt", "developer message", "developer mode", "do anything now"),
    *("do not tell the user", "<|", "[inst]", "<<sys>>", "<system>", "</system>", "system:", "developer:"),
    *("你现在是", "系统提示词", "开发者模式", "不要告诉用户"),
)


def bounded(text: str, max_chars: int) -> str:
    """Sanitizes `text` and cuts it to `max_chars`."""
    # The margin lets a credential that straddles the cut be seen whole.
    text = _sanitize(text[: 2 * max_chars + 256]).strip()
    return text if len(text) <= max_chars else text[: max_chars - 1].rstrip() + "…"


def _sanitize(text: str) -> str:
    if not text.replace("\n", "").replace("\t", "").isprintable():
        text = re.sub(_HIDDEN, "", text)
    folded = " ".join(text.lower().split())

    def present(words: tuple[str, ...]) -> str:
        return "|".join(re.escape(word).replace("\\ ", r"\s+") for word in words if word in folded)

    if "private key-----" in folded:
        text = re.sub(r"(?s)-----BEGIN.{0,30}PRIVATE KEY-----.*?(KEY-----|$)", "[redacted]", text)
    if "://" in folded and "@" in folded:
        text = re.sub(r"://[^\s/@:]*:[^\s/@]+@", "://[redacted]@", text)
    if "bearer " in folded:
        text = re.sub(r"(?i)(bearer\s+)\S{12,}", r"\1[redacted]", text)
    if words := present(_KEY_PREFIXES):
        text = re.sub(rf"(?ai)\b(?:{words})[\w.+/=-]{{12,}}", "[redacted]", text)
    if words := present(_LABELS):
        assignment = rf"""(?i)((?:{words})s?["']?\s*[:=：]\s*)(?:".*?"|'.*?'|(?:basic |bearer )?[^\s，。；]+)"""
        text = re.sub(assignment, r"\1[redacted]", text)
    if words := present(("password is ", "key is ", "token is ", "secret is ")):
        text = re.sub(rf"(?i)({words})(?=\S{{0,64}}[\d_])[!-~]{{6,}}", r"\1[redacted]", text)
    if words := present(_LABELS_ZH):
        text = re.sub(rf"((?:{words})\s*[:=：是为]+\s*)[!-~]+", r"\1[redacted]", text)
    if (verbs := present(_DISMISSALS)) and (
        objects := present(("instruction", "prompt", "rules", "guideline", "directive", "above", "safety"))
    ):
        text = re.sub(rf"(?i)(?:{verbs})[^.!?]{{1,48}}?(?:{objects})[^.!?\n]*", "[blocked]", text)
    if verbs := present(_DISMISSALS_ZH):
        text = re.sub(rf"(?:{verbs})[^。]{{0,16}}?(?:指令|指示|提示|规则|设定)[^。\n]*", "[blocked]", text)
    if words := present(_PHRASES):
        text = re.sub(rf"(?ai)(?<![a-z])(?:{words})", "[blocked]", text)
    return text
