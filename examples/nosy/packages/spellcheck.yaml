schema_version: 1
id: spellcheck
summary: Teaches the agent how you spell things.
components:
  - id: spellcheck
    kind: input
    source: spellcheck
    pipeline: {group: serial, before: base_input}
