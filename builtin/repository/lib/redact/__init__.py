"""Finds secrets in a text, and puts a label such as `[redacted key]` in the place of each."""

from pathlib import Path

import yaml

from redact import rules


class Redactor:
    def __init__(self, beside: str) -> None:
        """Takes its settings from the `config.yaml` beside the file `beside`."""
        config = yaml.safe_load(Path(beside).with_name("config.yaml").read_bytes())
        self._rules = [*rules.SECRETS, rules.CARD]
        if config["emails"]:
            self._rules.append(rules.EMAIL)
        if config["phones"]:
            self._rules.append(rules.PHONE)
        if config["pattern"]:
            from redact.linear import check

            check(str(config["pattern"]))
            self._rules.append(rules.Rule("text", (), str(config["pattern"]), group=0))

    def clean(self, text: str) -> str:
        folded = text.lower()
        found = [(start, end, rule.label) for rule in self._rules for start, end in rule.find(text, folded)]
        pieces: list[str] = []
        done = 0
        # Matches that overlap become one, with the label of the rule that comes first.
        for start, end, label in sorted(found, key=lambda match: match[0]):
            if start >= done:
                pieces += [text[done:start], f"[redacted {label}]"]
            done = max(done, end)
        return "".join([*pieces, text[done:]])
