"""Tells whether a message, in English or Chinese, asks for the note to be written."""

_TOPICS = ("reseed", "handoff", "handover", "continuity", "session", "context")
# These name the note by themselves, as in "write a handoff for tomorrow".
_NAMES = ("reseed", "handoff", "handover")
_NOTES = ("note", "notes", "memo")
_VERBS = (
    *("write", "save", "create", "update", "refresh", "make", "leave", "prepare", "draft", "record", "generate"),
    *("add", "put", "keep", "store", "remember", "give", "need", "want", "like", "please"),
)
_REFUSALS = ("don't", "dont", "not", "never", "no", "stop", "without", "delete", "remove")
_QUESTIONS = ("what", "what's", "how", "why", "where", "which", "did", "does")

_TOPICS_ZH = ("交接", "续接", "接续", "衔接", "延续", "连续性", "播种", "会话", "上下文", *_TOPICS)
_NOTES_ZH = ("笔记", "备注", "便签", "便条", "备忘", "note")
_NAMES_ZH = ("交接记录", "交接说明", "交接摘要", "交接总结", "个交接", "份交接", "下交接", "reseed", "handoff")
_VERBS_ZH = ("写", "存", "记下", "记录", "记一", "更新", "刷新", "生成", "创建", "留", "整理", "做", "准备", "请", "帮")
_REFUSALS_ZH = ("不要", "不用", "不必", "不需要", "无需", "勿", "别写", "别存", "别更新", "别生成", "删")
_QUESTIONS_ZH = ("什么", "怎么", "怎样", "如何", "哪", "请问")

_SENTENCES = str.maketrans(dict.fromkeys(".!?;,。！？；，", "\n") | dict.fromkeys(':"`*()/', " ") | {"’": "'"})


def asks_for_note(message: str) -> bool:
    # A request comes before or after pasted material, not in the middle of it.
    text = (message if len(message) <= 4000 else f"{message[:2000]}\n{message[-2000:]}").lower()
    text = text.replace("-", "").replace("hand off", "handoff").replace("hand over note", "handover note")
    if not any(topic in text for topic in _TOPICS_ZH):
        return False
    for reminder in ("don't forget", "don’t forget", "do not forget", "不要忘"):
        text = text.replace(reminder, "")
    clauses = (clause for clause in text.translate(_SENTENCES).split("\n") if any(t in clause for t in _TOPICS_ZH))
    return any(_in_english(clause.split()) or _in_chinese(clause) for clause in clauses)


def _in_english(words: list[str]) -> bool:
    if words[0] in _QUESTIONS:
        return False
    for index, word in enumerate(words):
        before, after = words[:index], words[index + 1 :]
        named = (
            (word in _TOPICS and bool(after) and after[0] in _NOTES)
            or (word in _NAMES and (not after or after[0] in ("summary", "for", "now", "please", "context")))
            or (word == "reseed" and ("context" in after[:2] or "session" in after[:2]))
            or (word in _NOTES and ("next session" in " ".join(after) or after[:2] == ["for", "continuity"]))
        )
        if named and not any(earlier in _REFUSALS for earlier in before):
            bare = not before and len(after) <= 2
            if bare or "please" in after or any(earlier in _VERBS for earlier in before):
                return True
    return False


def _in_chinese(clause: str) -> bool:
    if clause.isascii() or any(word in clause for word in _REFUSALS_ZH + _QUESTIONS_ZH):
        return False
    named = any(word in clause for word in _NOTES_ZH + _NAMES_ZH)
    return named and any(verb in clause for verb in _VERBS_ZH)
